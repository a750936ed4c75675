"""Is a difference real? The test treats seeds, units and, across folds, the training set as samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Cells
from rulloss.scoring.spread import Spread, of_sum, spread_of, unit_parts
from rulloss.status import Verdict

ALPHA, FEWEST_SEEDS = 0.05, 3
UNSEEN_UNIT = 1.25
FEWEST_HEAVY_UNITS = 3000
"""On a test set of fewer units, a heavy-tailed metric gets no verdict."""
SMALL_SHARE = 0.2
"""Once the seeds' part of the variance is down to this, no number of them narrows an interval by over a tenth."""
_P_GRID = np.geomspace(1e-12, 1, 600)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    spread: Spread | None = None

    @classmethod
    def of(cls, mean: float, spread: Spread) -> "Estimate":
        """With its 95% interval, and the two-sided p-value against 0."""
        towards_zero = spread.reach(_P_GRID, -1 if mean > 0 else 1)
        p = math.exp(np.interp(-abs(mean), -towards_zero, np.log(_P_GRID))) if mean else 1.0
        return cls(mean, mean - float(spread.reach(ALPHA, -1)), mean + float(spread.reach(ALPHA, 1)), p, spread)

    def seeds_for(self, margin: float) -> int | None:
        """How many seeds would bring the interval's half-width down to `margin`; None if only more units can."""
        if (now := self.spread) is None:
            return None
        for seeds in np.unique(np.geomspace(now.seeds, 1000, 60).round().astype(int)).tolist():
            then = now.with_seeds(seeds)
            if then.reach(ALPHA, 1) + then.reach(ALPHA, -1) <= 2 * margin:
                return seeds
        return None

    def seeds_worth(self, margin: float) -> int:
        """Those that reach the margin, or fewer if more would hardly help. The mean has no say in it."""
        if (now := self.spread) is None or not now.seed_part:
            return 0
        helpful = now.seeds * now.seed_part / (now.unit_part or 1e-9 * now.seed_part) * (1 - SMALL_SHARE) / SMALL_SHARE
        return math.ceil(min(helpful, self.seeds_for(margin) or 1000))


def estimate(
    matrix: ndarray, neighbours: bool = False, cells: Sequence[Cells] = (), least_error: float = 0.0
) -> Estimate:
    """Of the mean of a seeds × units matrix. One column tests over seeds alone.

    `neighbours` says that the units are consecutive blocks of a series. Across folds, the columns are cells.
    `least_error` is a floor for the units' part of the standard error.
    """
    mean = float(matrix.mean())
    # A few counts that happen to tie show no spread, but are no proof: a sign test needs six.
    tied = matrix.size < 6 and mean != 0 and (matrix == mean).all()
    if len(matrix) < 2 or tied or not np.isfinite(matrix).all():
        return Estimate(mean)
    size = float(np.abs(matrix).max()) or 1.0
    spread = spread_of(matrix / size, neighbours, cells).times(size)
    return Estimate.of(mean, spread.at_least(least_error**2))


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """The plain mean of independent estimates."""
    mean, spreads = float(np.mean([each.mean for each in estimates])), [e.spread for e in estimates if e.spread]
    return (
        Estimate.of(mean, of_sum(spreads).times(1 / len(spreads))) if len(spreads) == len(estimates) else Estimate(mean)
    )


def holm(p_values: list[float]) -> list[float]:
    """A test that could not be made (NaN) stays NaN and costs the others nothing."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return p.tolist()


def verdict(difference: Estimate, p_adjusted: float, margin: float, lower_is_better: bool) -> Verdict:
    if difference.spread is None or 0 < difference.spread.seeds < FEWEST_SEEDS:
        return Verdict.UNDECIDED
    if p_adjusted < ALPHA:
        return Verdict.BETTER if (difference.mean < 0) == lower_is_better else Verdict.WORSE
    if -margin <= difference.low and difference.high <= margin:
        return Verdict.SAME
    most_gain = -difference.low if lower_is_better else difference.high
    return Verdict.NO_GAIN if most_gain < margin else Verdict.UNDECIDED


def carried_by_few(matrix: ndarray, cells: Sequence[Cells] = ()) -> int | None:
    """The number of units that carry most of the difference, if it is a handful out of many."""
    by_unit = unit_parts(matrix, cells)
    parts, total = by_unit - np.median(by_unit), matrix.mean()
    largest = np.cumsum(np.sort(parts * np.sign(total))[::-1])[: min(5, len(by_unit) // 10)]
    enough = np.flatnonzero(largest > abs(total) / 2)
    return int(enough[0]) + 1 if total and len(enough) else None
