"""Batches, as row numbers into the sequences: [batch, steps], with −1 for padding."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from torch import nn

from rulloss.data.sequences import Sequences

ROWS_PER_PREDICTION = 16_384


@dataclass(frozen=True)
class Batching:
    """How a model takes its steps: in windows, as units laid end to end, or as one padded unit to a row."""

    window: int | None
    joined: bool

    @classmethod
    def of(cls, module: nn.Module) -> "Batching":
        return cls(getattr(module, "window", None), getattr(module, "joins_units", False))

    def shuffled(self, data: Sequences, size: int, windows: int, random: np.random.Generator) -> list[ndarray]:
        """One epoch. A model with a window takes `size` windows to a batch, any other `size` units."""
        labelled = np.isfinite(data.target)
        if self.window:
            return self._batches(data, random.permutation(np.flatnonzero(labelled))[: windows or None], size)
        return self._batches(data, random.permutation(np.flatnonzero(np.add.reduceat(labelled, data.starts))), size)

    def in_order(self, data: Sequences) -> list[ndarray]:
        if self.window:
            return self._batches(data, np.arange(len(data.target)), max(1, ROWS_PER_PREDICTION // self.window))
        return self._batches(data, np.arange(len(data.lengths)), max(1, ROWS_PER_PREDICTION // data.lengths.max()))

    def _batches(self, data: Sequences, chosen: ndarray, size: int) -> list[ndarray]:
        # Even batches: a last one of a single unit would take as large a step as the others.
        groups = np.array_split(chosen, -(-len(chosen) // size))
        if self.window:
            # A window that reaches back past its unit's start repeats the first step.
            back = np.arange(self.window)[::-1]
            return [ends[:, None] - np.minimum(back, data.position[ends, None]) for ends in groups]
        if self.joined:
            ends = np.cumsum(data.lengths[chosen])[np.cumsum([len(group) for group in groups]) - 1]
            return np.split(data.rows_of(chosen)[None], ends[:-1], axis=1)
        return [_padded(data, units) for units in groups]


def _padded(data: Sequences, units: ndarray) -> ndarray:
    steps = np.arange(data.lengths[units].max())
    return np.where(steps < data.lengths[units, None], data.starts[units, None] + steps, -1)


def side_by_side(batches: list[ndarray], shape: tuple[int, ...]) -> ndarray:
    """Batches padded to one shape, with a new first axis."""
    rows = np.full((len(batches), *shape), -1)
    for target, batch in zip(rows, batches, strict=True):
        target[: batch.shape[0], : batch.shape[1]] = batch
    return rows
