"""Losses that give a distribution, for any training loop. The prediction has their outputs on its last axis.

They expect a target of about unit size. Each has a `quantile(prediction, levels)` that reads its outputs. Where a step
is `censored`, its target is only a lower bound.
"""

import math
from functools import cache
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulloss.losses.loss import loss
from rulloss.parameters import Positive, Rule

__all__ = ["gaussian", "histogram", "quantiles", "student_t", "weibull"]

Freedom = Annotated[float, Rule("from 1 to 30", lambda value: 1 <= value <= 30)]
Bins = Annotated[int, Rule("4 or more", lambda value: value >= 4)]
SMALLEST_SPREAD, FAR = 0.01, 1e4
"""Beyond `FAR` spreads, or a like exponent, a loss goes on along its tangent."""
GAIN = 4
"""A histogram's logits are its outputs times this, since weight decay keeps outputs small."""
LEVELS = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)


@cache
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made once, since a CUDA graph can't copy from the host."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def _spread(output: Tensor) -> Tensor:
    return functional.softplus(output) + SMALLEST_SPREAD


def _interpolated(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Along the last axis of `values`. Beyond the knots, their last piece goes on."""
    right = torch.searchsorted(knots, x).clamp(1, len(knots) - 1)
    share = (x - knots[right - 1]) / (knots[right] - knots[right - 1])
    return values[..., right - 1].lerp(values[..., right], share)


def _gaussian_quantile(prediction: Tensor, levels: Tensor) -> Tensor:
    return prediction[..., :1] + _spread(prediction[..., 1:]) * torch.special.ndtri(levels)


@loss(outputs=2, quantile=_gaussian_quantile)
def gaussian(prediction: Tensor, target: Tensor, *, censored: Tensor | None = None) -> Tensor:
    """The negative log-likelihood of a normal distribution. Its outputs are the mean, and the SD before a softplus."""
    mean, raw = prediction.unbind(-1)
    z = (mean - target) / (sd := _spread(raw))
    exact = (
        functional.huber_loss(z, torch.zeros_like(z), reduction="none", delta=FAR) + (sd * math.sqrt(math.tau)).log()
    )
    if censored is None:
        return exact
    # torch's gradient of log_ndtr is lost in single precision far out, where the two differ by little.
    near = z.clamp(min=-30)
    return torch.where(censored, (near - z) * 30 - torch.special.log_ndtr(near), exact)


_NODES, _WEIGHTS = (tuple(each.tolist()) for each in np.polynomial.legendre.leggauss(12))


def _log_t_constant(freedom: float) -> float:
    return math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(math.pi) / 2


def _t_tail(z: Tensor, freedom: float) -> Tensor:
    """The chance of more than z ≥ 0, by quadrature over the angle, since torch has no incomplete beta function."""
    nodes, weights = (_constant(each, z.dtype, z.device) for each in (_NODES, _WEIGHTS))
    half = torch.atan2(torch.full_like(z, math.sqrt(freedom)), z) / 2
    return (half[..., None] * (nodes + 1)).sin().pow(freedom - 1) @ weights * half * math.exp(_log_t_constant(freedom))


def _t_quantile(prediction: Tensor, levels: Tensor, freedom: float = 4.0) -> Tensor:
    z = torch.linspace(0, 12, 2000, dtype=torch.float64, device=levels.device).sinh()
    tails = torch.minimum(levels, 1 - levels).double()
    size = _interpolated(-tails.log(), -_t_tail(z, freedom).log(), z).to(levels.dtype)
    return prediction[..., :1] + _spread(prediction[..., 1:]) * size * (levels - 0.5).sign()


@loss(outputs=2, quantile=_t_quantile)
def student_t(prediction: Tensor, target: Tensor, *, freedom: Freedom = 4.0, censored: Tensor | None = None) -> Tensor:
    """The same for Student's t, whose heavy tails forgive outliers. Its outputs are the location and the scale."""
    location, raw = prediction.unbind(-1)
    z = (target - location) / (scale := _spread(raw))
    root = torch.hypot(z, torch.full_like(z, math.sqrt(freedom))).log()
    exact = (freedom + 1) * root + scale.log() - (freedom * math.log(freedom) / 2 + _log_t_constant(freedom))
    if censored is None:
        return exact
    above = z > 0
    tail = _t_tail(z.where(above, -z), freedom)
    return torch.where(
        censored & (tail > 1e-30), -tail.where(above, 1 - tail).clamp(min=1e-30).log(), exact * (above | ~censored)
    )


def _knots(prediction: Tensor) -> Tensor:
    """The first output is the median, and each other is a step outwards from it, so that quantiles never cross."""
    # Of all outputs, since softplus is several times slower on a slice.
    down, up = (0.3 * functional.softplus(prediction))[..., 1:].unflatten(-1, (2, -1)).cumsum(-1).unbind(-2)
    median = prediction[..., :1]
    return torch.cat([median - down.flip(-1), median, median + up], -1)


def _between_knots(prediction: Tensor, levels: Tensor) -> Tensor:
    knots = torch.special.ndtri(_constant(LEVELS, levels.dtype, levels.device))
    return _interpolated(torch.special.ndtri(levels), knots, _knots(prediction))


@loss(outputs=len(LEVELS), quantile=_between_knots)
def quantiles(prediction: Tensor, target: Tensor) -> Tensor:
    """The mean pinball loss of nine quantiles from 1% to 99%, which never cross."""
    short = target[..., None] - _knots(prediction)
    return (short * (_constant(LEVELS, short.dtype, short.device) - (short < 0).to(short.dtype))).mean(-1)


def _edges(prediction: Tensor) -> Tensor:
    """One bin lies below 0 and one above 1."""
    bins = prediction.shape[-1]
    return _constant(tuple((np.arange(bins + 1) - 1) / (bins - 2)), prediction.dtype, prediction.device)


def _histogram_mean(prediction: Tensor) -> Tensor:
    edges = _edges(prediction)
    return (GAIN * prediction).softmax(-1) @ ((edges[:-1] + edges[1:]) / 2).clamp(0, 1)


def _histogram_quantile(prediction: Tensor, levels: Tensor) -> Tensor:
    mass, edges = (GAIN * prediction).softmax(-1), _edges(prediction)
    below, wanted = mass.cumsum(-1), levels.expand(*mass.shape[:-1], -1).contiguous()
    place = torch.searchsorted(below, wanted).clamp(max=mass.shape[-1] - 1)
    over = ((below.gather(-1, place) - wanted) / mass.gather(-1, place)).clamp(0, 1)
    return edges[place + 1] - over * (edges[1] - edges[0])


@loss(outputs="bins", point=_histogram_mean, quantile=_histogram_quantile, scaling="range")
def histogram(
    prediction: Tensor, target: Tensor, *, bins: Bins = 16, smoothing: Positive = 0.75, censored: Tensor | None = None
) -> Tensor:
    """Cross-entropy with a normal bump of `smoothing` bins around a target between 0 and 1 (Imani and White, 2018)."""
    edges, log_mass, width = _edges(prediction), (GAIN * prediction).log_softmax(-1), 1 / (prediction.shape[-1] - 2)
    ahead = (edges - target.clamp(-width / 2, 1 + width / 2)[..., None]) / width
    bump = (ahead / (smoothing * math.sqrt(2))).erf().diff(dim=-1)
    exact = -(bump * log_mass).sum(-1) / bump.sum(-1)
    if censored is None:
        return exact
    return torch.where(censored, -(log_mass.exp() * ahead[..., 1:].clamp(0, 1)).sum(-1).clamp(min=1e-30).log(), exact)


def _weibull_parameters(prediction: Tensor) -> tuple[Tensor, Tensor]:
    return _spread(prediction[..., 0]), 1 + 3 * functional.softplus(prediction[..., 1])


def _weibull_quantile(prediction: Tensor, levels: Tensor, offset: float = 0.02) -> Tensor:
    scale, shape = (each[..., None] for each in _weibull_parameters(prediction))
    return scale * (-torch.log1p(-levels)).pow(1 / shape) - offset


@loss(outputs=2, quantile=_weibull_quantile, scaling="positive")
def weibull(prediction: Tensor, target: Tensor, *, offset: Positive = 0.02, censored: Tensor | None = None) -> Tensor:
    """The negative log-likelihood of a Weibull distribution of RUL + offset. Its outputs give the scale and shape."""
    (scale, shape), log_life = _weibull_parameters(prediction), (target.clamp(min=0) + offset).log()
    exponent = shape * (log_life - scale.log())
    near = exponent.clamp(max=math.log(FAR))
    hazard = near.exp() * (1 + exponent - near)
    density = exponent + shape.log() - log_life
    return hazard - (density if censored is None else density.where(~censored, 0))
