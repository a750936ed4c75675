"""What fleets and series both become: units of steps, so that one trainer and one comparison test serve both."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from rulloss.parameters import Settings

UNITS_PER_BATCH, USUAL_EPOCHS = 8, 40
HELD_BYTES = 2**28
"""The most that a worker spends on holding all the folds of a run."""
KNOTS_COLUMN, CHANGES = "knots", "changes"
"""Beside a table's predictions, a distribution's quantiles and a series' recent changes, for their interval."""
AUTO = "auto"
LIVES = "lives"
"""The scope of the metrics that need a fleet's whole lives."""
Pilot = Callable[[list["Fold"], list[int], Settings], list[ndarray]]
"""From folds, a seed for each and a recipe to what the default model under mse predicts for their test steps."""


class Apply(Protocol):
    def __call__(
        self, fold: int, inputs: ndarray, lengths: ndarray, every_step: bool, anchor: ndarray | None = None, /
    ) -> ndarray:
        """One fit of a trained run: at each step, or else at each unit's last, its prediction and any knots."""


def starts_of(lengths: ndarray) -> ndarray:
    return np.cumsum(lengths) - lengths


def positions_in(lengths: ndarray) -> ndarray:
    """Each step's place in its unit, from 0."""
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)


@dataclass(frozen=True)
class Sequences:
    """Units laid end to end."""

    inputs: ndarray
    """[steps, inputs]"""
    target: ndarray
    """NaN where a step has no label, and throughout in test data: the trainer never holds the answers."""
    lengths: ndarray
    baselines: dict[str, ndarray] = field(default_factory=dict)
    """What the simple baselines predict at each step."""
    at_least: ndarray | None = None
    """For units that have not failed, the time to their last record."""
    steady: tuple[int, int] = (0, 0)
    """From and to which input they hardly change within a unit, so that a model could know each unit by them."""
    anchor: ndarray | None = None
    """What the model's output is added to, in the target's unit."""

    @cached_property
    def starts(self) -> ndarray:
        return starts_of(self.lengths)

    @cached_property
    def position(self) -> ndarray:
        return positions_in(self.lengths)

    @cached_property
    def labelled_units(self) -> ndarray:
        return np.flatnonzero(np.add.reduceat(np.isfinite(self.target), self.starts))


@dataclass(frozen=True)
class Fold:
    train: Sequences
    validation: Sequences | None
    test: Sequences
    preparation: dict[str, Any]
    """All that was learnt from the training data to make the inputs. It is stored as JSON beside the weights."""
    scale: float
    """As a problem's, but from its own training data."""
    decay: float = 1.0
    """What the recipe's weight decay is multiplied by."""
    cap: float | None = None


@dataclass(frozen=True)
class Problem:
    """A dataset as the workers see it."""

    key: str
    """A hash of the rows used and of the settings of their preparation."""
    scale: float
    """The size of one C-MAPSS cycle in this target's unit."""
    cap: float | None
    folds: int
    make: Callable[[int, int], Fold]
    """From its number and the deal. Folds are made when needed, since five of a large fleet would not fit in memory."""
    fold_bytes: int
    dealt_by_seed: bool = False
    stride: int = 1
    """The one that its inputs were averaged for."""
    choose: Callable[[int, Pilot], list[Fold]] | None = None
    """If pilot fits decide how the folds are made, what makes all those of a deal. `make` then gives their shape."""

    def deal(self, seed: int) -> int:
        """Seeds with the same deal have the same folds."""
        return seed if self.dealt_by_seed else 0

    def fold(self, index: int, seed: int = 0) -> Fold:
        return self.make(index, self.deal(seed))

    def folds_of(self, deal: int, pilot: Pilot) -> list[Fold]:
        return self.choose(deal, pilot) if self.choose else [self.make(index, deal) for index in range(self.folds)]

    @property
    def fits_at_once(self) -> bool:
        return self.folds * self.fold_bytes <= HELD_BYTES

    def bounded(self, prediction: ndarray) -> ndarray:
        return prediction if self.cap is None else prediction.clip(0, self.cap)


@dataclass(frozen=True)
class Cells:
    """Across folds, what is scored is a cell: one unit as one fit predicts it. Each array goes by cell."""

    unit: ndarray
    """The unit's number, which is the same for every seed."""
    fit: ndarray
    split: ndarray
    """Where the dataset has the unit."""

    @cached_property
    def share(self) -> ndarray:
        """A unit counts once, however many fits score it."""
        return 1 / np.bincount(self.unit)[self.unit]


@dataclass(frozen=True, eq=False)
class Answers:
    """The truth at each step that is scored. It never leaves the process that scores."""

    scopes: tuple[str, ...]
    """Those of the metrics that apply to it."""
    scale: float
    cap: float | None
    names: ndarray
    """The units' names."""
    unit: ndarray
    """Each step's index into `names`, in order."""
    step: ndarray
    truth: ndarray
    """Capped, and NaN where unknown."""
    weight: ndarray
    """Each step's weight in the main metrics: 0 where it is not scored."""
    baselines: dict[str, ndarray] = field(default_factory=dict)
    uncapped: ndarray | None = None
    timestamp: ndarray | None = None
    neighbours: bool = False
    """The units are consecutive blocks of one series, so that their errors depend on each other."""
    rows: ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Each step's place among all of the dataset's."""
    cells: Cells | None = None
    """Across folds, the units of `names` and `unit` are these."""
    naive_error: ndarray | None = None
    """For a series, the mean error of the seasonal naive forecast before each step's origin."""
    series: Any = None
    """If there are many, a column with each step's series."""
    life: ndarray | None = None
    """If units are repaired, a number for each step that changes with its life."""
    changes: ndarray | None = None
    """For a series, as `recent_changes` gives them."""
    lead: int = 0
    floor: float | None = None

    @cached_property
    def starts(self) -> ndarray:
        """Each unit's first step."""
        return np.flatnonzero(np.diff(self.unit, prepend=-1))

    @cached_property
    def life_starts(self) -> ndarray:
        return self.starts if self.life is None else np.union1d(self.starts, np.flatnonzero(np.diff(self.life)) + 1)

    @cached_property
    def tenths(self) -> ndarray:
        """Where the lowest tenth of the truth ends, and the highest starts."""
        return np.nanquantile(self.truth, [0.1, 0.9])

    @property
    def share(self) -> ndarray:
        return self.cells.share if self.cells else np.ones(len(self.names))


@dataclass(frozen=True, eq=False)
class Lives:
    """Every step of a fleet's training units, each with the fit that did not train on it. Unfinished lives too."""

    rows: ndarray
    """As in `Answers`."""
    age: ndarray
    rul: ndarray
    """Uncapped, and NaN in a life that has not ended."""
    lengths: ndarray
    entry: ndarray
    """The age from which each life counts as in service."""
    cell: ndarray
    """Each life's index into `cells`."""
    cells: Cells
    cap: float

    @cached_property
    def ended(self) -> ndarray:
        return np.isfinite(self.rul[np.cumsum(self.lengths) - 1])

    @cached_property
    def end(self) -> ndarray:
        """Each life's age at its failure, or else at its last step."""
        last = np.cumsum(self.lengths) - 1
        return self.age[last] + np.nan_to_num(self.rul[last])

    def lowest_so_far(self, prediction: ndarray) -> ndarray:
        """It is all that a rule with a threshold needs, and takes little room."""
        steps_down = np.repeat(np.arange(len(self.lengths)), self.lengths) * 2 * self.cap
        return (np.minimum.accumulate(prediction - steps_down) + steps_down).astype(np.float32)


@dataclass(frozen=True)
class Preparing:
    """The settings that decide a problem. An empty one leaves the choice to the dataset."""

    features: str = "history"
    holdout: float = 0.0
    lead: int = 0
    splitter: str = ""
    folds: int = 1
    """As far as the data allows."""
    stride: int = 0
    sensors: str = "history"
    cap: float = 0.0


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    answers: Answers
    """Of the test set."""
    tested: Callable[[int], list[ndarray]]
    """For a seed, the places of the steps that each fit predicts."""
    cv: Callable[[int], Answers] | None
    """For a seed, all that its fits are scored on, fit after fit. None if a run has one fit."""
    rows: int
    """Rows of a fleet, or steps of a series."""
    n_inputs: int
    """Of the first fold."""
    target_unit: str
    training_targets: ndarray
    defaults: Settings
    """The recipe at this size and kind of data."""
    causal_defaults: Settings
    """What the default model gets beyond that."""
    resolved: Settings
    """The settings that the dataset chose."""
    series: ndarray | None = None
    """A series' target over the whole period, for describing it."""
    constant_validation_rmse: float | None = None
    restore: Callable[[int, ndarray], ndarray] = lambda _, prediction: prediction
    """From a fit's number and its output to its prediction."""
    lives: Callable[[int], Lives] | None = None
    """For a seed, if the training units are a fleet's and are held out in turn."""

    @cached_property
    def fits_averaged(self) -> int:
        return int(np.bincount(np.concatenate(self.tested(0)))[self.answers.rows].max())

    def over_lives(self, seed: int, by_fit: list[ndarray]) -> ndarray:
        """For the steps of `lives`, the lowest prediction so far."""
        if self.lives is None:
            return np.empty(0, np.float32)
        lives, places = self.lives(seed), np.concatenate(self.tested(seed))
        by_place = np.empty(places.max() + 1)
        by_place[places] = np.concatenate(by_fit)
        return lives.lowest_so_far(self.problem.bounded(by_place[lives.rows]))

    def knots(self, seed: int, by_fit: list[ndarray]) -> list[ndarray]:
        """As `predictions`. They may lie beyond a cap."""
        columns = (
            self._arranged(seed, [self.restore(*pair) for pair in enumerate(own)])
            for own in zip(*(each.T for each in by_fit), strict=True)
        )
        return list(map(np.column_stack, zip(*columns, strict=True)))

    def predictions(self, seed: int, by_fit: list[ndarray]) -> tuple[ndarray, ndarray]:
        """For the steps of `answers`, as the mean of the fits that predict each, and for those of `cv`."""
        return self._arranged(seed, [self.problem.bounded(self.restore(*pair)) for pair in enumerate(by_fit)])

    def _arranged(self, seed: int, by_fit: list[ndarray]) -> tuple[ndarray, ndarray]:
        places, wanted = np.concatenate(self.tested(seed)), self.answers.rows
        mean = np.bincount(places, np.concatenate(by_fit))[wanted] / np.bincount(places)[wanted]
        if self.cv is None:
            return mean, np.empty(0)
        scored = self.cv(seed).rows
        counted = np.flatnonzero((np.bincount(scored, minlength=places.max() + 1) > 0)[places])
        # Where several fits predict one step, both lists have those in the order of the fits.
        across = np.empty(len(scored))
        across[np.argsort(scored, kind="stable")] = np.concatenate(by_fit)[
            counted[np.argsort(places[counted], kind="stable")]
        ]
        return mean, across
