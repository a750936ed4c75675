"""Runs side by side, seed by seed and unit by unit: the evidence behind a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Cells
from rulloss.evaluation.trials import Arm, finished
from rulloss.records import CV
from rulloss.scoring import inference
from rulloss.scoring.inference import FEWEST_HEAVY_UNITS, UNSEEN_UNIT, Estimate
from rulloss.scoring.spread import unit_parts
from rulloss.status import Scoring


@dataclass(frozen=True)
class Paired:
    matrices: list[ndarray]
    """For each arm, seeds × units, or across folds seeds × cells."""
    cells: list[Cells]
    """For each seed; none on a test set."""
    neighbours: bool
    heavy_tailed: bool = False
    least_error: float = 0.0

    @property
    def units(self) -> int:
        return int(self.cells[0].unit.max()) + 1 if self.cells else self.matrices[0].shape[1]

    @property
    def scoring(self) -> Scoring:
        return Scoring.CROSS if self.cells else Scoring.TEST

    def estimate(self, matrix: ndarray, factor: float = 1.0) -> Estimate:
        """Of `factor` times a sum or difference of its matrices."""
        heaviest = max(unit_parts(each, self.cells).max() for each in self.matrices) if self.heavy_tailed else 0.0
        # The sample may lack a unit that is heavier still, and the losses may differ there by all that it adds.
        least_error = max(UNSEEN_UNIT * heaviest, self.least_error)
        return inference.estimate(factor * matrix, self.neighbours, self.cells, factor * least_error)

    def difference(self) -> Estimate:
        """The first arm less the second."""
        return self.estimate(self.matrices[0] - self.matrices[1])

    def percent(self) -> Estimate:
        """That in per cent of the second. The ratio is linearised, so that its denominator's uncertainty counts too."""
        own, other = self.matrices
        with np.errstate(all="ignore"):
            ratio = own.mean() / other.mean()
            return self.estimate(own.mean() - other.mean() + own - ratio * other, 100 / abs(other.mean()))


def seeds_of(arms: Sequence[Arm]) -> list[int]:
    return sorted(set.intersection(*(set(finished(arm)) for arm in arms)))


def scoring_of(arms: Sequence[Arm]) -> Scoring:
    """Across folds, if all arms have the same."""

    def same(one: Cells | None, other: Cells | None) -> bool:
        return bool(one and other and np.array_equal(one.unit, other.unit) and np.array_equal(one.fit, other.fit))

    seeds = set.intersection(*map(set, arms))
    alike = seeds and all(same(arm[min(seeds)].cells, arms[0][min(seeds)].cells) for arm in arms)
    return Scoring.CROSS if alike else Scoring.TEST


def column_of(metric: str, scoring: Scoring) -> str:
    return CV + metric if scoring == Scoring.CROSS else metric


def paired(
    arms: Sequence[Arm], metric: str, scoring: Scoring, neighbours: bool, heavy_tailed: bool = False
) -> Paired | None:
    """Over the seeds that all finished. None if a run diverged: no mean may hide that."""
    seeds, column = seeds_of(arms), column_of(metric, scoring)
    if not seeds or any(column not in arm[seed].scores for arm in arms for seed in seeds):
        return None
    first = [arms[0][seed] for seed in seeds]
    cells = [
        each for trial in first if scoring == Scoring.CROSS and (each := trial.scores[column].cells or trial.cells)
    ]
    matrices = [np.stack([arm[seed].scores[column].units for seed in seeds]) for arm in arms]
    least_error = float(np.mean([arms[-1][seed].scores[column].least_error for seed in seeds]))
    return Paired(matrices, cells, neighbours, heavy_tailed, least_error)


def too_few_for_a_tail(units: int, scoring: Scoring) -> str:
    """Why a heavy-tailed metric gets no verdict, if it gets none."""
    if scoring == Scoring.CROSS or units >= FEWEST_HEAVY_UNITS:
        return ""
    return f"one unit can outweigh the rest on this metric, so it needs {FEWEST_HEAVY_UNITS:,} test units, not {units}"
