"""Batches, as row numbers into the sequences: [batch, steps], with −1 for padding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy import ndarray
from torch import nn

from rulloss.data.sequences import Sequences, positions_in

ROWS_PER_PREDICTION = 16_384


@dataclass(frozen=True)
class Batching:
    """How a model takes its steps: in windows, as units laid end to end, or as one padded unit to a row.

    With a stride, it reads every so many steps of a unit. Each first step that it may start from is a phase.
    """

    window: int | None
    joined: bool
    stride: int = 1

    @classmethod
    def of(cls, module: nn.Module, stride: int = 1) -> "Batching":
        return cls(getattr(module, "window", None), getattr(module, "joins_units", False), stride)

    def items(self, data: Sequences, windows: int) -> int:
        """How many windows, or else units, an epoch has."""
        if not self.window:
            return len(data.labelled_units)
        return min(-(-int(np.isfinite(data.target).sum()) // self.stride), windows or len(data.target))

    def shuffled(self, data: Sequences, batches: int, windows: int, random: np.random.Generator) -> list[ndarray]:
        """One epoch, with a random phase of each unit."""
        if self.window:
            ends = random.permutation(np.flatnonzero(np.isfinite(data.target)))[: self.items(data, windows)]
            return self._windows(data, ends, batches)
        units = random.permutation(data.labelled_units)
        return self._units(data, units, random.integers(np.minimum(self.stride, data.lengths[units])), batches)

    def in_order(self, data: Sequences, every_step: bool = True) -> list[ndarray]:
        """Every step once, or only what the prediction at each unit's last step needs."""
        size = max(1, ROWS_PER_PREDICTION // (self.window or data.lengths.max()))
        if self.window:
            ends = np.arange(len(data.target)) if every_step else data.starts + data.lengths - 1
            return self._windows(data, ends, -(-len(ends) // size))
        count = np.minimum(self.stride if every_step else 1, data.lengths)
        units = np.repeat(np.arange(len(count)), count)
        phases = positions_in(count) if every_step else (data.lengths - 1) % self.stride
        return self._units(data, units, phases, -(-len(units) // size))

    def _windows(self, data: Sequences, ends: ndarray, batches: int) -> list[ndarray]:
        # A window that reaches back past its unit's start repeats the first step.
        back = np.arange(self.window or 0)[::-1] * self.stride
        return [own[:, None] - np.minimum(back, data.position[own, None]) for own in np.array_split(ends, batches)]

    def _units(self, data: Sequences, units: ndarray, phases: ndarray, batches: int) -> list[ndarray]:
        first, lengths = data.starts[units] + phases, -((phases - data.lengths[units]) // self.stride)
        # Even batches: a last one of a single unit would take as large a step as the others.
        size, larger = divmod(len(units), batches)
        edges = np.arange(batches + 1) * size + np.minimum(np.arange(batches + 1), larger)
        if self.joined:
            rows = (np.repeat(first, lengths) + positions_in(lengths) * self.stride)[None]
            return [rows[:, start:end] for start, end in pairwise(np.append(0, np.cumsum(lengths))[edges].tolist())]
        return [self._padded(first[start:end], lengths[start:end]) for start, end in pairwise(edges)]

    def _padded(self, first: ndarray, lengths: ndarray) -> ndarray:
        steps = np.arange(lengths.max())
        return np.where(steps < lengths[:, None], first[:, None] + steps * self.stride, -1)


def common_shape(batches: Iterable[ndarray]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(batch.shape for batch in batches), strict=True)))


def side_by_side(batches: Sequence[ndarray], shape: tuple[int, ...] = ()) -> ndarray:
    """Batches padded to one shape, with a new first axis."""
    rows = np.full((len(batches), *(shape or common_shape(batches))), -1)
    for target, batch in zip(rows, batches, strict=True):
        target[: batch.shape[0], : batch.shape[1]] = batch
    return rows
