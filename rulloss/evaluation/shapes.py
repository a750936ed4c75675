"""A loss's shape, by autograd, so that it works for any loss."""

import numpy as np
import torch

from rulloss.evaluation.trials import Row
from rulloss.losses.loss import Loss

SAMPLES, POINTS = 300, 161


def _derivative(value: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    if not value.requires_grad:
        return torch.zeros_like(error)
    try:
        return torch.autograd.grad(value.sum(), error, create_graph=True, materialize_grads=True)[0]
    except RuntimeError:
        # torch has no second derivative for some of its functions.
        return torch.full_like(error, torch.nan)


def shape_of(loss: Loss, scale: float, low: float, high: float, cap: float | None) -> list[Row]:
    """One sample's part in a mean over 300, with the target's range scaled to [−1, 1] and the truth at its middle."""
    half = (high - low) / 2
    error = (4 * torch.arange(POINTS, dtype=torch.float64) / (POINTS - 1) - 2).requires_grad_()
    middle = torch.full_like(error, (low + high) / 2 / half)
    contribution = loss.bound(scale, half)(middle + error, middle) / SAMPLES
    slope = _derivative(contribution, error)
    columns = {"error": error, "contribution": contribution, "slope": slope, "curvature": _derivative(slope, error)}
    if cap:
        rul = torch.linspace(0, cap, POINTS, dtype=torch.float64)
        cost = loss.bound(scale)(rul + 10 * scale, rul)
        columns |= {"rul": rul, "weight": cost / cost[-1]}
    return [
        dict(zip(columns, point, strict=True))
        for point in np.stack([c.numpy(force=True) for c in columns.values()], 1).tolist()
    ]
