"""Trying out a user's model before a study starts.

The check returns a hash of what it saw it compute. That goes into its runs' ids, and notices what its code does not
show, such as a file that it reads when called.
"""

import inspect

import torch
from torch import nn

from rulloss.errors import UserError
from rulloss.models.model import Model, with_outputs
from rulloss.parameters import N_OUTPUTS, Settings
from rulloss.plugins.identity import identity
from rulloss.plugins.loading import running_own_code
from rulloss.plugins.sending import check_pickles


def check_model(model: Model, settings: Settings, n_inputs: int, outputs: int = 1) -> tuple[nn.Module, str]:
    culprit = f"The model {model.name}"
    if model.takes_outputs and inspect.signature(model.function).parameters[N_OUTPUTS].default != 1:
        raise UserError(f"{culprit} takes {N_OUTPUTS}, which must have the default 1.")
    with running_own_code(culprit):
        module = model.function(n_inputs, **with_outputs(settings, outputs)).eval()
        if model.built_in:
            return module, ""
        check_pickles(model, culprit)
        as_built = identity(module)
        window = getattr(module, "window", None)
        inputs = torch.randn(3, window or 40, n_inputs)
        output, shape = module(inputs), ([3] if window else [3, 40]) + [outputs] * (outputs > 1)
        if not isinstance(output, torch.Tensor) or list(output.shape) != shape:
            got = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
            hint = " End it with .squeeze(-1)." * (got == [*shape, 1])
            raise UserError(f"{culprit} must map {list(inputs.shape)} to {shape}, but gave {got}.{hint}")
        if not output.isfinite().all():
            raise UserError(f"{culprit} gives values that are not finite.")
        if not output.requires_grad:
            raise UserError(f"{culprit} has no gradient: its output must depend on trainable parameters.")
        in_training = module.train()(inputs)
        total = in_training.square().mean()
        if second_task := getattr(module, "with_second_task", None):
            total = second_task(total, torch.linspace(0, 125, in_training.numel() // outputs))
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
