"""What each fit of a pack is trained towards: its own targets under its own loss."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from rulloss.data.sequences import Sequences
from rulloss.training.feed import padded
from rulloss.training.recipe import Job, Recipe

OUTLIER_SDS = 6


def with_outliers(target: np.ndarray, recipe: Recipe, seed: int) -> np.ndarray:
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


def _anchor(data: Sequences, job: Job) -> np.ndarray:
    return (
        np.zeros(len(data.target), np.float32)
        if data.anchor is None
        else (data.anchor / job.fold.scale).astype(np.float32)
    )


def anchors_of(by_fit: list[Sequences], jobs: list[Job], device: str) -> Tensor | None:
    if all(data.anchor is None for data in by_fit):
        return None
    return padded(list(map(_anchor, by_fit, jobs)), device).nan_to_num_()


class Objective:
    """All of it is in scaled units: the target over its fold's scale."""

    def __init__(self, jobs: list[Job], device: str) -> None:
        targets = [
            with_outliers((job.fold.train.target / job.fold.scale).astype(np.float32), job.run.recipe, job.seed)
            for job in jobs
        ]
        self.anchors = anchors_of([job.fold.train for job in jobs], jobs, device)
        changes = (own - _anchor(job.fold.train, job) for job, own in zip(jobs, targets, strict=True))
        by_fit = [[np.nanmean(own), np.nanstd(own), job.fold.scale] for job, own in zip(jobs, changes, strict=True)]
        centre, spread, self.scale = torch.as_tensor(np.array(by_fit, np.float32).T.copy(), device=device)
        self.centre, self.spread, self.targets = centre[:, None], spread[:, None], padded(targets, device)
        groups = [list(same) for _, same in groupby(jobs, lambda job: (job.run.loss.label, job.fold.scale))]
        self._functions = [first.run.loss.bound(first.fold.scale, first.fold.scale) for first, *_ in groups]
        self._counts = [len(group) for group in groups]

    def target_at(self, rows: Tensor) -> Tensor:
        return self.targets.gather(1, rows % self.targets.shape[1])

    def anchor_at(self, rows: Tensor) -> Tensor | None:
        return None if self.anchors is None else self.anchors.gather(1, rows % self.anchors.shape[1])

    def prediction(self, output: Tensor, anchor: Tensor | None = None) -> Tensor:
        """Without an anchor, a series' is of its change."""
        return torch.addcmul(self.centre if anchor is None else self.centre + anchor, output, self.spread)

    def _of_steps(self, prediction: Tensor, target: Tensor) -> Tensor:
        if len(self._functions) == 1:
            return self._functions[0](prediction, target)
        parts = zip(self._functions, prediction.split(self._counts), target.split(self._counts), strict=True)
        return torch.cat([function(own, truth) for function, own, truth in parts])

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Each fit's mean loss over the steps whose target is not NaN."""
        labelled = ~target.isnan()
        # Both are replaced before the loss, since a masked overflow would still turn the gradient into NaN.
        each = self._of_steps(prediction.where(labelled, self.centre), target.where(labelled, self.centre))
        # With a stride, a batch of a sparse series may meet no label.
        return each.where(labelled, 0).sum(1) / labelled.sum(1).clamp(min=1)
