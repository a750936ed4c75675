"""How often replicate studies reach a wrong verdict, given the truth that they show together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rulloss.evaluation.comparisons import between_losses
from rulloss.evaluation.trials import Arm, Arms, mean_of
from rulloss.records import CV
from rulloss.scoring.metrics import METRICS, Metric, Score
from rulloss.status import Verdict
from rulloss.study.definition import FIRST_SEEDS

MARGIN = 0.02


@dataclass(frozen=True)
class Mistakes:
    """For one contrast, whether each study made the mistake."""

    contrast: str
    alarms: list[bool]
    """better or worse, where the losses are equally good. It is also an interval that misses the truth."""
    comforts: list[bool]
    """same or no_gain, where the loss gains one margin."""


def first_seeds(arms: Arms, count: int) -> Arms:
    return {loss: {seed: trial for seed, trial in arm.items() if seed < count} for loss, arm in arms.items()}


def metrics_of(arms: Arms) -> list[Metric]:
    return [METRICS[name] for name in ("rmse", "mae", "nasa_score", "crps") if name in arms["mse"][0].scores]


def auto_seeds(arms: Arms, neighbours: bool) -> Arms:
    """As `--seeds auto` chooses, with time for all the seeds that there are."""
    rows = between_losses(first_seeds(arms, FIRST_SEEDS), "mse", metrics_of(arms), MARGIN, neighbours)
    return first_seeds(arms, max(FIRST_SEEDS, *(row.seeds_worth for row in rows)))


def _moved(arm: Arm, column: str, by: float) -> Arm:
    return {
        seed: replace(trial, scores={column: Score(trial.scores[column].value + by, trial.scores[column].units + by)})
        for seed, trial in arm.items()
    }


def _verdicts(studies: list[Arms], loss: str, metric: Metric, shifts: np.ndarray, neighbours: bool) -> list[str]:
    moved = (
        {"mse": arms["mse"], loss: _moved(arms[loss], CV + metric.name, shift)}
        for arms, shift in zip(studies, shifts, strict=True)
    )
    return [str(between_losses(arms, "mse", [metric], MARGIN, neighbours)[0].verdict) for arms in moved]


def mistakes(studies: list[Arms], neighbours: bool, seeds_of: Callable[[Arms], Arms]) -> Iterator[Mistakes]:
    """A study's truth is the mean of all the others. Its scores are moved so that the truth is 0, or one margin.

    Each contrast is judged alone, since Holm's correction would only make alarms rarer.
    """
    used = list(map(seeds_of, studies))
    for metric in metrics_of(studies[0]):
        means = {loss: np.array([mean_of(arms[loss], CV + metric.name) for arms in studies]) for loss in studies[0]}
        base = means.pop("mse")
        for loss, own in means.items():
            truths = ((own - base).sum() - (own - base)) / (len(studies) - 1)
            equal, gaining = (
                _verdicts(used, loss, metric, -truths - gain, neighbours) for gain in (0, MARGIN * base.mean())
            )
            yield Mistakes(
                f"{loss} on {metric.name}",
                [each in (Verdict.BETTER, Verdict.WORSE) for each in equal],
                [each in (Verdict.SAME, Verdict.NO_GAIN) for each in gaining],
            )
