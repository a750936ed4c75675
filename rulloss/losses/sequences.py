"""Losses on whole units, for any training loop. Their arguments are [units, steps], with `mask` false on padding."""

from torch import Tensor
from torch.nn import functional

from rulloss.losses.loss import loss
from rulloss.parameters import NonNegative

__all__ = ["monotonic"]


@loss(per_unit=True, rul_only=True)
def monotonic(prediction: Tensor, target: Tensor, mask: Tensor, *, weight: NonNegative = 1.0) -> Tensor:
    """d² + weight · r², where r is any rise in a unit's prediction since its step before."""
    rise = prediction.diff(dim=-1).relu() * (mask[..., 1:] & mask[..., :-1])
    return (prediction - target).square() + weight * functional.pad(rise.square(), (1, 0))
