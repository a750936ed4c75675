"""What a fleet's runs are scored on: its test set, and across folds every unit that a fit did not train on."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray

from rulloss.data.dataset import Conventions
from rulloss.data.fleet_folds import CAP_IN_CYCLES, Fleet, simple_baselines
from rulloss.data.sequences import Answers, Cells
from rulloss.data.splitters import Deals, Items

NEAR_FAILURE = 1.2
"""In caps. Long before a failure every model predicts the cap, which would only dilute their differences."""
REMEMBERED_STEPS = 2**20


@dataclass(frozen=True)
class FleetAnswers:
    fleet: Fleet
    """Without its sensors."""
    items: Items
    steps: ndarray
    """Each step's row number within its unit."""
    deals: Deals
    cap: float
    conventions: Conventions
    _latest: dict[int, Answers] = field(default_factory=dict)

    def tested(self, seed: int) -> list[ndarray]:
        return [self.fleet.rows_of(split.test) for split in self.deals.of(seed)]

    def _baselines(self, parts: list[tuple[ndarray, ndarray]]) -> dict[str, ndarray]:
        """For the second units of each pair, as learnt from the first."""
        by_fit = [simple_baselines(self.fleet.take(train), self.cap)(self.fleet.take(test)) for train, test in parts]
        return {name: np.concatenate([each[name] for each in by_fit]) for name in by_fit[0]}

    def _answers(self, units: ndarray, lengths: ndarray, rows: ndarray, weight: ndarray) -> Answers:
        return Answers(
            scopes=("fleet", *self.conventions.scopes),
            scale=self.cap / CAP_IN_CYCLES,
            cap=self.cap,
            names=self.items.names[units],
            unit=np.repeat(np.arange(len(units)), lengths),
            step=self.steps[rows],
            truth=np.minimum(self.fleet.rul[rows], self.cap),
            weight=weight,
            uncapped=self.fleet.rul[rows],
            rows=rows,
        )

    def test(self) -> Answers:
        """The dataset's own test units, or without any, all that are tested."""
        splits = self.deals.splits
        units = np.concatenate([split.test for split in splits])
        parts = [(split.train, split.test) for split in splits]
        if len(own := np.intersect1d(units, self.items.of("test"))):
            units, parts = own, [(np.unique(np.concatenate([split.train for split in splits])), own)]
        lengths, rows = self.fleet.lengths[units], self.fleet.rows_of(units)
        weight = np.repeat(1 / lengths, lengths)
        if len(own) and self.conventions.last_step_only:
            weight = np.isin(rows, self.fleet.last) * 1.0
        return replace(self._answers(units, lengths, rows, weight), baselines=self._baselines(parts))

    def cv(self, seed: int) -> Answers:
        if (answers := self._latest.get(seed)) is None:
            if len(self._latest) > max(1, REMEMBERED_STEPS // len(self.steps) // 2):
                self._latest.clear()
            self._latest[seed] = answers = self._cv(seed)
        return answers

    def _cv(self, seed: int) -> Answers:
        splits, fleet = self.deals.of(seed), self.fleet
        near = fleet.rul <= NEAR_FAILURE * self.cap
        if not near[fleet.rows_of(np.concatenate([split.test for split in splits]))].any():
            # Every record ends long before its unit's failure.
            near = np.isfinite(fleet.rul)
        steps = np.add.reduceat(near, fleet.last + 1 - fleet.lengths)
        parts = [(split.train, split.test[steps[split.test] > 0]) for split in splits]
        units = np.concatenate([test for _, test in parts])
        kept = near[rows := fleet.rows_of(units)]
        # A unit that is seen for a few steps weighs less, and one that is recorded more densely weighs no more.
        usual = np.quantile(steps[np.unique(units)], 0.75)
        weight = np.repeat(1 / np.maximum(steps[units], usual), steps[units])
        fit = np.repeat(np.arange(len(parts)), [len(test) for _, test in parts])
        return replace(
            self._answers(units, steps[units], rows[kept], weight),
            baselines={name: values[kept] for name, values in self._baselines(parts).items()},
            cells=Cells(np.unique(units, return_inverse=True)[1], fit, self.items.part[units]),
        )
