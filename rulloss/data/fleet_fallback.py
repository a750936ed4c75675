"""How far a small fleet's model relies on its sensors. Each fit decides that by its own training units.

With a dozen units, a network can tell each by its readings and learn its life by heart. It then loses to age alone.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy import ndarray

from rulloss.data.fleet_folds import RELIANCES, FleetFolds
from rulloss.data.sequences import Fold, Pilot, Problem, starts_of
from rulloss.data.splitters import Split, dealt
from rulloss.fingerprint import digest
from rulloss.parameters import Settings

MOST_LIVES = 100
"""In a fit's training units. With more, it reads each unit's history without asking."""
PLAIN_HELP = 0.7
"""So it does if ridge regression on that has under this share of the error of age alone."""
SAFEST_FIRST = ("damped", "none", "near_age", "history", "level")
INNER_FOLDS, RIDGE = 4, 0.1
_NONE = np.empty(0, np.int64)


def _inner_splits(train: ndarray, others: list[ndarray], failed: ndarray) -> list[Split]:
    """Other fits' test units serve where they can: leaving out folds 1 and 2 is then a trial for both of those."""
    parts = [own for other in others if len(own := np.intersect1d(other, train))]
    if len(parts) != INNER_FOLDS or not np.array_equal(np.sort(np.concatenate(parts)), train):
        parts = [train[dealt(failed[train]) % INNER_FOLDS == index] for index in range(INNER_FOLDS)]
    splits = [Split(np.setdiff1d(train, part), _NONE, part) for part in parts if failed[part].any()]
    return [split for split in splits if failed[split.train].sum() > 1]


def _errors(folds: FleetFolds, units: ndarray, prediction: ndarray) -> ndarray:
    """For each unit, the sum over the lives that ended of their mean squared error."""
    part, cap = folds.fleet.take(units), folds.options.cap
    squares = np.square(np.nan_to_num(prediction, nan=cap).clip(0, cap) - np.minimum(part.rul, cap))
    by_step = np.nan_to_num(squares) / np.repeat(part.lengths, part.lengths)
    return np.add.reduceat(by_step, starts_of(part.unit_lengths))[part.has_failed]


def _best(errors: dict[str, ndarray]) -> str:
    """The best of a few trials on a dozen units is mostly luck, so the safest within a standard error of it wins."""
    lowest = min(errors.values(), key=np.mean)
    excess = {name: errors[name] - lowest for name in SAFEST_FIRST}
    return next(name for name, own in excess.items() if own.mean() <= own.std() / max(len(own) - 1, 1) ** 0.5)


def _ridge(fold: Fold) -> ndarray:
    known = np.isfinite(fold.train.target)
    inputs, target = fold.train.inputs[known].astype(np.float64), fold.train.target[known]
    centred = inputs - inputs.mean(0)
    gram = centred.T @ centred + RIDGE * len(target) * np.eye(inputs.shape[1])
    return target.mean() + (fold.test.inputs - inputs.mean(0)) @ np.linalg.solve(gram, centred.T @ target)


def _plainly_help(folds: FleetFolds, splits: list[Split]) -> bool:
    ridge = sum(_errors(folds, split.test, _ridge(folds.of(split, "history"))).sum() for split in splits)
    age = sum(_errors(folds, split.test, folds.age_alone(split)).sum() for split in splits)
    return ridge <= PLAIN_HELP**2 * age


def _chosen(folds: FleetFolds, recipe: Settings, deal: int, pilot: Pilot) -> list[Fold]:
    outer, failed = folds.deals.of(deal), folds.fleet.has_failed
    inner = [_inner_splits(split.train, [each.test for each in outer], failed) for split in outer]
    inner = [[] if _plainly_help(folds, splits) else splits for splits in inner]
    # One trial for each set of training units, which predicts all that any fit wants of it.
    wanted: dict[tuple[int, ...], ndarray] = {}
    for split in (split for splits in inner for split in splits):
        wanted[tuple(split.train)] = np.union1d(wanted.get(tuple(split.train), _NONE), split.test)
    trials = [(name, train) for name in RELIANCES for train in wanted]
    made = [folds.of(Split(np.array(train), _NONE, wanted[train]), name) for name, train in trials]
    seeds = [int(digest(np.array(train))[:7], 16) for _, train in trials]
    predictions = dict(zip(trials, pilot(made, seeds, recipe), strict=True))

    def errors(name: str, split: Split) -> ndarray:
        own = np.isin(folds.fleet.rows_of(wanted[tuple(split.train)]), folds.fleet.rows_of(split.test))
        return _errors(folds, split.test, predictions[name, tuple(split.train)][own])

    def choice(splits: list[Split]) -> str:
        return _best({name: np.concatenate([errors(name, each) for each in splits]) for name in RELIANCES})

    return [folds.of(split, choice(own) if own else "history") for split, own in zip(outer, inner, strict=True)]


def with_fallback(problem: Problem, folds: FleetFolds, recipe: Settings) -> Problem:
    """`recipe` is that of the trials."""
    lives = max(folds.fleet.lives[split.train].sum() for split in folds.deals.splits)
    if lives > MOST_LIVES or not problem.fits_at_once:
        return problem
    return replace(problem, key=digest(problem.key, recipe), choose=partial(_chosen, folds, recipe))
