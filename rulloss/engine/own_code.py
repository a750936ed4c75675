"""A stored run holds no code. A user's model or loss must be registered again, and be what it was."""

import numpy as np
from torch import Tensor

from rulloss.errors import UserError
from rulloss.losses.loss import Loss, find_loss
from rulloss.models.model import MODELS, Model
from rulloss.storage import first_release
from rulloss.storage.runs import RunFile
from rulloss.training.applying import loss_witness_of, witness_of

_TOLERANCE = 1e-3
"""In standard deviations of the target. Another machine rounds otherwise."""


def _alike(now: list[float], then: list[float]) -> bool:
    return len(now) == len(then) and np.allclose(now, then, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)


def is_as_trained(model: Model, about: RunFile, weights: dict[str, Tensor]) -> bool:
    if model.built_in:
        return True
    if about.witness is None:
        return first_release.model_code(model.text, model.name) == about.model_code
    try:
        now = witness_of(model, about.built_with, about.seed, weights, (len(about.witness), about.n_inputs))
    except Exception:
        # The weights no longer fit it.
        return False
    return _alike(now, about.witness)


def _needed(what: str, name: str) -> UserError:
    return UserError(
        f"This run needs the {what} {name} as it was when trained, since no code is stored with it. Register it "
        f"again: define it under @rulloss.{what}, or pass its file with --plugin."
    )


def model_of(about: RunFile, weights: list[dict[str, Tensor]]) -> Model:
    if about.model in MODELS and is_as_trained(MODELS[about.model], about, weights[0]):
        return MODELS[about.model]
    raise _needed("model", about.model)


def loss_of(about: RunFile, weights: list[dict[str, Tensor]]) -> Loss | None:
    """Only one of several outputs is needed to predict."""
    if about.outputs == 1:
        return None
    try:
        loss = find_loss(about.loss)
        same = loss.definition.built_in or _alike(loss_witness_of(loss, weights[0]), about.loss_witness or [])
    except Exception:
        same = False
    if same and (loss.outputs, loss.definition.scaling) == (about.outputs, about.scaling):
        return loss
    raise _needed("loss", about.loss)
