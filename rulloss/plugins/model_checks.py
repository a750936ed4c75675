"""Trying out a user's losses and models before a study starts.

Each check returns a hash of what it saw them compute. That goes into their runs' ids, and notices what their code does
not show, such as a file that they read when called.
"""

import inspect
import re

import numpy as np
import torch
from torch import nn

from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.losses.loss import Elementwise, Loss
from rulloss.models.model import Model
from rulloss.parameters import Settings
from rulloss.plugins.identity import identity
from rulloss.plugins.loading import running_own_code
from rulloss.plugins.sending import pickled


def _check_pickles(own: Loss | Model, culprit: str) -> None:
    with running_own_code(f"{culprit} can't be sent to a worker, since pickling it"):
        pickled(own)


def _behaviour(function: Elementwise, scale: float, targets: np.ndarray) -> str:
    target = torch.as_tensor(np.quantile(targets, np.linspace(0, 1, 513)), dtype=torch.float32)[None]
    sizes, seen = scale * np.logspace(-2, 3, 40), []
    for error in (*sizes, *-sizes):
        try:
            seen.append(digest(function(target + error, target).detach().numpy()))
        except Exception as refusal:
            # A loss may fail on predictions this wild, and still train.
            seen.append(type(refusal).__name__)
    return digest(seen)


def check_loss(loss: Loss, scale: float, targets: np.ndarray) -> str:
    """On the dataset's own targets, with exact hits and errors of up to 40 cycles either way."""
    culprit = f"The loss {loss.label}"
    target = torch.as_tensor(np.quantile(targets, np.linspace(0, 1, 9)), dtype=torch.float32).repeat(7, 1)
    prediction = (target + scale * torch.tensor([[-40], [-10], [-1], [0], [1], [10], [40]])).requires_grad_()
    function = loss.bound(scale)
    _check_pickles(loss, culprit)
    first = next(iter(inspect.signature(loss.definition.function).parameters), "")
    if re.fullmatch(r"y|gt|.*(true|truth|target|actual|label|observed).*", first, re.IGNORECASE):
        raise UserError(f"{culprit} takes '{first}' first, but is called as (prediction, target). Swap the two.")
    with running_own_code(culprit):
        value = function(prediction, target)
        # The analysis calls it in double precision.
        function(prediction.double(), target.double())
        if not isinstance(value, torch.Tensor) or value.shape != target.shape:
            raise UserError(f"{culprit} must return a tensor with one value per element. Leave out any mean or sum.")
        gradient = (
            torch.autograd.grad(value.sum(), prediction, materialize_grads=True)[0] if value.requires_grad else None
        )
        if gradient is None or not gradient.any():
            raise UserError(f"{culprit} has no gradient. Compute it from the prediction with torch operations.")
        if (bad := ~(value.isfinite() & gradient.isfinite())).any():
            at = f"a prediction of {prediction[bad][0]:.4g} and a target of {target[bad][0]:.4g}"
            raise UserError(f"{culprit}, or its gradient, is not finite at {at}.")
        if (value[[0, -1]].mean(1) < value[3].mean()).any():
            raise UserError(f"{culprit} is lower for a large error than for an exact hit. Check its sign.")
        if not torch.allclose(function(prediction[:2, :3], target[:2, :3]), value[:2, :3], rtol=1e-3):
            raise UserError(f"{culprit} must treat each element on its own, but one value changes with the others.")
        return _behaviour(function, scale, targets)


def check_model(model: Model, settings: Settings, n_inputs: int) -> tuple[nn.Module, str]:
    culprit = f"The model {model.name}"
    with running_own_code(culprit):
        module = model.function(n_inputs, **settings).eval()
        if model.built_in:
            return module, ""
        _check_pickles(model, culprit)
        as_built = identity(module)
        window = getattr(module, "window", None)
        inputs = torch.randn(3, window or 40, n_inputs)
        output, shape = module(inputs), [3] if window else [3, 40]
        if not isinstance(output, torch.Tensor) or list(output.shape) != shape:
            got = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
            raise UserError(f"{culprit} must map {list(inputs.shape)} to {shape}, but gave {got}.")
        if not output.isfinite().all():
            raise UserError(f"{culprit} gives values that are not finite.")
        if not output.requires_grad:
            raise UserError(f"{culprit} has no gradient: its output must depend on trainable parameters.")
        in_training = module.train()(inputs)
        total = in_training.square().mean()
        if second_task := getattr(module, "with_second_task", None):
            total = second_task(total, torch.linspace(0, 125, in_training.numel()))
        total.backward()
        module.eval()
        # Moved off their initial values, since a layer that starts at zero would hide what flows through it.
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
            output = module(inputs)
            for cut in () if window else (1, 7, 20, 39):
                changed = torch.cat([inputs[:, :cut], 3 + inputs[:, cut:]], 1)
                if not torch.allclose(module(changed)[:, :cut], output[:, :cut], rtol=1e-4, atol=1e-5):
                    raise UserError(
                        f"{culprit} looks ahead: its output at a step changes with later steps. "
                        "Pad convolutions on the left only, mask attention, or give the module a `window`."
                    )
            others_changed = inputs + torch.tensor([3.0, 0, 3]).view(3, 1, 1)
            if not torch.allclose(module(others_changed)[1], output[1], rtol=1e-4, atol=1e-5):
                raise UserError(f"{culprit} mixes the units of a batch. Recurrent layers need batch_first=True.")
    return module, identity([as_built, in_training, total, output])
