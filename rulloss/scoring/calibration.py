"""Calibrated quantiles: how far the truth lay from a run's predictions, on steps that it had not seen.

An error is measured in the width that was expected of it: a distribution's own, and for a series what its recent
changes suggest. Those scores' quantiles are taken within bands of the predicted value.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy import special

GRID = np.linspace(-3.5, 3.5, 57)
"""The levels at which scores are kept, as those of a normal distribution."""
STEPS_PER_BAND, MOST_BANDS, STEPS_FOR_TAILS = 50, 10, 10_000
NARROWEST, PRIOR_STEPS, FAR = 0.02, 50, 50
_LEVELS = special.ndtr(GRID)


@dataclass(frozen=True)
class Forecasts:
    """What is known of each step when it is predicted."""

    point: ndarray
    knots: ndarray | None = None
    """A distribution's quantiles at `KNOTS`."""
    changes: ndarray | None = None
    """For a series, as `recent_changes` gives them."""

    def take(self, steps: ndarray) -> "Forecasts":
        return Forecasts(self.point[steps], *(own if own is None else own[steps] for own in (self.knots, self.changes)))

    @property
    def middle(self) -> ndarray:
        return self.point if self.knots is None else self.knots[:, 1]

    @property
    def usual_change(self) -> ndarray:
        return np.ones(len(self.point)) if self.changes is None else self.changes[:, -1]

    def widths(self, narrowest: float) -> tuple[ndarray, ndarray]:
        """Below and above the middle."""
        if self.knots is None:
            return (self.usual_change,) * 2
        below, above = np.maximum(np.diff(self.knots, axis=1).T, narrowest * self.usual_change)
        return below, above

    def signs(self, width: ndarray) -> ndarray:
        """Of a larger error than that width suggests: [steps, signs]."""
        if self.changes is None:
            return np.empty((len(width), 0))
        sizes = np.column_stack([np.abs(self.point - self.changes[:, 0]), self.changes[:, 1:]])
        return np.log((np.nan_to_num(sizes) + 0.1 * self.usual_change[:, None]) / width[:, None])


@dataclass(frozen=True)
class Calibration:
    """It is stored as JSON. Centres, scores and RMSE go by band."""

    observations: int
    """Units of a fleet, or steps of a series that are a lead apart."""
    narrowest: float
    powers: list[float]
    """Of each sign, in the width."""
    centres: list[float]
    scores: list[list[float]]
    rmse: list[float]
    """In each step's usual change, if the series are many."""
    stretch: float = 1.0
    """For a series, the factor on each quantile's distance from the median."""

    def _by_band(self, values: ndarray, point: ndarray) -> ndarray:
        place = np.interp(point, self.centres, np.arange(len(self.centres)))
        first = np.nan_to_num(place).astype(int)
        return (
            values[first] + (values[np.minimum(first + 1, len(values) - 1)] - values[first]) * (place - first)[:, None]
        )

    def quantiles(self, forecasts: Forecasts, levels: ndarray, floor: float | None, cap: float | None) -> ndarray:
        """[steps, levels]"""
        by_band = np.array([np.interp(special.ndtri([*levels, 0.5]), GRID, own) for own in self.scores])
        scores, (below, above) = self._by_band(by_band, forecasts.point), forecasts.widths(self.narrowest)
        factor = np.exp(forecasts.signs((below + above) / 2) @ self.powers)
        reach = scores * np.where(scores < 0, (below * factor)[:, None], (above * factor)[:, None])
        quantiles = forecasts.middle[:, None] + reach
        quantiles = quantiles if floor is None and cap is None else quantiles.clip(floor, cap)
        return (
            quantiles[:, :-1]
            if self.stretch == 1
            else stretched(quantiles[:, :-1], quantiles[:, -1], self.stretch, floor)
        )

    def expected(self, forecasts: Forecasts, many: bool) -> ndarray:
        """The RMSE of like steps. It does not follow recent errors, since it is there to show when those grow."""
        return self._by_band(np.array(self.rmse)[:, None], forecasts.point)[:, 0] * (
            forecasts.usual_change if many else 1
        )


def stretched(quantiles: ndarray, median: ndarray, factor: float, floor: float | None) -> ndarray:
    wider = median[:, None] + factor * (quantiles - median[:, None])
    return wider if floor is None else np.where(quantiles <= floor, floor, np.maximum(wider, floor))


def _powers(signs: ndarray, sizes: ndarray) -> ndarray:
    """By a gamma regression of the scores' sizes, drawn towards 0."""
    if not signs.shape[1] or not sizes.any():
        return np.zeros(signs.shape[1])
    centred, powers = signs - signs.mean(0), np.zeros(signs.shape[1])
    inverse = np.linalg.inv(centred.T @ centred + PRIOR_STEPS * np.eye(len(powers)) * centred.var(0).clip(0.01))
    for _ in range(8):
        ratio = sizes * np.exp(-centred @ powers)
        ratio = np.minimum(ratio, FAR * np.quantile(ratio, 0.75) or np.inf)
        powers += (
            0.7 * inverse @ (centred.T @ (ratio / ratio.mean() - 1) - PRIOR_STEPS * centred.var(0).clip(0.01) * powers)
        )
    return powers


def _independent(score: ndarray, weight: ndarray, unit: ndarray) -> float:
    """How many independent scores would tell their mean, and their mean size, as well as these do."""
    units, share, counts = len(np.unique(unit)), weight / weight.sum(), []
    held = score.clip(*np.quantile(score, [0.02, 0.98]))
    for values in (held, np.abs(held - np.median(held))):
        centred = values - share @ values
        of_mean = np.square(np.bincount(unit, share * centred)).sum() * units / max(units - 1, 1)
        counts.append(share @ centred**2 / of_mean if of_mean and units > 1 else units)
    return float(np.clip(min(counts), 2, max(2, len(score))))


def _quantiles(score: ndarray, weight: ndarray, capped: ndarray, unit: ndarray) -> ndarray:
    """Kaplan–Meier's, since the score of a capped truth is a lower bound. They widen as Student's do with few units."""
    order = np.lexsort((capped, score))
    ordered, share = score[order], weight[order]
    below = 1 - np.cumprod(1 - np.where(capped[order], 0, share / np.cumsum(share[::-1])[::-1]))
    found = ordered[np.searchsorted(below, _LEVELS).clip(max=len(ordered) - 1)]
    count, median = _independent(score, weight, unit), found[len(found) // 2]
    # Beyond its extreme, a sample says nothing. From there the scores go on as the middle suggests.
    edge = min(-special.ndtri(1 / (len(score) + 1)), GRID[-1]) or 1.0
    normal = np.clip(np.abs(GRID), 1e-9, None)
    wider = special.stdtrit(count - 1, special.ndtr(normal)) * np.sqrt(1 + 1 / count) / np.minimum(normal, edge)
    return np.maximum.accumulate(median + (found - median) * wider.clip(1, 10))


def calibrate(
    forecasts: Forecasts,
    truth: ndarray,
    weight: ndarray,
    unit: ndarray,
    cap: float | None,
    lead: int = 0,
    many: bool = False,
    floor: float | None = None,
) -> Calibration:
    """`unit` numbers the steps that err together, and the last three are a series'."""
    known = np.flatnonzero(np.isfinite(truth + forecasts.usual_change) & (weight > 0))
    if not len(known):
        return Calibration(
            0, 0.0, [0.0] * forecasts.signs(forecasts.point).shape[1], [0.0], [[np.nan] * len(GRID)], [np.nan]
        )
    forecasts, truth, weight, unit = forecasts.take(known), truth[known], weight[known], unit[known]
    error, point = truth - forecasts.middle, forecasts.point
    narrowest = NARROWEST * float(np.mean(np.abs(error) / forecasts.usual_change)) or 1e-9
    below, above = forecasts.widths(narrowest)
    score, signs = error / np.where(error < 0, below, above), forecasts.signs((below + above) / 2)
    powers = _powers(signs, np.abs(score))
    score, capped = score * np.exp(-signs @ powers), truth >= (np.inf if cap is None else cap)
    count = int(np.clip(len(truth) // STEPS_PER_BAND, 1, MOST_BANDS))
    tails = [0.01, 0.03, 0.97, 0.99] if lead and len(truth) >= STEPS_FOR_TAILS else []
    edges = np.unique(np.quantile(point, [*np.arange(1, count) / count, *tails], method="lower"))
    band = np.searchsorted(edges, point)
    bands = [np.flatnonzero(band == each) for each in np.unique(band)]
    if floor is not None:
        # A truth at the floor, such as a count of 0, must lie on the quantile of every step of its band, not under it.
        to_floor = np.minimum((floor - forecasts.middle) / below * np.exp(-signs @ powers), 0)
        for own in bands:
            score[own] = np.where(truth[own] <= floor, np.minimum(score[own], 1.5 * to_floor[own].min()), score[own])
    squares = np.square((truth - point) / (forecasts.usual_change if many else 1))
    return Calibration(
        len(truth) // lead if lead else len(np.unique(unit)),
        narrowest,
        powers.tolist(),
        [float(np.median(point[own])) for own in bands],
        [_quantiles(score[own], weight[own], capped[own], unit[own]).tolist() for own in bands],
        [float(np.sqrt(np.average(squares[own], weights=weight[own]))) for own in bands],
    )


def fewest_observations(level: float) -> int:
    """With fewer, the extremes that have been seen do not reach so far out."""
    return int(np.ceil(2 / (1 - level) - 1 - 1e-9))
