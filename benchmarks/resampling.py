"""False alarms on a heavy-tailed metric, by drawing units and seeds from real errors.

The errors drawn from stand for the whole truth, so an interval that misses their mean difference is a false alarm.
"""

from dataclasses import replace

import numpy as np

from rulloss.data.sequences import Cells, positions_in, starts_of
from rulloss.evaluation.pairing import Paired


def _misses(truth: float, drawn: Paired) -> bool:
    found = drawn.difference()
    return not found.low <= truth <= found.high


def of_test_sets(both: Paired, units: int, seeds: int, draws: int, random: np.random.Generator) -> float:
    """With that many test units."""
    truth, alarms = np.subtract(*both.matrices).mean(), []
    for _ in range(draws):
        drawn = np.ix_(
            *(random.integers(n, size=k) for n, k in zip(both.matrices[0].shape, (seeds, units), strict=True))
        )
        alarms.append(_misses(truth, replace(both, matrices=[each[drawn] for each in both.matrices])))
    return float(np.mean(alarms))


def _cells_of(cells: Cells, units: np.ndarray) -> tuple[np.ndarray, Cells]:
    """The columns of these units, some of which come twice, and what each is of."""
    counts = np.bincount(cells.unit)[units]
    first = np.repeat(starts_of(np.bincount(cells.unit))[units], counts)
    columns = np.argsort(cells.unit, kind="stable")[first + positions_in(counts)]
    return columns, Cells(np.repeat(np.arange(len(units)), counts), cells.fit[columns], cells.split[columns])


def across_folds(both: Paired, seeds: int, draws: int, random: np.random.Generator) -> float:
    """With as many training and test units as there are."""
    truth, first, alarms = np.subtract(*both.matrices).mean(), both.cells[0], []
    kinds = [np.unique(first.unit[first.split == split]) for split in np.unique(first.split)]
    for _ in range(draws):
        units = np.concatenate([random.choice(kind, len(kind)) for kind in kinds])
        rows = random.integers(len(both.cells), size=seeds)
        columns, cells = zip(*(_cells_of(both.cells[row], units) for row in rows), strict=True)
        matrices = [each[rows[:, None], np.array(columns)] for each in both.matrices]
        alarms.append(_misses(truth, replace(both, matrices=matrices, cells=list(cells))))
    return float(np.mean(alarms))
