"""Is a difference real? The test treats both seeds and units as samples. docs/methods.md derives it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy import special

from rulloss.status import Verdict

ALPHA, FEWEST_SEEDS = 0.05, 3
HIDDEN_SKEW = 3
_P_GRID = np.geomspace(1e-12, 1, 600)


@dataclass(frozen=True)
class Spread:
    """The variance of a mean over seeds and units, by its parts."""

    seed_part: float
    """All that more seeds would shrink."""
    unit_part: float
    seeds: int
    unit_freedom: float
    skewness: float
    """Of the mean."""

    def reach(self, p: ndarray | float, side: int) -> ndarray:
        """How far above (1) or below (−1) the mean its interval extends, at the two-sided level p."""
        freedom = np.array([self.seeds - 1, self.unit_freedom])
        parts = np.array([self.seed_part, self.unit_part])
        total = parts.sum()
        if not total:
            return np.zeros_like(p)
        # Satterthwaite's freedom is too generous when few seeds happen to agree; Cochran and Cox's weighted
        # quantile is not.
        quantile = -special.stdtrit(freedom, np.asarray(p)[..., None] / 2) @ parts / total
        # A long tail lies on the side of the skew (Johnson, 1978). The samples that mislead are those that have
        # missed the tail, and they show only a part of its skewness.
        shift = (2 * special.ndtri(np.asarray(p) / 2) ** 2 + 1) / 6 * HIDDEN_SKEW * max(0.0, side * self.skewness)
        return math.sqrt(total) * (quantile + shift)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    p: float
    spread: Spread | None = None

    def seeds_for(self, margin: float) -> int | None:
        """How many seeds would bring the interval's half-width down to `margin`; None if only more units can."""
        if (now := self.spread) is None:
            return None
        for seeds in np.unique(np.geomspace(now.seeds, 1000, 60).round().astype(int)).tolist():
            then = Spread(now.seed_part * now.seeds / seeds, now.unit_part, seeds, now.unit_freedom, now.skewness)
            if then.reach(ALPHA, 1) + then.reach(ALPHA, -1) <= 2 * margin:
                return seeds
        return None


def _spread(matrix: ndarray, neighbours: bool) -> Spread:
    seeds, units = matrix.shape
    by_seed, by_unit = matrix.mean(1) - matrix.mean(), matrix.mean(0) - matrix.mean()
    seed_part = by_seed.var(ddof=1) / seeds
    if units == 1 or not by_unit.any():
        return Spread(seed_part, 0.0, seeds, math.inf, 0.0)
    residual = matrix - matrix.mean() - by_seed[:, None] - by_unit
    noise = np.square(residual).sum() / ((seeds - 1) * (units - 1)) / (seeds * units)
    between, effective, freedom = by_unit.var(ddof=1) / units, float(units), units - 1.0
    standard = by_unit / by_unit.std()
    if neighbours:
        # Blocks of a series follow each other as an AR(1) process. Its usual estimate is biased low by (1 + 3 rho) / n.
        rho = float(standard[1:] @ standard[:-1]) / units
        rho = float(np.clip(rho + (1 + 3 * rho) / units, 0, 0.9))
        effective = max(2.0, units * (1 - rho) / (1 + rho))
        between = by_unit.var() / (effective - 1)
        # Half of the freedom goes to the estimate of rho.
        freedom = max(2.0, (effective - 1) / 2)
    # Both variances contain the noise, and it counts once. The total is no smaller than either.
    total = max(seed_part + between - noise, seed_part, between)
    skewness = float(np.mean(standard**3)) / math.sqrt(effective) * (between / total) ** 1.5
    return Spread(seed_part, total - seed_part, seeds, freedom, skewness)


def estimate(matrix: ndarray, neighbours: bool = False) -> Estimate:
    """The mean of a seeds × units matrix, its 95% interval, and the two-sided p-value against 0.

    `neighbours` says that the units are consecutive blocks of a series. One column tests over seeds alone.
    """
    mean = float(matrix.mean())
    # A few counts that happen to tie show no spread, but are no proof: a sign test needs six.
    tied = matrix.size < 6 and mean != 0 and (matrix == mean).all()
    if len(matrix) < 2 or tied or not np.isfinite(matrix).all():
        return Estimate(mean, math.nan, math.nan, math.nan)
    size = float(np.abs(matrix).max()) or 1.0
    unit = _spread(matrix / size, neighbours)
    spread = Spread(unit.seed_part * size**2, unit.unit_part * size**2, unit.seeds, unit.unit_freedom, unit.skewness)
    towards_zero = spread.reach(_P_GRID, -1 if mean > 0 else 1)
    p = math.exp(np.interp(-abs(mean), -towards_zero, np.log(_P_GRID))) if mean else 1.0
    return Estimate(mean, mean - float(spread.reach(ALPHA, -1)), mean + float(spread.reach(ALPHA, 1)), p, spread)


def holm(p_values: list[float]) -> list[float]:
    """A test that could not be made (NaN) stays NaN and costs the others nothing."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return p.tolist()


def verdict(difference: Estimate, p_adjusted: float, margin: float, lower_is_better: bool) -> Verdict:
    if difference.spread is None or difference.spread.seeds < FEWEST_SEEDS:
        return Verdict.UNDECIDED
    if p_adjusted < ALPHA:
        return Verdict.BETTER if (difference.mean < 0) == lower_is_better else Verdict.WORSE
    return Verdict.SAME if -margin <= difference.low and difference.high <= margin else Verdict.UNDECIDED


def carried_by_few(matrix: ndarray) -> int | None:
    """The number of units that carry most of the difference, if it is a handful out of many."""
    parts = matrix.mean(0) - np.median(matrix.mean(0))
    total = matrix.mean() * matrix.shape[1]
    largest = np.cumsum(np.sort(parts * np.sign(total))[::-1])[: min(5, matrix.shape[1] // 10)]
    enough = np.flatnonzero(largest > abs(total) / 2)
    return int(enough[0]) + 1 if total and len(enough) else None
