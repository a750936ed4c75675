"""What each run of a pack is trained towards: its own targets under its own loss."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from rulloss.training.recipe import RunSpec

OUTLIER_SDS = 6


def with_outliers(target: np.ndarray, run: RunSpec) -> np.ndarray:
    """They depend on the seed alone, so every loss meets the same ones."""
    if not run.recipe.outliers:
        return target
    random = np.random.default_rng([run.seed, 1])
    labelled = np.flatnonzero(np.isfinite(target))
    hit = random.permutation(labelled)[: round(run.recipe.outliers * len(labelled))]
    side = random.choice([-1, 1], len(hit)) if run.recipe.outlier_sides == 2 else 1
    moved = target.copy()
    moved[hit] += side * OUTLIER_SDS * target[labelled].std()
    return moved


class Objective:
    """All of it is in scaled units: the target over the dataset's scale."""

    def __init__(self, runs: list[RunSpec], target: np.ndarray, scale: float, device: str) -> None:
        clean = (target / scale).astype(np.float32)
        targets = np.stack([with_outliers(clean, run) for run in runs])
        self.centre = torch.as_tensor(np.nanmean(targets, 1, keepdims=True), device=device)
        self.spread = torch.as_tensor(np.nanstd(targets, 1, keepdims=True), device=device)
        # The extra column is where the padding's row number points.
        self.targets = torch.as_tensor(np.pad(targets, [(0, 0), (0, 1)], constant_values=np.nan), device=device)
        groups = [list(same) for _, same in groupby(runs, lambda run: run.loss.label)]
        self._functions = [group[0].loss.bound(scale, scale) for group in groups]
        self._counts = [len(group) for group in groups]

    def target_at(self, rows: Tensor) -> Tensor:
        return self.targets.gather(1, rows % self.targets.shape[1])

    def prediction(self, output: Tensor) -> Tensor:
        return torch.addcmul(self.centre, output, self.spread)

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Each run's mean loss over the steps whose target is not NaN."""
        labelled = ~target.isnan()
        # Both are replaced before the loss, since a masked overflow would still turn the gradient into NaN.
        prediction, target = prediction.where(labelled, self.centre), target.where(labelled, self.centre)
        parts = zip(self._functions, prediction.split(self._counts), target.split(self._counts), strict=True)
        each = torch.cat([function(own, truth) for function, own, truth in parts])
        return each.where(labelled, 0).sum(1) / labelled.sum(1)
