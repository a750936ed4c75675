"""Labels for units that have not failed yet. Masking their last steps instead would predict too early."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rulloss.data.sequences import Fold, Problem
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.training.loop import fit
from rulloss.training.recipe import Recipe, RunSpec

ROUNDS, PILOT_STEPS, REMEMBERED_FOLDS = 3, 500, 15

_labels: dict[tuple[str, int, str], np.ndarray] = {}


def labelled_fold(problem: Problem, index: int, device: str, between_epochs: Callable[[], None]) -> Fold:
    """The pilot has its own loss, seed and recipe, so every run shares these labels."""
    fold = problem.fold(index)
    train, at_least = fold.train, fold.train.at_least
    if at_least is None or np.isnan(at_least).all():
        return fold
    key = (problem.key, index, device)
    if key not in _labels:
        epochs = -(-PILOT_STEPS * Recipe.batch_size // len(train.lengths))
        pilot = RunSpec(find_model("causal"), {}, Recipe(epochs=epochs), find_loss("mse"), seed=0)
        last_row = np.repeat(train.starts + train.lengths - 1, train.lengths)
        target = train.target
        for _ in range(ROUNDS):
            known = replace(train, target=target)
            [fitted] = fit([pilot], Fold(known, None, known, {}), problem.scale, device, between_epochs)
            guess = problem.bounded(at_least + problem.bounded(fitted.prediction)[last_row])
            target = np.where(np.isnan(train.target), guess, train.target)
        _labels[key] = target
        # A worker of a standing cluster meets new data every night.
        for old in list(_labels)[:-REMEMBERED_FOLDS]:
            del _labels[old]
    return replace(fold, train=replace(train, target=_labels[key]))
