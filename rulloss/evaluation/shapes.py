"""A loss's shape, by autograd, so that it works for any loss."""

import torch

from rulloss.losses.loss import Loss
from rulloss.losses.readout import by_error
from rulloss.records import ShapePoint

SAMPLES, POINTS = 300, 161


def _derivative(value: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    if not value.requires_grad:
        return torch.zeros_like(error)
    try:
        return torch.autograd.grad(value.sum(), error, create_graph=True, materialize_grads=True)[0]
    except RuntimeError:
        # torch has no second derivative for some of its functions.
        return torch.full_like(error, torch.nan)


def shape_of(loss: Loss, scale: float, low: float, high: float, cap: float | None) -> list[ShapePoint]:
    """One sample's part in a mean over 300, with the target's range scaled to [−1, 1] and the truth at its middle."""
    half = (high - low) / 2
    error = (4 * torch.arange(POINTS, dtype=torch.float64) / (POINTS - 1) - 2).requires_grad_()
    middle = torch.full_like(error, (low + high) / 2 / half)
    contribution = by_error(loss, scale, half)(middle + error, middle) / SAMPLES
    slope = _derivative(contribution, error)
    rul = weight = torch.full_like(error, torch.nan)
    if cap:
        rul = torch.linspace(0, cap, POINTS, dtype=torch.float64)
        cost = by_error(loss, scale)(rul + 10 * scale, rul)
        weight = cost / cost[-1]
    points = torch.stack([error, contribution, slope, _derivative(slope, error), rul, weight], 1).tolist()
    return [
        ShapePoint(loss=loss.label, error=x, contribution=y, slope=first, curvature=second, rul=left, weight=weighs)
        for x, y, first, second, left, weighs in points
    ]
