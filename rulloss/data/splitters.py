"""Which units or steps train, validate and test. A splitter yields indices, and knows nothing else."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import ndarray

from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import UserError, unknown

FOLDS, FIRST_ORIGIN = 5, 0.3
SPLITTERS: dict[str, Definition] = register_of("splitter")
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Items:
    """What is split: a fleet's units, or a series' steps in order of time."""

    names: ndarray
    """A unit's id, or a step's time."""
    part: ndarray
    """Where the dataset itself puts each: train, validation or test."""
    labelled: ndarray
    """Whether the unit's failure, or the step's value, is known."""
    folds: int = FOLDS
    """The setting."""

    def of(self, part: str) -> ndarray:
        return np.flatnonzero(self.part == part)


class Split(NamedTuple):
    """The items of one fit."""

    train: ndarray
    validation: ndarray
    test: ndarray


@dataclass(frozen=True)
class Deals:
    """The splits of every seed."""

    splits: list[Split]
    """Those of seed 0."""
    alike: tuple[ndarray, ...] = ()
    """Sets of items. Each other seed shuffles every set among the places that it has in those splits."""

    def of(self, seed: int) -> list[Split]:
        if not (seed and self.alike):
            return self.splits
        random = np.random.default_rng([seed, 3])
        stand_in = np.arange(1 + max(part.max(initial=0) for part in chain(self.alike, *self.splits)))
        for items in self.alike:
            stand_in[items] = random.permutation(items)
        return [Split(*(np.sort(stand_in[part]) for part in split)) for split in self.splits]


SplitterFunction = TypeVar("SplitterFunction", bound=Callable[[Items], Iterable[Any]])


def splitter(function: SplitterFunction) -> SplitterFunction:
    """Register `function(items)`, which yields the training, validation and test indices of each fit of a run."""
    enter(SPLITTERS, Definition(**facts_of(function)))
    return function


def dealt(labelled: ndarray) -> ndarray:
    """A fixed shuffled rank for each unit, failed ones first, so that any even deal gives each part its failures."""
    return np.argsort(np.lexsort((np.random.default_rng(0).permutation(len(labelled)), ~labelled)))


@splitter
def given(items: Items) -> Iterator[Split]:
    """The dataset's own test units, or a series' three periods."""
    yield Split(items.of("train"), items.of("validation"), items.of("test"))


@splitter
def unit_folds(items: Items) -> Iterator[Split]:
    """Folds of a fleet's training units, dealt afresh for each seed. Each fit is also scored on any test units."""
    units = items.of("train")
    fold = dealt(items.labelled[units]) % items.folds
    for index in range(items.folds):
        yield Split(units[fold != index], _NONE, np.append(units[fold == index], items.of("test")))


@splitter
def rolling_origins(items: Items) -> Iterator[Split]:
    """Fits that each train on a series' past, and together score its last 70%. The last has its own three periods."""
    [last] = given(items)
    steps, past = np.arange(len(items.part)), len(last.train) + len(last.validation)
    for start, end in pairwise(np.linspace(min(past, FIRST_ORIGIN * len(steps)), past, items.folds).astype(int)):
        trained = start * len(last.train) // past
        yield Split(steps[:trained], steps[trained:start], steps[start:end])
    yield last


def with_holdout(split: Split, items: Items, share: float) -> Split:
    """With that share of its training units for validation, unless it has some already."""
    if len(split.validation) or not share:
        return split
    evenly_spread = np.diff(np.ceil(np.arange(len(split.train) + 1) * share - 1e-9)) > 0
    held = evenly_spread[dealt(items.labelled[split.train])]
    return Split(split.train[~held], split.train[held], split.test)


def find_splitter(name: str) -> Definition:
    if name not in SPLITTERS:
        raise unknown("splitter", name, SPLITTERS)
    return SPLITTERS[name]


def _indices(given: Any, items: Items) -> ndarray:
    """A mask does as well."""
    indices = np.sort(np.arange(len(items.part))[np.asarray(given)]) if len(given) else _NONE
    if (np.diff(indices) == 0).any():
        raise ValueError("an index is repeated, as in a mask of 0 and 1 that should be of False and True")
    return indices


def splits_of(name: str, items: Items, dataset: str) -> list[Split]:
    """Refuses those that would let the answers leak into a model."""
    culprit, function = f"On {dataset}, the splitter {name}", find_splitter(name).function
    try:
        splits = [Split(*(_indices(each, items) for each in parts)) for parts in function(items)]
    except Exception as error:
        raise UserError(
            f"{culprit} failed: {type(error).__name__}: {error}. It must yield training, validation and test indices."
        ) from None
    if not splits or not all(items.labelled[each].any() for split in splits for each in (split.train, split.test)):
        raise UserError(f"{culprit} leaves a fit with nothing to train on, or nothing to be scored on.")
    for split in splits:
        if np.bincount(np.concatenate(split)).max() > 1:
            raise UserError(f"{culprit} puts one unit or step in two parts of a fit.")
        if (items.part[np.concatenate(split[:2])] == "test").any():
            raise UserError(f"{culprit} trains or validates on the dataset's test set, which must decide nothing.")
    tested = np.bincount(np.concatenate([split.test for split in splits]), minlength=len(items.part))
    if (tested[items.part != "test"] > 1).any():
        raise UserError(f"{culprit} tests one unit or step in two fits. Only the dataset's own test set may be.")
    return splits
