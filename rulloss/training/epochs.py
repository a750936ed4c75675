"""The batches of a pack, epoch by epoch. They depend on a fit's seed and fold alone, so every loss gets the same."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rulloss.training.batching import Batching, common_shape, side_by_side
from rulloss.training.recipe import Job


class Epochs:
    def __init__(self, jobs: list[Job], batching: Batching) -> None:
        self.recipe, self.batching = jobs[0].run.recipe, batching
        distinct = {(id(job.fold), job.seed): job for job in jobs}
        self.jobs, place = list(distinct.values()), {key: index for index, key in enumerate(distinct)}
        self.place = [place[id(job.fold), job.seed] for job in jobs]
        items = [batching.items(job.fold.train, self.recipe.windows_per_epoch) for job in self.jobs]
        self.steps = min(-(-max(items) // self.recipe.batch_size), *items)
        """In an epoch. The largest fold sets their number, and the others have smaller batches."""
        self.most_items = -(-max(items) // self.steps)

    def _of(self, job: Job) -> Iterator[list[np.ndarray]]:
        random, of_run = np.random.default_rng([job.seed, 0]), np.random.default_rng([job.run.seed, 2])
        for _ in range(self.recipe.epochs):
            batches = self.batching.shuffled(job.fold.train, self.steps, self.recipe.windows_per_epoch, random)
            if self.batching.joined:
                # A run's fits take their long batches at the same step, so that the pack needs little padding.
                batches.sort(key=np.size)
                batches = [batches[rank] for rank in of_run.permutation(self.steps)]
            yield batches

    def on(self, device: str, one_shape: bool) -> Iterator[list[Tensor]]:
        """For each epoch, each step's rows as [fits, batch, steps]. A CUDA graph needs them all in one shape."""
        shape = (
            common_shape(each for job in self.jobs for epoch in self._of(job) for each in epoch) if one_shape else ()
        )
        for by_job in zip(*map(self._of, self.jobs), strict=True):
            if one_shape:
                rows = np.stack([side_by_side(own, shape) for own in by_job], 1)
                yield list(torch.as_tensor(rows, device=device)[:, self.place])
            else:
                steps = (side_by_side(step)[self.place] for step in zip(*by_job, strict=True))
                yield [torch.as_tensor(rows, device=device) for rows in steps]
