"""What a fleet's runs are scored on: its test set, and across folds every unit that a fit did not train on."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray

from rulloss.data.dataset import Conventions
from rulloss.data.fleet_folds import Fleet, simple_baselines
from rulloss.data.sequences import LIVES, Answers, Cells, Lives, starts_of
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
    scale: float
    conventions: Conventions
    late_entry: bool = False
    """Records may start long after their unit entered service."""
    _latest: dict[int, Answers] = field(default_factory=dict)

    @property
    def has_whole_lives(self) -> bool:
        return sum(bool((self.items.part[split.test] == "train").any()) for split in self.deals.splits) > 1

    def tested(self, seed: int) -> list[ndarray]:
        return [self.fleet.rows_of(split.test) for split in self.deals.of(seed)]

    def _baselines(self, parts: list[tuple[ndarray, ndarray]]) -> dict[str, ndarray]:
        """For the second units of each pair, as learnt from the first."""
        by_fit = [simple_baselines(self.fleet.take(train), self.cap)(self.fleet.take(test)) for train, test in parts]
        return {name: np.concatenate([each[name] for each in by_fit]) for name in by_fit[0]}

    def _answers(self, units: ndarray, lengths: ndarray, rows: ndarray, weight: ndarray) -> Answers:
        return Answers(
            scopes=("fleet", *self.conventions.scopes, *([LIVES] if self.has_whole_lives else [])),
            scale=self.scale,
            cap=self.cap,
            names=self.items.names[units],
            unit=np.repeat(np.arange(len(units)), lengths),
            step=self.steps[rows],
            truth=np.minimum(self.fleet.rul[rows], self.cap),
            weight=weight,
            uncapped=self.fleet.rul[rows],
            rows=rows,
            floor=0.0,
            life=np.searchsorted(self.fleet.last, rows) if self.fleet.lives.max() > 1 else None,
        )

    def _by_life(self, chosen: ndarray) -> ndarray:
        """How many of its steps are chosen."""
        return np.add.reduceat(chosen, self.fleet.first)

    def _chosen(self, parts: list[tuple[ndarray, ndarray]], chosen: ndarray, weight: ndarray) -> tuple[Answers, Cells]:
        """The chosen steps of the second units of each pair. `weight` is that of a step in each life."""
        fleet = self.fleet
        steps = np.add.reduceat(self._by_life(chosen), starts_of(fleet.lives))
        parts = [(train, test[steps[test] > 0]) for train, test in parts]
        units = np.concatenate([test for _, test in parts])
        kept = chosen[rows := fleet.rows_of(units)]
        answers = self._answers(units, steps[units], rows[kept], np.repeat(weight, fleet.lengths)[rows[kept]])
        baselines = {name: values[kept] for name, values in self._baselines(parts).items()}
        return replace(answers, baselines=baselines), self._cells([test for _, test in parts])

    def _cells(self, by_fit: list[ndarray]) -> Cells:
        units, fit = np.concatenate(by_fit), np.repeat(np.arange(len(by_fit)), list(map(len, by_fit)))
        return Cells(np.unique(units, return_inverse=True)[1], fit, self.items.part[units])

    def test(self) -> Answers:
        """The dataset's own test units, or without any, all that are tested. Each life that ended weighs the same."""
        splits, fleet = self.deals.splits, self.fleet
        parts = [(split.train, split.test) for split in splits]
        if len(own := np.intersect1d(np.concatenate([split.test for split in splits]), self.items.of("test"))):
            parts = [(np.unique(np.concatenate([split.train for split in splits])), own)]
        answers, _ = self._chosen(parts, np.isfinite(fleet.rul), 1 / fleet.lengths)
        if len(own) and self.conventions.last_step_only:
            return replace(answers, weight=np.isin(answers.rows, fleet.last) * 1.0)
        return answers

    def lives(self, seed: int) -> Lives:
        fleet, by_fit = self.fleet, [each.test[self.items.part[each.test] == "train"] for each in self.deals.of(seed)]
        units = np.concatenate(by_fit)
        rows, lives = fleet.rows_of(units), fleet.lives_of(units)
        entry = fleet.age[fleet.first[lives]] * self.late_entry
        cell, lengths = np.repeat(np.arange(len(units)), fleet.lives[units]), fleet.lengths[lives]
        return Lives(rows, fleet.age[rows], fleet.rul[rows], lengths, entry, cell, self._cells(by_fit), self.cap)

    def cv(self, seed: int) -> Answers:
        if (answers := self._latest.get(seed)) is None:
            if len(self._latest) > max(1, REMEMBERED_STEPS // len(self.steps) // 2):
                self._latest.clear()
            self._latest[seed] = answers = self._cv(seed)
        return answers

    def _cv(self, seed: int) -> Answers:
        splits, fleet = self.deals.of(seed), self.fleet
        near, tested = fleet.rul <= NEAR_FAILURE * self.cap, np.unique(np.concatenate([each.test for each in splits]))
        if not near[fleet.rows_of(tested)].any():
            # Every record ends long before its unit's failure.
            near = np.isfinite(fleet.rul)
        steps = self._by_life(near)
        # A life that is seen for a few steps weighs less, and one that is recorded more densely weighs no more.
        usual = np.quantile((scored := steps[fleet.lives_of(tested)])[scored > 0], 0.75)
        answers, cells = self._chosen([(each.train, each.test) for each in splits], near, 1 / np.maximum(steps, usual))
        return replace(answers, cells=cells)
