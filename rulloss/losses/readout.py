"""From a model's outputs to its prediction and, for a distribution, its quantiles."""

import numpy as np
import torch
from torch import Tensor

from rulloss.losses.loss import Elementwise, Loss, Made

KNOTS = (0.05, 0.5, 0.95)
"""The quantiles that are kept of a distribution. Calibration gives the rest."""
MEAN_LEVELS, STEPS_AT_ONCE = 32, 2**15
USUAL_UNIT = {"standard": 41.0, "positive": 41.0, "range": 125.0}
"""In C-MAPSS cycles, about what 1 stands for under each scaling."""


def scaling_of(loss: Loss, targets: np.ndarray) -> tuple[float, float]:
    """What an output of 0 stands for, and what 1 more adds. `targets` are less any anchor that the loss uses."""
    if loss.definition.scaling == "range":
        low, high = np.nanquantile(targets, [0.001, 0.999])
        return (low, high - low) if high > low else (np.nanmin(targets), np.nanmax(targets) - np.nanmin(targets))
    return 0.0 if loss.definition.scaling == "positive" else np.nanmean(targets), np.nanstd(targets)


def uses_anchor(loss: Loss) -> bool:
    return loss.definition.scaling != "positive"


def rough_point(made: Made, output: Tensor) -> Tensor:
    """Of several outputs, and still standardised. For a distribution, the median is quicker than the mean."""
    if made.point:
        return made.point(output)
    if made.definition.built_in and made.definition.scaling == "standard":
        return output[..., 0]  # Each of these has its median there.
    assert made.quantile
    return made.quantile(output, output.new_full((1,), 0.5))[..., 0]


@torch.no_grad()
def read(made: Made | None, output: Tensor, origin: Tensor, spread: Tensor, cap: float | None) -> Tensor:
    """[steps, 1], or with the `KNOTS` after the prediction. `made` is the loss, if it has several outputs.

    Without a point of its own, a distribution predicts its mean, of what lies between 0 and any cap.
    """
    origin = origin.expand(len(output))[:, None]
    if made is None:
        return origin.addcmul(output[:, None], spread)
    if made.quantile is None:
        return origin.addcmul(rough_point(made, output)[:, None], spread)
    middles = (np.arange(0 if made.point else MEAN_LEVELS) + 0.5) / MEAN_LEVELS
    levels, parts = torch.tensor([*KNOTS, *middles], dtype=output.dtype, device=output.device), []
    for own, start in zip(output.split(STEPS_AT_ONCE), origin.split(STEPS_AT_ONCE), strict=True):
        knots, evenly = start.addcmul(made.quantile(own, levels), spread).tensor_split([len(KNOTS)], 1)
        evenly = start.addcmul(made.point(own)[:, None], spread) if made.point else evenly
        parts.append(torch.cat([(evenly if cap is None else evenly.clamp(0, cap)).mean(1, keepdim=True), knots], 1))
    return torch.cat(parts)


def at_rest(made: Made, outputs: int, middle: float, sd: float) -> Tensor:
    """The outputs that best fit targets which scatter that much."""
    target = middle + sd * torch.special.ndtri((torch.arange(64) + 0.5) / 64)
    rest, step = torch.zeros(outputs, requires_grad=True), 0.2
    with torch.enable_grad():
        for _ in range(60):
            value = made.elementwise(rest.expand(len(target), -1), target).mean()
            rest.data -= step * torch.autograd.grad(value, rest, materialize_grads=True)[0].nan_to_num().sign()
            step *= 0.95
    return rest.detach()


def by_error(loss: Loss, scale: float, unit: float = 1.0) -> Elementwise:
    """Any loss as one of a single prediction. Several outputs rest where they fit errors of 15 cycles."""
    if loss.outputs == 1:
        return loss.bound(scale, unit)
    size = USUAL_UNIT[scaling := loss.definition.scaling]
    made, middle = loss.made(scale, size * scale), 0.0 if scaling == "standard" else 62.5 / size
    rest = at_rest(made, loss.outputs, middle, 15 / size)

    def elementwise(prediction: Tensor, target: Tensor) -> Tensor:
        seen, outputs = middle + (target - prediction) * (unit / size / scale), rest.to(target.dtype)
        hit = made.elementwise(outputs[None], seen.new_full((1,), middle))
        possible = (seen >= 0) | (scaling != "positive")
        value = made.elementwise(outputs.expand(*seen.shape, -1), seen.where(possible, middle))
        return (value - hit).where(possible, torch.nan)

    return elementwise
