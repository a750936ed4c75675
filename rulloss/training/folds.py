"""A run's folds, in the groups that train together. A worker keeps the latest, since every loss needs the same."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rulloss.data.sequences import UNITS_PER_BATCH, Fold, Problem
from rulloss.training.pilots import is_censored, pilot_labels, pilot_predictions

REMEMBERED_LABELS = 15
Folds = dict[int, Fold]
"""By their number in the run."""

_latest: dict[tuple[str, int, str], list[Folds]] = {}
_labels: dict[tuple[str, int, str, int], list[np.ndarray]] = {}


def _alike(folds: Folds) -> list[Folds]:
    """Folds differ in their inputs where a column is constant in one, and a splitter may give them any size."""
    groups: list[Folds] = []

    def suits(fold: Fold, largest: Fold) -> bool:
        enough = len(fold.train.labelled_units) * UNITS_PER_BATCH >= 2 * len(largest.train.labelled_units)
        same = fold.train.inputs.shape[1] == largest.train.inputs.shape[1]
        return enough and same and (fold.validation is None) == (largest.validation is None)

    for index, fold in sorted(folds.items(), key=lambda pair: -len(pair[1].train.labelled_units)):
        if group := next((each for each in groups if suits(fold, next(iter(each.values())))), None):
            group[index] = fold
        else:
            groups.append({index: fold})
    return [dict(sorted(group.items())) for group in groups]


def _labelled(problem: Problem, deal: int, group: Folds, device: str, between_epochs: Callable[[], None]) -> Folds:
    if not any(map(is_censored, group.values())):
        return group
    key = (problem.key, deal, device, min(group))
    if key not in _labels:
        _labels[key] = pilot_labels(problem, list(group.values()), device, between_epochs)
        # A worker of a standing cluster meets new data every night.
        for old in list(_labels)[:-REMEMBERED_LABELS]:
            del _labels[old]
    return {
        index: replace(fold, train=replace(fold.train, target=target))
        for (index, fold), target in zip(group.items(), _labels[key], strict=True)
    }


def groups_of(problem: Problem, deal: int, device: str, between_epochs: Callable[[], None]) -> Iterator[Folds]:
    """Folds that are too large to be held together come one by one, and each is emptied when the next is asked for."""
    key = (problem.key, deal, device)
    if key not in _latest:
        _latest.clear()
        if not problem.fits_at_once:
            for index in range(problem.folds):
                group = _labelled(problem, deal, {index: problem.fold(index, deal)}, device, between_epochs)
                yield group
                group.clear()
            return
        groups = _alike(dict(enumerate(problem.folds_of(deal, partial(pilot_predictions, device, between_epochs)))))
        _latest[key] = [_labelled(problem, deal, group, device, between_epochs) for group in groups]
    yield from _latest[key]
