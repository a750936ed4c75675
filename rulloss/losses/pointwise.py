"""Losses per element, for any training loop.

Throughout, d = prediction − target: for remaining useful life (RUL), a positive d is a late prediction.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rulloss.losses.loss import loss
from rulloss.parameters import Fraction, Length, Level, Limit, NonNegative, Positive


@loss
def mse(prediction: Tensor, target: Tensor) -> Tensor:
    """d². Aims at the mean."""
    return (prediction - target).square()


@loss
def mae(prediction: Tensor, target: Tensor) -> Tensor:
    """|d|. Aims at the median."""
    return (prediction - target).abs()


@loss(rul_only=True)
def linear_weighted(prediction: Tensor, target: Tensor, *, cap: Length = 125.0) -> Tensor:
    """(2 − clamp(target, 0, cap) / cap) · d². An error at failure weighs twice as much as one at the cap."""
    return (2 - target.clamp(0, cap) / cap) * (prediction - target).square()


@loss(rul_only=True)
def exponential_weighted(prediction: Tensor, target: Tensor, *, tau: Length = 50.0, floor: NonNegative = 1.0) -> Tensor:
    """(floor + exp(−target / tau)) · d². A target below 0 weighs as 0 does."""
    return (floor + torch.exp(-target.clamp(min=0) / tau)) * (prediction - target).square()


@loss
def huber(prediction: Tensor, target: Tensor, *, delta: Length = 10.0) -> Tensor:
    """d² / 2 up to |d| = delta, then linear (Huber, 1964)."""
    return functional.huber_loss(prediction, target, reduction="none", delta=delta)


def _nasa_exponent(error: Tensor, early: float, late: float) -> Tensor:
    return torch.where(error < 0, -error / early, error / late)


def _expm1_then_tangent(exponent: Tensor, turn: float) -> Tensor:
    held = exponent.clamp(max=turn)
    return held.expm1() + math.exp(turn) * (exponent - turn).relu()


@loss(rul_only=True)
def nasa_score(
    prediction: Tensor, target: Tensor, *, early: Length = 13.0, late: Length = 10.0, clip: Limit = 100.0
) -> Tensor:
    """exp(−d / early) − 1 for d < 0, else exp(d / late) − 1, at most clip (Saxena et al., 2008)."""
    # Clipping the result instead would let an overflow turn the gradient into NaN.
    return _nasa_exponent(prediction - target, early, late).clamp(max=math.log1p(clip)).expm1()


@loss
def soft_asymmetric(prediction: Tensor, target: Tensor, *, alpha: Positive = 0.5, beta: Positive = 1.0) -> Tensor:
    """alpha · d² for d < 0, else beta · d²."""
    squared = (prediction - target).square()
    return torch.where(prediction < target, alpha * squared, beta * squared)


@loss(rul_only=True)
def nasa_tangent(
    prediction: Tensor, target: Tensor, *, early: Length = 13.0, late: Length = 10.0, clip: Positive = 100.0
) -> Tensor:
    """The NASA score, continued along its tangents above clip, so that large errors keep a bounded gradient."""
    return _expm1_then_tangent(_nasa_exponent(prediction - target, early, late), math.log1p(clip))


@loss
def log_cosh(prediction: Tensor, target: Tensor, *, scale: Length = 1.0) -> Tensor:
    """scale · log cosh(d / scale): |d| with its corner rounded."""
    z = (prediction - target) / scale
    return scale * (z + functional.softplus(-2 * z) - math.log(2))


@loss
def pinball(prediction: Tensor, target: Tensor, *, quantile: Fraction = 0.4) -> Tensor:
    """−quantile · d for d < 0, else (1 − quantile) · d. Aims at that quantile (Koenker and Bassett, 1978)."""
    error = prediction - target
    return torch.maximum(-quantile * error, (1 - quantile) * error)


@loss
def linex(prediction: Tensor, target: Tensor, *, scale: Length = 25.0) -> Tensor:
    """exp(z) − z − 1 with z = d / scale (Varian, 1975). Beyond z = 30 it follows its tangent, to stay finite."""
    z = (prediction - target) / scale
    return _expm1_then_tangent(z, 30.0) - z


def _hypot_one(z: Tensor) -> Tensor:
    """sqrt(1 + z²), without the overflow of z²."""
    return torch.hypot(z, torch.ones_like(z))


@loss
def cauchy(prediction: Tensor, target: Tensor, *, scale: Length = 20.0) -> Tensor:
    """scale² / 2 · log(1 + (d / scale)²). The pull of an error fades beyond scale."""
    return scale**2 * _hypot_one((prediction - target) / scale).log()


@loss
def tukey(prediction: Tensor, target: Tensor, *, cutoff: Length = 60.0) -> Tensor:
    """cutoff² / 6 · (1 − (1 − (d / cutoff)²)³), and constant beyond cutoff: Tukey's biweight."""
    z = ((prediction - target) / cutoff).clamp(-1, 1)
    return cutoff**2 / 6 * (1 - (1 - z.square()) ** 3)


@loss
def barron(prediction: Tensor, target: Tensor, *, alpha: float = 1.0, scale: Length = 10.0) -> Tensor:
    """b / alpha · ((z² / b + 1)^(alpha / 2) − 1) with z = d / scale and b = |alpha − 2| (Barron, 2019)."""
    z = (prediction - target) / scale
    if alpha == 2:
        return z.square() / 2
    if math.isinf(alpha):
        return math.copysign(1, alpha) * torch.expm1(math.copysign(0.5, alpha) * z.square())
    b = abs(alpha - 2)
    root = _hypot_one(z / math.sqrt(b))
    return b * root.log() if alpha == 0 else b / alpha * (root**alpha - 1)


@loss
def focal(prediction: Tensor, target: Tensor, *, gamma: NonNegative = 1.0, scale: Length = 5.0) -> Tensor:
    """(2 · sigmoid(|d| / scale) − 1)^gamma · |d|, which plays down easy samples (Focal-R; Yang et al., 2021)."""
    size = (prediction - target).abs()
    return torch.tanh(size / (2 * scale)).clamp(min=1e-12) ** gamma * size


@loss
def tail_weighted(
    prediction: Tensor, target: Tensor, *, above: Level = math.inf, below: Level = -math.inf, weight: Positive = 5.0
) -> Tensor:
    """weight · d² where the target is at or beyond a threshold, else d². In a study, they default to its outer 5%."""
    return (prediction - target).square() * (1 + (weight - 1) * ((target >= above) | (target <= below)))
