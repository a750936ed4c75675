"""How good a run's calibrated distribution is. No step is calibrated on its own unit, or on a later time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Answers, Prepared
from rulloss.scoring.calibration import Calibration, Forecasts, calibrate, stretched

LEVELS = np.arange(1, 20) / 20
GROUPS, PERIODS, FEWEST_STEPS = 5, 10, 20
MOST_STEPS, MOST_SERIES_STEPS = 20_000, 100_000
"""Beyond that, every so many steps stand for all."""
SUMS = ("weight", "crps", "interval_score", "coverage")


@dataclass(frozen=True)
class Assessment:
    sums: ndarray
    """[`SUMS`, units], each weighted. The truth stays behind, so these are stored with the run."""
    below: list[float]
    """The share of truths under each of `LEVELS`. One that equals a quantile, as at the cap, counts in proportion."""
    by_tenth: list[float]
    """The coverage in each tenth of the predicted value."""


@dataclass(frozen=True)
class Quantiles:
    steps: ndarray
    """Those of the answers that have any."""
    values: ndarray
    """[steps, `LEVELS`]"""
    stretch: float = 1.0
    """As in `Calibration`, for what comes after them."""


@dataclass(frozen=True)
class Uncertainty:
    assessments: list[Assessment]
    """On the test set, and then across any folds."""
    calibration: Calibration
    quantiles: Quantiles | None = None
    """On the test set. They are left out when a run is read back."""


def crps(quantiles: ndarray, truth: ndarray) -> ndarray:
    """Twice the pinball loss, integrated over the levels by the trapezoid rule."""
    short = truth[:, None] - quantiles
    return 2 * (short * (LEVELS - (short < 0))).sum(1) * LEVELS[0]


def interval_score(quantiles: ndarray, truth: ndarray) -> ndarray:
    low, high = quantiles[:, 0], quantiles[:, -1]
    return high - low + np.abs(truth - truth.clip(low, high)) / LEVELS[0]


def coverage(quantiles: ndarray, truth: ndarray) -> ndarray:
    return (quantiles[:, 0] <= truth) & (truth <= quantiles[:, -1])


def _sample(answers: Answers, chosen: ndarray, most: int) -> ndarray:
    """Of the chosen steps, evenly within each unit and at least one of each."""
    steps = np.flatnonzero(chosen)
    if len(steps) <= most:
        return steps
    unit, every = answers.unit[steps], -(-len(steps) // most)
    first, count = np.searchsorted(unit, unit), np.bincount(unit)[unit]
    return steps[(np.arange(len(steps)) - first) % every == unit % np.minimum(every, count)]


def _owners(answers: Answers) -> ndarray:
    """Each step's unit, whichever fit predicts it."""
    return answers.cells.unit[answers.unit] if answers.cells else answers.unit


def calibration_on(answers: Answers, forecasts: Forecasts, chosen: ndarray | bool = True) -> Calibration:
    """On every step with a truth, scored or not. Each of a fleet's lives weighs as it does in the scores."""
    known = np.isfinite(answers.truth)
    weight = answers.weight if (answers.weight[known] > 0).all() else 1 / np.bincount(answers.unit)[answers.unit]
    steps = _sample(answers, known & chosen, MOST_STEPS)
    unit, many = answers.unit[steps], answers.series is not None
    own = answers.truth[steps], weight[steps] * answers.share[unit], _owners(answers)[steps]
    return calibrate(
        forecasts.take(steps), *own, answers.cap, answers.lead, many, answers.floor if answers.neighbours else None
    )


def _parts(answers: Answers) -> list[tuple[ndarray, ndarray]]:
    """Which steps calibrate, and which they are used for."""
    if not answers.neighbours:
        group = _owners(answers) % GROUPS
        return [(group != each, group == each) for each in np.unique(group)]
    blocks, known = len(answers.names), np.flatnonzero(np.isfinite(answers.truth))
    first = answers.unit[known[min(FEWEST_STEPS, len(known) // 2)]] + 1
    edges = np.unique(np.linspace(0, blocks, PERIODS + 1)[1:].round().clip(min(first, blocks - 1)))
    return [(answers.unit < start, (start <= answers.unit) & (answers.unit < end)) for start, end in pairwise(edges)]


def _stretch(values: ndarray, truth: ndarray) -> float:
    """What would have made the later half of these intervals hold 90%. A series changes, and its past fits it less."""
    (low, middle, high), truth = values[len(truth) // 2 :, [0, len(LEVELS) // 2, -1]].T, truth[len(truth) // 2 :]
    needed = np.nan_to_num((truth - middle) / (np.where(truth > middle, high, low) - middle), posinf=9, neginf=9)
    return float(np.clip(np.quantile(needed, 0.9), 0.5, 2)) if len(truth) > 30 else 1.0


def held_out_quantiles(answers: Answers, forecasts: Forecasts) -> Quantiles:
    """For the scored steps. A series' first tenth has none, since nothing comes before it."""
    steps = _sample(answers, answers.weight > 0, MOST_SERIES_STEPS if answers.neighbours else MOST_STEPS)
    (values, plain), stretch = np.full((2, len(steps), len(LEVELS)), np.nan), 1.0
    for known, wanted in _parts(answers):
        own, calibration = wanted[steps], calibration_on(answers, forecasts, known)
        values[own] = plain[own] = calibration.quantiles(forecasts.take(steps[own]), LEVELS, answers.floor, answers.cap)
        if answers.neighbours:
            values[own] = stretched(plain[own], plain[own, len(LEVELS) // 2], stretch, answers.floor)
            stretch = _stretch(plain[so_far := np.isfinite(plain[:, 0])], answers.truth[steps[so_far]])
    found = np.isfinite(values[:, 0])
    return Quantiles(steps[found], values[found], stretch)


def _shares_below(values: ndarray, truth: ndarray) -> ndarray:
    under, reached = ((values < truth[:, None]).sum(1), (values <= truth[:, None]).sum(1))
    return ((np.arange(1, len(LEVELS) + 1) - under[:, None]) / (reached + 1 - under)[:, None]).clip(0, 1)


def assess(answers: Answers, point: ndarray, quantiles: Quantiles) -> Assessment:
    steps, values, units = quantiles.steps, quantiles.values, len(answers.names)
    truth, unit = answers.truth[steps], answers.unit[steps]
    if not len(steps):
        return Assessment(np.zeros((len(SUMS), units)), [], [])
    # The sampled steps of a unit carry all of its weight.
    whole, sampled = np.bincount(answers.unit, answers.weight), np.bincount(unit, answers.weight[steps], units)
    weight = answers.weight[steps] * (whole / np.where(sampled > 0, sampled, 1) * answers.share)[unit]
    scores = [np.ones(len(steps)), *(each(values, truth) for each in (crps, interval_score, coverage))]
    tenths = np.array_split(np.argsort(point[steps], kind="stable"), 10) if len(steps) >= 10 else []
    return Assessment(
        np.stack([np.bincount(unit, weight * each, units) for each in scores]),
        (weight @ _shares_below(values, truth) / weight.sum()).tolist(),
        [float(np.average(scores[-1][own], weights=weight[own])) for own in tenths],
    )


def _last_period(quantiles: Quantiles, across: Answers, test: Answers) -> Quantiles:
    """A series' test period ends what is scored across folds, and is calibrated on all before it."""
    steps = quantiles.steps - (len(across.truth) - len(test.truth))
    return replace(quantiles, steps=steps[steps >= 0], values=quantiles.values[steps >= 0])


def uncertainty_of(
    prepared: Prepared, seed: int, points: Sequence[ndarray], knots: Sequence[ndarray | None] = (None, None)
) -> Uncertainty:
    """Both go by the test set, and then across folds."""
    both = [prepared.answers, *([prepared.cv(seed)] if prepared.cv else [])]
    forecasts = [Forecasts(point, own, each.changes) for each, point, own in zip(both, points, knots, strict=False)]
    with np.errstate(all="ignore"):
        found = [held_out_quantiles(both[-1], forecasts[-1])]
        if len(both) > 1:
            series = prepared.answers.neighbours
            found.insert(
                0, _last_period(found[0], *both[::-1]) if series else held_out_quantiles(both[0], forecasts[0])
            )
        # Across folds a fleet has only the steps near failure, and `predict` meets all.
        fullest = -1 if prepared.answers.neighbours else 0
        calibration = replace(calibration_on(both[fullest], forecasts[fullest]), stretch=found[-1].stretch)
    return Uncertainty(list(map(assess, both, points, found)), calibration, found[0])
