"""Metrics. Each gives its value and every unit's part in it, which is what the comparison test needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Answers, Cells

Better = Literal["lower", "higher", "neither"]
RUN_STATISTICS = ("spikes", "epochs_to_converge", "bias_swing")
"""Figures of the course of training, which a claim may be about as it may about a metric."""


@dataclass(frozen=True)
class Score:
    value: float
    units: ndarray
    """Jackknife pseudo-values: their mean is the value, and their spread over units is its uncertainty."""
    cells: Cells | None = field(default=None, kw_only=True)
    """What those are of, if not the cells of the run's other metrics."""
    least_error: float = field(default=0.0, kw_only=True)
    """A floor for the standard error of a difference in it."""


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[[Any, ndarray], Score]
    """Of `Answers` and predictions; or in the scope `LIVES`, of `Lives` and the lowest prediction so far."""
    title: str
    description: str
    better: Better
    scope: str
    """any, or one of the scopes that a dataset's answers can have: fleet, lives, series or solar_wind."""
    in_target_unit: bool
    heavy_tailed: bool = False
    """It grows faster than the square of an error, so that one unit can outweigh all others."""
    calibrated: bool = False
    """It is of a run's calibrated distribution, and its function takes the sums of an `Assessment`."""

    def applies_to(self, answers: Answers) -> bool:
        return self.scope in ("any", *answers.scopes)


METRICS: dict[str, Metric] = {}
Function = Callable[[Answers, ndarray], Score]


def metric(
    title: str,
    *,
    better: Better = "lower",
    scope: str = "any",
    unit: bool = False,
    heavy: bool = False,
    name: str = "",
    doc: str = "",
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        key, description = name or function.__name__, doc or " ".join((function.__doc__ or "").split())
        METRICS[key] = Metric(key, function, title, description, better, scope, unit, heavy)
        return function

    return register


def from_sums(sums: ndarray, combine: Callable[..., ndarray]) -> Score:
    """A metric that is a function of totals. `sums` is [totals, units]."""
    total = sums.sum(1)
    with np.errstate(all="ignore"):
        value, without = combine(*total), combine(*(total[:, None] - sums))
        without = np.where(np.isfinite(without), without, value)
        return Score(float(value), value + (len(without) - 1) * (without.mean() - without))


def totals(answers: Answers, weight: ndarray, *terms: ndarray) -> ndarray:
    used, weight = weight != 0, weight.astype(np.float64, copy=False)
    # A step of no weight may have any value, NaN too.
    weighted = [weight, *(term * weight if used.all() else np.where(used, term, 0) * weight for term in terms)]
    return np.stack([np.add.reduceat(each, answers.starts) for each in weighted]) * answers.share


def mean(answers: Answers, term: ndarray, weight: ndarray | None = None) -> Score:
    return from_sums(totals(answers, answers.weight if weight is None else weight, term), lambda n, total: total / n)


def _root_mean_square(answers: Answers, error: ndarray, weight: ndarray) -> Score:
    return from_sums(totals(answers, weight, error**2), lambda n, total: np.sqrt(total / n))


@metric("RMSE", unit=True)
def rmse(answers: Answers, prediction: ndarray) -> Score:
    """Root mean squared error."""
    return _root_mean_square(answers, prediction - answers.truth, answers.weight)


@metric("MAE", unit=True)
def mae(answers: Answers, prediction: ndarray) -> Score:
    """Mean absolute error."""
    return mean(answers, np.abs(prediction - answers.truth))


@metric("Bias", better="neither", unit=True)
def bias(answers: Answers, prediction: ndarray) -> Score:
    """Mean of prediction minus truth. For RUL, above 0 is late."""
    return mean(answers, prediction - answers.truth)


def _of_distribution(name: str, place: int, title: str, doc: str, better: Better = "lower") -> None:
    def score(_: Answers, sums: ndarray) -> Score:
        return from_sums(sums[[0, place]], lambda n, total: total / n)

    METRICS[name] = Metric(name, score, title, doc, better, "any", better == "lower", calibrated=True)


_of_distribution("crps", 1, "CRPS", "Continuous ranked probability score of the calibrated distribution.")
_of_distribution("interval_score", 2, "Interval score", "Width of the central 90% interval, plus 20 times any miss.")
_of_distribution("coverage", 3, "Coverage", "Share of truths within the central 90% interval.", "neither")


@metric("NASA score", scope="fleet", heavy=True)
def nasa_score(answers: Answers, prediction: ndarray) -> Score:
    """NASA's asymmetric score, unclipped, summed over units."""
    error = (prediction - answers.truth) / answers.scale
    return mean(answers, answers.share.sum() * np.expm1(np.where(error < 0, -error / 13, error / 10)))


@metric("Late share", scope="fleet")
def late_share(answers: Answers, prediction: ndarray) -> Score:
    """Share of predictions above the true RUL."""
    return mean(answers, prediction > answers.truth)


@metric("RMSE, uncapped truth", scope="fleet", unit=True)
def rmse_uncapped(answers: Answers, prediction: ndarray) -> Score:
    """RMSE against the true RUL without its cap."""
    return _root_mean_square(answers, prediction - answers.uncapped, answers.weight)


@metric("RMSE, all steps", scope="fleet", unit=True)
def rmse_all_steps(answers: Answers, prediction: ndarray) -> Score:
    """RMSE over every step of every test unit."""
    return _root_mean_square(answers, prediction - answers.truth, np.isfinite(answers.truth))


def _band(low: float, high: float) -> str:
    def in_band(answers: Answers, prediction: ndarray) -> Score:
        cycles = (answers.truth / answers.scale).round(6)
        return _root_mean_square(answers, prediction - answers.truth, (cycles >= low) & (cycles < high))

    name, span = (f"rmse_{low}_{high}", f"{low}–{high}") if high < np.inf else (f"rmse_above_{low}", f"{low} and above")
    doc = f"RMSE over all test steps with a true RUL of {span} cycles, or that share of another fleet's cap."
    metric(f"RMSE, RUL {span}", scope="fleet", unit=True, name=name, doc=doc)(in_band)
    return name


BANDS = {_band(low, high): (low, high) for low, high in ((0, 25), (25, 50), (50, 100), (100, np.inf))}


@metric("Alpha-lambda accuracy", better="higher", scope="fleet")
def alpha_lambda(answers: Answers, prediction: ndarray) -> Score:
    """Share of units predicted within 20% at the step where their RUL falls to half the cap."""
    past = answers.truth <= 62.5 * answers.scale
    crossing = past & ~np.roll(past, 1)
    crossing[answers.life_starts] = False
    return mean(answers, np.abs(prediction - answers.truth) <= 0.2 * answers.truth, crossing)


@metric("Prognostic horizon", better="higher", scope="fleet", unit=True)
def prognostic_horizon(answers: Answers, prediction: ndarray) -> Score:
    """Mean RUL from which the error stays within a tenth of the cap, over units seen to a quarter of the cap."""
    settled = answers.life_starts.copy()
    last, unit = np.append(settled[1:], len(answers.unit)) - 1, answers.unit[settled]
    outside = np.flatnonzero(np.abs(prediction - answers.truth) > 12.5 * answers.scale)
    np.maximum.at(settled, np.searchsorted(last, outside), outside + 1)
    horizon = np.where(settled <= last, answers.truth[np.minimum(settled, last)], 0)
    seen = answers.truth[last] <= 31.25 * answers.scale
    sums = np.stack([np.bincount(unit, each) for each in (seen, seen * horizon)])
    return from_sums(sums * answers.share, lambda n, total: total / n)


@metric("Correlation", better="higher", scope="series")
def correlation(answers: Answers, prediction: ndarray) -> Score:
    """Pearson's correlation of prediction and truth."""
    x, y = prediction - prediction[0], answers.truth - np.nanmean(answers.truth)
    sums = totals(answers, answers.weight, x, y, x * x, y * y, x * y)
    return from_sums(sums, lambda n, x, y, xx, yy, xy: (n * xy - x * y) / np.sqrt((n * xx - x * x) * (n * yy - y * y)))


@metric("MASE", scope="series")
def mase(answers: Answers, prediction: ndarray) -> Score:
    """Mean absolute error over that of the seasonal naive forecast before the origin, each series by its own."""
    usual = np.full(len(prediction), np.nan) if answers.naive_error is None else answers.naive_error
    return mean(answers, np.abs(prediction - answers.truth) / usual, answers.weight * np.isfinite(usual))


@metric("RMSE, low tail", scope="series", unit=True)
def rmse_low_tail(answers: Answers, prediction: ndarray) -> Score:
    """RMSE over the lowest tenth of true values."""
    return _root_mean_square(answers, prediction - answers.truth, answers.truth <= answers.tenths[0])


@metric("RMSE, high tail", scope="series", unit=True)
def rmse_high_tail(answers: Answers, prediction: ndarray) -> Score:
    """RMSE over the highest tenth of true values."""
    return _root_mean_square(answers, prediction - answers.truth, answers.truth >= answers.tenths[1])


def _skill(baseline: str) -> None:
    def skill(answers: Answers, prediction: ndarray) -> Score:
        errors = (prediction - answers.truth, answers.baselines.get(baseline, np.nan) - answers.truth)
        sums = totals(answers, answers.weight, *(error**2 for error in errors))
        return from_sums(sums, lambda _, own, other: 1 - own / other)

    doc = f"1 minus the mean squared error over that of the {baseline} baseline."
    metric(f"Skill over {baseline}", better="higher", scope="series", name=f"skill_{baseline}", doc=doc)(skill)


for _baseline in ("persistence", "recurrence", "ridge"):
    _skill(_baseline)


def _streams(name: str, title: str, better: Better, doc: str, combine: Callable[..., ndarray]) -> None:
    def score(answers: Answers, prediction: ndarray) -> Score:
        from rulloss.scoring.streams import tally

        return from_sums(tally(answers, prediction), combine)

    metric(title, better=better, scope="solar_wind", unit=better == "neither", name=name, doc=doc)(score)


_streams(
    "stream_detection",
    "Streams detected",
    "higher",
    "Share of high-speed streams that were forecast.",
    lambda hits, misses, *_: hits / (hits + misses),
)
_streams(
    "stream_false_alarms",
    "False stream alarms",
    "lower",
    "Share of forecast high-speed streams that did not come.",
    lambda hits, _, false, __: false / (hits + false),
)
_streams(
    "stream_threat_score",
    "Stream threat score",
    "higher",
    "Hits over hits, misses and false alarms, for high-speed streams.",
    lambda hits, misses, false, _: hits / (hits + misses + false),
)
_streams(
    "stream_peak_bias",
    "Stream peak bias",
    "neither",
    "Mean of forecast minus true peak speed, over the streams that were forecast.",
    lambda hits, _, __, excess: excess / hits,
)
