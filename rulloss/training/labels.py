"""What each fit of a pack is trained towards, or validated on, step by step."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from torch import Tensor

from rulloss.data.sequences import Sequences
from rulloss.losses.readout import uses_anchor
from rulloss.training.feed import padded
from rulloss.training.recipe import Job, Recipe

OUTLIER_SDS = 6


def with_outliers(target: ndarray, recipe: Recipe, seed: int) -> ndarray:
    """They depend on the seed alone, so every loss meets the same ones."""
    if not recipe.outliers:
        return target
    random = np.random.default_rng([seed, 1])
    labelled = np.flatnonzero(np.isfinite(target))
    hit = random.permutation(labelled)[: round(recipe.outliers * len(labelled))]
    side = random.choice([-1, 1], len(hit)) if recipe.outlier_sides == 2 else 1
    moved = target.copy()
    moved[hit] += side * OUTLIER_SDS * target[labelled].std()
    return moved


def scaled(values: ndarray, job: Job) -> ndarray:
    return (values / job.fold.scale).astype(np.float32)


def anchor_of(data: Sequences, job: Job) -> ndarray:
    used = data.anchor is not None and uses_anchor(job.run.loss)
    return scaled(data.anchor, job) if used else np.zeros(len(data.target), np.float32)  # type: ignore[arg-type]


def anchors_of(by_fit: list[Sequences], jobs: list[Job], device: str) -> Tensor | None:
    if all(data.anchor is None for data in by_fit):
        return None
    return padded(list(map(anchor_of, by_fit, jobs)), device).nan_to_num_()


def bounds_of(data: Sequences, target: ndarray, job: Job) -> tuple[ndarray, ndarray]:
    """For a loss that can use lower bounds: the scaled target with those in place of a pilot's labels, and which."""
    if job.fold.cap is None or job.run.recipe.censoring == "none":
        return target, np.zeros(len(target), bool)
    capped = data.target >= job.fold.cap
    if data.at_least is None or job.run.recipe.censoring == "cap":
        return target, capped
    unfinished = np.isfinite(data.at_least)
    return np.where(unfinished, scaled(np.minimum(data.at_least, job.fold.cap), job), target), capped | unfinished


@dataclass(frozen=True)
class Labels:
    """Each is [fits, steps], as `padded` lays them out."""

    target: Tensor
    """Over its fold's scale."""
    given: Tensor
    """As the loss takes it."""
    anchor: Tensor | None
    censored: Tensor | None
    place: Tensor | None
    """For a loss on whole units, a step's place among those that its unit has at the stride; else −1."""
    longest: int
    """In such steps."""


def at(values: Tensor, rows: Tensor | None) -> Tensor:
    """The padding's row number leads to the last column."""
    return values if rows is None else values.gather(1, rows % values.shape[1])
