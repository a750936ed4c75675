"""What fleets and series both become: units of steps, so that one trainer and one comparison test serve both."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from rulloss.parameters import Settings

UNITS_PER_BATCH, USUAL_EPOCHS = 8, 40
Apply = Callable[[int, ndarray, ndarray], ndarray]
"""A trained run: from a fold's number, inputs and the units' lengths to a prediction at each step."""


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

    @cached_property
    def starts(self) -> ndarray:
        return starts_of(self.lengths)

    @cached_property
    def position(self) -> ndarray:
        return positions_in(self.lengths)

    def rows_of(self, units: ndarray) -> ndarray:
        return np.repeat(self.starts[units], self.lengths[units]) + positions_in(self.lengths[units])


@dataclass(frozen=True)
class Fold:
    train: Sequences
    validation: Sequences | None
    test: Sequences
    preparation: dict[str, Any]
    """All that was learnt from the training data to make the inputs. It is stored as JSON beside the weights."""


@dataclass(frozen=True)
class Problem:
    """A dataset as the workers see it."""

    key: str
    """A hash of the rows used and of the settings of their preparation."""
    scale: float
    """The size of one C-MAPSS cycle in this target's unit."""
    cap: float | None
    folds: int
    fold: Callable[[int], Fold]
    """Folds are made when needed, since five copies of a large fleet would not fit in memory."""

    def bounded(self, prediction: ndarray) -> ndarray:
        return prediction if self.cap is None else prediction.clip(0, self.cap)


@dataclass(frozen=True)
class Answers:
    """The truth at each test step, fold after fold. It never leaves the process that scores."""

    scopes: tuple[str, ...]
    """Those of the metrics that apply to it."""
    scale: float
    cap: float | None
    names: ndarray
    """The units' names."""
    unit: ndarray
    """Each step's index into `names`."""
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


@dataclass(frozen=True)
class Preparing:
    """The settings that decide a problem. An empty one leaves the choice to the dataset."""

    features: str = "history"
    holdout: float = 0.0
    lead: int = 0
    splitter: str = ""


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    answers: Answers
    rows: int
    """Rows of a fleet, or steps of a series."""
    n_inputs: int
    """Of the first fold."""
    target_unit: str
    training_targets: ndarray
    defaults: Settings
    """The default model's recipe at this size and kind of data."""
    resolved: Settings
    """The settings that the dataset chose."""
    series: ndarray | None = None
    """A series' target over the whole period, for describing it."""
    constant_validation_rmse: float | None = None
