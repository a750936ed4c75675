"""A finished run as the analysis sees it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rulloss.scoring.metrics import METRICS, Score

if TYPE_CHECKING:
    from rulloss.study.plan import Group

Row = dict[str, Any]
BROKEN = ("diverged", "collapsed")
RUN_STATISTICS = ("spikes", "epochs_to_converge", "bias_swing")


@dataclass(frozen=True)
class Trial:
    loss: str
    seed: int
    status: str
    scores: dict[str, Score]
    """Those that are compared. A diverged or failed run has none."""
    row: Row = field(default_factory=dict)
    """Its row in the view `results`."""


Arm = dict[int, Trial]
"""The runs of one loss, by seed."""
Arms = dict[str, Arm]
Trials = dict["Group", Arms]


def broken(arm: Arm) -> int:
    return sum(trial.status in BROKEN for trial in arm.values())


def finished(arm: Arm) -> list[int]:
    return sorted(seed for seed, trial in arm.items() if trial.status != "failed")


def matrices(arms: Iterable[Arm], metric: str) -> list[np.ndarray] | None:
    """Seeds × units for each arm, over the seeds that all finished. None if one diverged: no mean may hide that."""
    arms = list(arms)
    seeds = sorted(set.intersection(*(set(finished(arm)) for arm in arms)))
    if not seeds or any(metric not in arm[seed].scores for arm in arms for seed in seeds):
        return None
    return [np.stack([arm[seed].scores[metric].units for seed in seeds]) for arm in arms]


def mean_of(arm: Arm, column: str) -> float:
    return float(np.mean(np.array([arm[seed].row.get(column) for seed in finished(arm)] or [None], float)))


def summary(arm: Arm) -> Row:
    """A diverged run has no metrics, which leaves its loss without a mean."""
    statuses = [trial.status for trial in arm.values()]
    row: Row = {"runs": len(arm)} | {status: statuses.count(status) for status in ("ok", *BROKEN, "failed")}
    for name in (*METRICS, *RUN_STATISTICS, "train_seconds") if finished(arm) else ():
        values = np.array([arm[seed].row.get(name) for seed in finished(arm)], float)
        with np.errstate(all="ignore"):
            row |= {f"{name}_mean": values.mean(), f"{name}_sd": values.std(ddof=1) if len(values) > 1 else None}
    return row
