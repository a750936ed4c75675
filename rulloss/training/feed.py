"""The data of a pack on its device. Each fit has its own, and fits on one fold share a copy."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from rulloss.data.sequences import Sequences, starts_of
from rulloss.training.batching import Batching, side_by_side


def padded(rows: Sequence[ndarray], device: str) -> Tensor:
    """[fits, steps], filled up with NaN. It has a further column, which is where the padding's row number points."""
    table = np.full((len(rows), max(map(len, rows)) + 1), np.nan, np.float32)
    for target, own in zip(table, rows, strict=True):
        target[: len(own)] = own
    return torch.as_tensor(table, device=device)


class Feed:
    def __init__(self, by_fit: Sequence[Sequences], batching: Batching, device: str, every_step: bool = True) -> None:
        self._to_predict = partial(batching.in_order, every_step=every_step)
        self.parts, self.batching, self.device = list({id(each): each for each in by_fit}.values()), batching, device
        place = {id(each): index for index, each in enumerate(self.parts)}
        self._part_of = [place[id(each)] for each in by_fit]
        sizes = np.array([len(each.target) for each in self.parts])
        self.longest = int(sizes.max())
        self._inputs = self.joined([each.inputs for each in self.parts])
        self._position = self.joined([each.position // batching.stride for each in self.parts])
        self._start = torch.as_tensor(starts_of(sizes)[self._part_of], device=device).view(-1, 1, 1)

    def joined(self, by_part: list[ndarray]) -> Tensor:
        """One part is not copied, since it may be large."""
        return torch.as_tensor(np.concatenate(by_part) if len(by_part) > 1 else by_part[0], device=self.device)

    def arguments(self, rows: Tensor, shifts: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, ...]:
        """For the model. `rows` is [fits, batch, steps], each into its fit's own data."""
        places = rows.clamp(min=0).add_(self._start)
        inputs = self._inputs.index_select(0, places.flatten())
        inputs = (inputs.add_(shifts(places)) if shifts else inputs).view(*rows.shape, -1)
        return (inputs, self._position.take(places)) if self.batching.joined else (inputs,)

    @cached_property
    def in_order(self) -> list[Tensor]:
        by_part = zip_longest(*map(self._to_predict, self.parts), fillvalue=np.empty((0, 0), np.int64))
        return [torch.as_tensor(side_by_side(batches), device=self.device)[self._part_of] for batches in by_part]
