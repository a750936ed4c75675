"""Labels for units that have not failed yet. Masking their last steps instead would predict too early."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rulloss.data.sequences import Fold, Problem
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.training.loop import fit
from rulloss.training.recipe import Job, Recipe, RunSpec

ROUNDS, PILOT_STEPS = 3, 500


def is_censored(fold: Fold) -> bool:
    return fold.train.at_least is not None and not np.isnan(fold.train.at_least).all()


def pilot_labels(
    problem: Problem, folds: list[Fold], device: str, between_epochs: Callable[[], None]
) -> list[np.ndarray]:
    """The pilot has its own loss, seed and recipe, so every loss shares these labels."""
    epochs = -(-PILOT_STEPS * Recipe.batch_size // len(folds[0].train.lengths))
    pilot = RunSpec(find_model("causal"), {}, Recipe(epochs=epochs, stride=problem.stride), find_loss("mse"), seed=0)
    targets = [fold.train.target for fold in folds]
    for _ in range(ROUNDS):
        known = [replace(fold.train, target=target) for fold, target in zip(folds, targets, strict=True)]
        fits = fit([Job(pilot, Fold(each, None, each, {}, problem.scale), 0) for each in known], device, between_epochs)
        for index, train in enumerate(fold.train for fold in folds):
            last_row = np.repeat(train.starts + train.lengths - 1, train.lengths)
            guess = problem.bounded(train.at_least + problem.bounded(fits[index].prediction)[last_row])
            targets[index] = np.where(np.isnan(train.target), guess, train.target)
    return targets
