"""What each epoch tells of a run's health. It is computed on the device, for a whole pack at once."""

from typing import NamedTuple

import torch
from torch import Tensor

WORST_SHARE = 0.01


class Taken(NamedTuple):
    """What the steps of an epoch saw as they went, so that it costs no pass through the model. Each is [fits, ...]."""

    output: Tensor
    pull: Tensor
    """The gradient of the summed loss by the output."""
    loss: Tensor
    labelled: Tensor
    """These two go by batch: its mean loss, and its steps with a label."""
    norm: Tensor


def errors(prediction: Tensor, target: Tensor, scale: Tensor) -> dict[str, Tensor]:
    labelled = ~target.isnan()
    error, count = (prediction - target).where(labelled, 0), labelled.sum(1)
    return {
        "rmse": scale * torch.linalg.vector_norm(error, dim=1) / count.sqrt(),
        "bias": scale * error.sum(1) / count,
    }


def of_epoch(taken: Taken, prediction: Tensor, target: Tensor, scale: Tensor, clip: Tensor) -> dict[str, Tensor]:
    pull, count = taken.pull.abs() if taken.pull.dim() == 2 else taken.pull.abs().sum(2), (~target.isnan()).sum(1)
    few = (WORST_SHARE * count[:, None]).round().clamp(min=1)
    worst = pull.topk(int(few.max())).values
    worst = worst.where(torch.arange(worst.shape[1], device=worst.device) < few, 0)
    # An exact hit has no gradient either, but is not a dead one.
    dead = (pull == 0) & ((prediction - target).abs_() > 0)
    return errors(prediction, target, scale) | {
        "loss": (taken.loss * taken.labelled).sum(1) / taken.labelled.sum(1),
        "gradient_median": taken.norm.median(1).values,
        "gradient_peak": taken.norm.amax(1),
        "clipped_share": (taken.norm > clip).float().mean(1),
        "zero_gradient_share": dead.sum(1) / count,
        "worst_gradient_share": worst.sum(1) / pull.sum(1),
    }
