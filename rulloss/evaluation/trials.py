"""A study's finished runs, as the analysis groups them."""

import numpy as np

from rulloss.records import COURSE_COLUMNS, METRIC_COLUMNS, Summary, Trial
from rulloss.status import Status

Arm = dict[int, Trial]
"""The runs of one loss, by seed."""
Arms = dict[str, Arm]


def broken(arm: Arm) -> int:
    return sum(trial.status.broken for trial in arm.values())


def finished(arm: Arm) -> list[int]:
    return sorted(seed for seed, trial in arm.items() if trial.status != Status.FAILED)


def mean_of(arm: Arm, name: str) -> float:
    return float(np.mean([arm[seed].value(name) for seed in finished(arm)] or np.nan))


def summary(loss: str, arm: Arm) -> Summary:
    """A diverged run has no metrics, which leaves its loss without a mean."""
    statuses, means = [trial.status for trial in arm.values()], dict[str, float]()
    for name in METRIC_COLUMNS | COURSE_COLUMNS if (seeds := finished(arm)) else ():
        values = np.array([arm[seed].value(name) for seed in seeds])
        with np.errstate(all="ignore"):
            means |= {f"{name}_mean": values.mean(), f"{name}_sd": values.std(ddof=1) if len(values) > 1 else np.nan}
    counts, averaged = {each: statuses.count(each) for each in Status}, next(iter(arm.values())).fits_averaged
    return Summary(loss=loss, runs=len(arm), counts=counts, fits_averaged=averaged, means=means)
