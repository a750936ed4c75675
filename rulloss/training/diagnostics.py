"""What each epoch tells of a run's health. It is computed on the device, for a whole pack at once."""

import torch
from torch import Tensor

from rulloss.training.objective import Objective

WORST_SHARE = 0.01


def errors(objective: Objective, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
    labelled = ~target.isnan()
    error, count = (prediction.detach() - target).where(labelled, 0), labelled.sum(1)
    return {
        "loss": objective(prediction, target),
        "rmse": objective.scale * torch.linalg.vector_norm(error, dim=1) / count.sqrt(),
        "bias": objective.scale * error.sum(1) / count,
    }


def of_epoch(
    objective: Objective, prediction: Tensor, target: Tensor, norms: Tensor, clip: Tensor
) -> dict[str, Tensor]:
    """From the predictions that the epoch's steps made as they went, so that it costs no pass through the model."""
    measured = errors(objective, prediction.requires_grad_(), target)
    pull = torch.autograd.grad(measured["loss"].sum(), prediction)[0].abs_()
    count = (~target.isnan()).sum(1)
    few = (WORST_SHARE * count[:, None]).round().clamp(min=1)
    worst = pull.topk(int(few.max())).values
    worst = worst.where(torch.arange(worst.shape[1], device=worst.device) < few, 0)
    # An exact hit has no gradient either, but is not a dead one.
    dead = (pull == 0) & ((prediction.detach() - target).abs_() > 0)
    return measured | {
        "loss": measured["loss"].detach(),
        "gradient_median": norms.median(1).values,
        "gradient_peak": norms.amax(1),
        "clipped_share": (norms > clip).float().mean(1),
        "zero_gradient_share": dead.sum(1) / count,
        "worst_gradient_share": worst.sum(1) / pull.sum(1),
    }
