"""Random shifts of the inputs that a unit keeps for life. Without them a model learns each training unit by heart."""

import numpy as np
import torch
from torch import Tensor

from rulloss.data.sequences import starts_of
from rulloss.training.feed import Feed
from rulloss.training.recipe import Job


class Jitter:
    """Each unit gets new shifts for each epoch. They depend on a fit's seed alone, so every loss gets the same."""

    def __init__(self, jobs: list[Job], feed: Feed) -> None:
        self.size, self.steady = jobs[0].run.recipe.jitter, slice(*max(job.fold.train.steady for job in jobs))
        # A fit without such inputs gets the shifts of no unit, which stay 0.
        units = [len(job.fold.train.lengths) for job in jobs]
        shifted = [bool(job.fold.train.steady[1]) for job in jobs]
        self._randoms = {
            key: np.random.default_rng([key[0], 4]) for key in zip((j.seed for j in jobs), units, strict=True)
        }
        place = [list(self._randoms).index((job.seed, count)) for job, count in zip(jobs, units, strict=True)]
        counts = np.array([count for _, count in self._randoms])
        first = np.where(shifted, starts_of(counts)[place], counts.sum())
        self._first = torch.as_tensor(first, device=feed.device).view(-1, 1, 1)
        self._unit = feed.joined([np.repeat(np.arange(len(each.lengths)), each.lengths) for each in feed.parts])
        self._shifts = torch.zeros(counts.sum() + max(units), jobs[0].fold.train.inputs.shape[1], device=feed.device)

    def draw(self) -> None:
        """In place, so that a CUDA graph sees the new ones."""
        columns = self.steady.stop - self.steady.start
        drawn = [random.standard_normal((count, columns), np.float32) for (_, count), random in self._randoms.items()]
        shifts = torch.as_tensor(self.size * np.concatenate(drawn), device=self._shifts.device)
        self._shifts[: len(shifts), self.steady] = shifts

    def at(self, places: Tensor) -> Tensor:
        """[steps, inputs], for places in the feed as [fits, batch, steps]."""
        return self._shifts.index_select(0, (self._unit.take(places) + self._first).flatten())
