"""Trying out a user's loss before a study starts.

The check returns a hash of what it saw it compute. That goes into its runs' ids, and notices what its code does not
show, such as a file that it reads when called.
"""

import inspect
import re

import numpy as np
import torch
from torch import Tensor

from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.losses.loss import Loss, Made
from rulloss.losses.readout import KNOTS, at_rest, by_error, rough_point, scaling_of
from rulloss.plugins.identity import identity
from rulloss.plugins.loading import running_own_code
from rulloss.plugins.sending import check_pickles
from rulloss.wording import counted

ERRORS = (-40, -10, -1, 0, 1, 10, 40)
"""In C-MAPSS cycles."""
_STEPS = 9


def _behaviour(loss: Loss, scale: float, targets: np.ndarray) -> str:
    target = torch.as_tensor(np.quantile(targets, np.linspace(0, 1, 513)), dtype=torch.float32)[None]
    function, sizes, seen = by_error(loss, scale), scale * np.logspace(-2, 3, 40), []
    for error in (*sizes, *-sizes):
        try:
            seen.append(digest(function(target + error, target).detach().numpy()))
        except Exception as refusal:
            # A loss may fail on predictions this wild, and still train.
            seen.append(type(refusal).__name__)
    return digest(seen)


def _trial(loss: Loss, scale: float, targets: np.ndarray) -> tuple[Made, Tensor, Tensor]:
    """With a prediction and a target as [errors, steps]. Several outputs start at 0, as a model's do."""
    target = torch.as_tensor(np.quantile(targets, np.linspace(0, 1, _STEPS)), dtype=torch.float32).repeat(
        len(ERRORS), 1
    )
    if loss.outputs == 1:
        return loss.made(scale), target + scale * torch.tensor(ERRORS)[:, None], target
    centre, spread = scaling_of(loss, targets)
    outputs = torch.randn(*target.shape, loss.outputs) * torch.tensor(ERRORS)[:, None, None] / max(ERRORS)
    return loss.made(scale, spread), outputs, ((target - centre) / spread).clamp(-6, 6)


def _weights_behind(value: Tensor) -> list[Tensor]:
    """The tensors that a gradient of it would reach."""
    waiting, met, found = [value.grad_fn], set(), []
    while waiting:
        if (node := waiting.pop()) is not None and node not in met:
            met.add(node)
            found += [node.variable] if hasattr(node, "variable") else []
            waiting += [each for each, _ in node.next_functions]
    return found


def _check_values(made: Made, prediction: Tensor, target: Tensor, culprit: str) -> None:
    """With no step censored, and with all."""
    whole, own = torch.ones_like(target, dtype=torch.bool), list(made.module.parameters()) if made.module else []
    for censored in (~whole, whole)[: 1 + made.definition.takes_censored]:
        value = made(prediction.requires_grad_(), target, whole, censored)
        if not isinstance(value, Tensor) or value.shape != target.shape:
            got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise UserError(
                f"{culprit} must return a tensor with one value per element, here {list(target.shape)}, but gave "
                f"{got}. Leave out any mean or sum over them."
            )
        if any(all(each is not known for known in (prediction, *own)) for each in _weights_behind(value)):
            raise UserError(
                f"{culprit} uses a trainable parameter that would not be trained. Write it as an nn.Module class that "
                "makes the parameter in __init__, under @rulloss.loss. If it is meant to stay fixed, call "
                ".requires_grad_(False) on it."
            )
        pull = torch.autograd.grad(value.sum(), prediction, materialize_grads=True)[0] if value.requires_grad else None
        if pull is None or not (pull.any() or censored.any()):
            raise UserError(f"{culprit} has no gradient. Compute it from the prediction with torch operations.")
        if (bad := ~(value.isfinite() & pull.isfinite().view(*target.shape, -1).all(2))).any():
            shown = ", ".join(f"{each:.4g}" for each in prediction[bad][0].view(-1)[:5].tolist())
            at = f"a prediction of {shown} and a {'censored ' * bool(censored.any())}target of {target[bad][0]:.4g}"
            raise UserError(f"{culprit}, or its gradient, is not finite at {at}.")


def _alike(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-3, atol=1e-5 * float(other.abs().median()), equal_nan=True)


@torch.no_grad()
def _check_independence(made: Made, prediction: Tensor, target: Tensor, culprit: str) -> None:
    """In training, a row holds several units end to end, unless the loss is on whole units."""
    mask, per_unit = torch.ones_like(target, dtype=torch.bool), made.definition.per_unit

    def seeded(own: Tensor, truth: Tensor, real: Tensor = mask) -> Tensor:
        torch.default_generator.manual_seed(0)
        return made(own, truth, real)

    order, value = torch.randperm(target.numel()), seeded(prediction, target)
    # Where it draws random numbers, only calls of one shape can be compared.
    draws = not torch.equal(made(prediction, target, mask), value)
    shuffled = [each.flatten(0, 1)[order].view_as(each) for each in (prediction, target, value)]
    kept = (torch.arange(len(target)) % 2 == 0)[:, None] & mask if per_unit else (order % 2 == 0).view_as(target)
    own = prediction.where(kept.view(*kept.shape, *[1] * (prediction.dim() - 2)), shuffled[0])
    alone = _alike(seeded(own, target.where(kept, shuffled[1]))[kept], value[kept])
    if not per_unit:
        anywhere = draws or _alike(seeded(*shuffled[:2]), shuffled[2])
        if not (alone and anywhere and (draws or _alike(seeded(prediction[:2, :3], target[:2, :3]), value[:2, :3]))):
            raise UserError(
                f"{culprit} must treat each element on its own, but one value changes with the others. For a loss on a "
                "unit's steps, use @rulloss.loss(per_unit=True) and take (prediction, target, mask)."
            )
        return
    if not alone:
        raise UserError(f"{culprit} must treat each unit on its own, but one row changes with the others.")
    for steps in (1, 5):
        real = mask & (torch.arange(_STEPS) < steps)
        one, other = (seeded(prediction, target.where(real, target.roll(shift, 1)), real) for shift in (0, 3))
        if not one.isfinite().all():
            raise UserError(f"{culprit} is not finite on a unit of {counted(steps, 'step')} and its padding.")
        unpadded = other if draws or steps == 1 else seeded(prediction[:, :steps], target[:, :steps], mask[:, :steps])
        if not all(_alike(each[:, :steps], one[:, :steps]) for each in (other, unpadded)):
            raise UserError(f"{culprit} changes with the padding after a unit's end. Leave that out by the mask.")


def _check_readers(loss: Loss, made: Made, prediction: Tensor, culprit: str) -> None:
    """The outputs that fit a higher target best must predict more."""
    levels = torch.tensor(KNOTS)
    for own in (levels, levels[:1]):
        if made.quantile and made.quantile(prediction, own).shape != (*prediction.shape[:-1], len(own)):
            raise UserError(
                f"{culprit}'s quantile(prediction, levels) must give a value for each level, on a last axis."
            )
    point = rough_point(made, prediction)
    if not isinstance(point, Tensor) or point.shape != prediction.shape[:-1]:
        raise UserError(f"{culprit}'s point must take away the prediction's last axis, as prediction[..., 0] does.")
    middles = {"standard": (-0.5, 0.5), "positive": (1.0, 2.0), "range": (0.25, 0.75)}[loss.definition.scaling]
    low, high = (at_rest(made, loss.outputs, middle, 0.1)[None] for middle in middles)
    if not rough_point(made, high) - rough_point(made, low) > (middles[1] - middles[0]) / 4:
        raise UserError(f"{culprit}'s prediction does not follow the target. Check its point, and the loss's sign.")
    if made.quantile and (made.quantile(high, levels).diff() < 0).any():
        raise UserError(f"{culprit}'s quantiles fall as their level rises.")


def check_loss(loss: Loss, scale: float, targets: np.ndarray) -> str:
    """On the dataset's own targets, with exact hits and errors of up to 40 cycles either way."""
    culprit, function = f"The loss {loss.label}", loss.definition.function
    check_pickles(loss, culprit)
    names = [name for name in inspect.signature(getattr(function, "forward", function)).parameters if name != "self"]
    if names and re.fullmatch(r"y|gt|.*(true|truth|target|actual|label|observed).*", names[0], re.IGNORECASE):
        raise UserError(f"{culprit} takes '{names[0]}' first, but is called as (prediction, target). Swap the two.")
    if loss.definition.per_unit and len(names) < 3:
        raise UserError(f"{culprit} is on whole units, so it must take (prediction, target, mask).")
    with running_own_code(culprit):
        made, prediction, target = _trial(loss, scale, targets)
        as_built = identity(made.module)
        _check_values(made, prediction, target, culprit)
        if made.module is not None:
            made.module.eval()
        if loss.outputs > 1:
            _check_readers(loss, made, prediction.detach(), culprit)
        elif ((value := made.elementwise(prediction, target))[[0, -1]].mean(1) < value[ERRORS.index(0)].mean()).any():
            raise UserError(f"{culprit} is lower for a large error than for an exact hit. Check its sign.")
        _check_independence(made, prediction.detach(), target, culprit)
        whole = made(prediction, target, torch.ones_like(target, dtype=torch.bool), target > target.median())
        # The analysis calls it in double precision.
        made.elementwise(prediction.double(), target.double())
        return digest(as_built, whole.detach().numpy(), _behaviour(loss, scale, targets))
