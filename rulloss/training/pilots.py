"""Pilots: fits of the default model under mse, whatever a run's own. Every loss shares what they find."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rulloss.data.sequences import UNITS_PER_BATCH, Fold, Problem
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.parameters import Settings, parameters_of
from rulloss.training.loop import fit
from rulloss.training.recipe import Job, Recipe, RunSpec

ROUNDS, PILOT_STEPS = 3, 500


def is_censored(fold: Fold) -> bool:
    return fold.train.at_least is not None and not np.isnan(fold.train.at_least).all()


def pilot_labels(
    problem: Problem, folds: list[Fold], device: str, between_epochs: Callable[[], None]
) -> list[np.ndarray]:
    """For units that have not failed yet. Masking their last steps instead would predict too early."""
    epochs = -(-PILOT_STEPS * Recipe.batch_size // len(folds[0].train.lengths))
    pilot = RunSpec(find_model("causal"), {}, Recipe(epochs=epochs, stride=problem.stride), find_loss("mse"), seed=0)
    targets = [fold.train.target for fold in folds]
    for _ in range(ROUNDS):
        known = [replace(fold.train, target=target) for fold, target in zip(folds, targets, strict=True)]
        own = [replace(fold, train=each, validation=None, test=each) for fold, each in zip(folds, known, strict=True)]
        fits = fit([Job(pilot, each, 0) for each in own], device, between_epochs)
        for index, train in enumerate(fold.train for fold in folds):
            last_row = np.repeat(train.starts + train.lengths - 1, train.lengths)
            guess = problem.bounded(train.at_least + problem.bounded(fits[index].prediction)[last_row])
            targets[index] = np.where(np.isnan(train.target), guess, train.target)
    return targets


def pilot_predictions(
    device: str, between_epochs: Callable[[], None], folds: list[Fold], seeds: list[int], settings: Settings
) -> list[np.ndarray]:
    """Folds share a pack only if they have as many batches, so that none depends on which others there are."""
    model = find_model("causal")
    own = {name: value for name, value in settings.items() if name in parameters_of(model.function)}
    recipe: dict[str, Any] = {name: value for name, value in settings.items() if name not in own}
    pilot, packs = RunSpec(model, own, Recipe(**recipe), find_loss("mse"), seed=0), defaultdict(list)
    for index, fold in enumerate(folds):
        packs[fold.train.inputs.shape[1], -(-len(fold.train.labelled_units) // UNITS_PER_BATCH)].append(index)
    predictions: dict[int, np.ndarray] = {}
    for pack in packs.values():
        fits = fit([Job(pilot, folds[index], seeds[index]) for index in pack], device, between_epochs)
        predictions |= {index: each.prediction for index, each in zip(pack, fits, strict=True)}
    return [predictions[index] for index in range(len(folds))]
