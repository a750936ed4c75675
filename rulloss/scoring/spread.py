"""How uncertain a mean over seeds and units is, and why. docs/methods.md derives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy import special

from rulloss.data.sequences import Cells

HIDDEN_SKEW = 3
TRAINING_PER_UNITS, TRAINING_PER_FIT = 0.75, 0.04
"""The luck of the training set, as shares of the units' variance and of one fit's. No one dataset shows it."""


@dataclass(frozen=True)
class Spread:
    """The variance of that mean, by its parts."""

    seed_part: float
    """All that more seeds would shrink."""
    unit_part: float
    """From the luck of the units that are scored and, across folds, of those that train."""
    seeds: int
    seed_freedom: float
    unit_freedom: float
    skewness: float
    """Of the mean."""

    @property
    def total(self) -> float:
        return self.seed_part + self.unit_part

    def times(self, factor: float) -> "Spread":
        return replace(self, seed_part=self.seed_part * factor**2, unit_part=self.unit_part * factor**2)

    def at_least(self, unit_part: float) -> "Spread":
        if unit_part <= self.unit_part:
            return self
        skewness = self.skewness * (self.total / (self.seed_part + unit_part)) ** 1.5
        return replace(self, unit_part=unit_part, skewness=skewness)

    def with_seeds(self, seeds: int) -> "Spread":
        freedom = self.seed_freedom * (seeds - 1) / (self.seeds - 1)
        return replace(self, seed_part=self.seed_part * self.seeds / seeds, seeds=seeds, seed_freedom=freedom)

    def reach(self, p: ndarray | float, side: int) -> ndarray:
        """How far above (1) or below (−1) the mean its interval extends, at the two-sided level p."""
        if not self.total:
            return np.zeros_like(p)
        freedom, parts = np.array([self.seed_freedom, self.unit_freedom]), np.array([self.seed_part, self.unit_part])
        # Satterthwaite's freedom is too generous when few seeds happen to agree; Cochran and Cox's weighted
        # quantile is not.
        quantile = -special.stdtrit(freedom, np.asarray(p)[..., None] / 2) @ parts / self.total
        # A long tail lies on the side of the skew (Johnson, 1978). The samples that mislead are those that have
        # missed the tail, and they show only a part of its skewness.
        shift = (2 * special.ndtri(np.asarray(p) / 2) ** 2 + 1) / 6 * HIDDEN_SKEW * max(0.0, side * self.skewness)
        return math.sqrt(self.total) * (quantile + shift)


def of_sum(spreads: Sequence[Spread]) -> Spread:
    """Of independent means."""

    def freedom(parts: list[tuple[float, float]]) -> float:
        """Satterthwaite's."""
        total, unsure = sum(part for part, _ in parts), sum(part**2 / own for part, own in parts)
        return total**2 / unsure if unsure else math.inf

    total = sum(each.total for each in spreads)
    return Spread(
        sum(each.seed_part for each in spreads),
        sum(each.unit_part for each in spreads),
        min(each.seeds for each in spreads),
        freedom([(each.seed_part, each.seed_freedom) for each in spreads]),
        freedom([(each.unit_part, each.unit_freedom) for each in spreads]),
        sum(each.skewness * (each.total / total) ** 1.5 for each in spreads) if total else 0.0,
    )


def _clusters(shape: tuple[int, ...], cells: Sequence[Cells]) -> tuple[ndarray, ndarray]:
    """The number of the unit and of the fit behind each entry. Without cells, a column is a unit and a row is a fit."""
    seed, column = np.indices(shape)
    if not cells:
        return column, seed
    fit = np.stack([each.fit for each in cells])
    return np.stack([each.unit for each in cells]), np.unique(seed * (fit.max() + 1) + fit, return_inverse=True)[1]


def unit_parts(matrix: ndarray, cells: Sequence[Cells]) -> ndarray:
    """How far each unit moves the mean."""
    return np.bincount(_clusters(matrix.shape, cells)[0].ravel(), (matrix - matrix.mean()).ravel()) / matrix.size


def _of_units(by_unit: ndarray, neighbours: bool) -> tuple[float, float, float]:
    """The variance of the sum of the units' parts, its degrees of freedom, and its skewness."""
    units, standard = len(by_unit), by_unit / by_unit.std()
    effective, freedom = float(units), units - 1.0
    if neighbours:
        # Blocks of a series follow each other as an AR(1) process. Its usual estimate is biased low by (1 + 3 rho) / n.
        rho = float(standard[1:] @ standard[:-1]) / units
        rho = float(np.clip(rho + (1 + 3 * rho) / units, 0, 0.9))
        effective = max(2.0, units * (1 - rho) / (1 + rho))
        # Half of the freedom goes to the estimate of rho.
        freedom = max(2.0, (effective - 1) / 2)
    return units**2 * by_unit.var() / (effective - 1), freedom, float(np.mean(standard**3)) / math.sqrt(effective)


def spread_over_blocks(values: ndarray) -> Spread:
    """Of given forecasts, which no seed could change. It has no seeds."""
    parts = (values - values.mean()) / len(values)
    between, freedom, skewness = _of_units(parts, neighbours=True) if parts.std() else (0.0, math.inf, 0.0)
    return Spread(0.0, between, 0, math.inf, freedom, skewness)


def spread_of(matrix: ndarray, neighbours: bool, cells: Sequence[Cells]) -> Spread:
    """Clustered two ways, by unit and by fit."""
    seeds, (unit, fit) = len(matrix), (each.ravel() for each in _clusters(matrix.shape, cells))
    parts = (matrix - matrix.mean()).ravel() / matrix.size
    by_unit, repeats, sizes = np.bincount(unit, parts), np.bincount(unit)[unit], np.bincount(fit)
    # What is left of each entry beyond its unit's mean, made up for the freedom that this mean took.
    within = (parts - by_unit[unit] / repeats) * np.sqrt(repeats / (repeats - 1))
    by_fit, seed_freedom = np.bincount(fit, within), len(sizes) * (seeds - 1) / seeds
    seed_part = float(by_fit @ by_fit)
    if len(by_unit) == 1 or not by_unit.std():
        return Spread(seed_part, 0.0, seeds, seed_freedom, math.inf, 0.0)
    noise = float(np.square(within - (by_fit / sizes)[fit]) @ (sizes / np.maximum(sizes - 1, 1))[fit])
    between, unit_freedom, skewness = _of_units(by_unit, neighbours)
    # Both variances contain the noise, and it counts once. The total is no smaller than either.
    unit_part = max(between - noise, between - seed_part, 0.0)
    if cells:
        unit_part += TRAINING_PER_UNITS * unit_part + TRAINING_PER_FIT * seed_part * len(sizes)
    skewness *= (between / (seed_part + unit_part)) ** 1.5
    return Spread(seed_part, unit_part, seeds, seed_freedom, unit_freedom, skewness)
