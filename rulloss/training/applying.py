"""Applying trained weights again, on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from rulloss.data.sequences import Sequences
from rulloss.losses.loss import Loss, Made
from rulloss.losses.readout import read
from rulloss.models.model import Model
from rulloss.parameters import N_OUTPUTS, Settings
from rulloss.training.feed import Feed
from rulloss.training.loss_weights import own_of
from rulloss.training.stack import Stack

WITNESS_STEPS = 300
"""Or fewer, if no training unit has as many: a model may have a limit."""


@contextmanager
def as_in_training() -> Iterator[None]:
    """In single precision, whatever the caller's default. That and the caller's random numbers are put back."""
    precision = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(precision)


@as_in_training()
def restored(
    model: Model, settings: Settings, seed: int, weights: dict[str, Tensor], n_inputs: int, stride: int = 1
) -> Stack:
    # What a model draws when it is built and does not train, such as a permutation, is not among its weights.
    torch.default_generator.manual_seed(seed)
    stack = Stack([model.function(n_inputs, **settings)], "cpu", stride, int(settings.get(N_OUTPUTS, 1)))
    stack.load(0, weights)
    return stack


@as_in_training()
def outputs_of(stack: Stack, inputs: np.ndarray, lengths: np.ndarray, every_step: bool = True) -> Tensor:
    """In standard deviations of the target. A model that draws even now draws the same each time."""
    torch.default_generator.manual_seed(0)
    data = Sequences(inputs, np.full(len(inputs), np.nan), lengths)
    outputs = stack.predict(Feed([data], stack.batching, "cpu", every_step))[0, :-1]
    return outputs if every_step else outputs[np.cumsum(lengths) - 1]


def witness_of(
    model: Model, settings: Settings, seed: int, weights: dict[str, Tensor], shape: tuple[int, int]
) -> list[float]:
    """The outputs for fixed inputs. By them `predict` tells whether a user's code is still the model that trained."""
    # NumPy keeps the numbers of this generator the same in every version.
    inputs = np.random.RandomState(0).normal(size=shape).astype(np.float32)
    stack = restored(model, settings, seed, weights, shape[1])
    return (
        outputs_of(stack, inputs, np.array(shape[:1])).reshape(shape[0], -1).mean(1).double().numpy().round(6).tolist()
    )


@as_in_training()
def restored_loss(loss: Loss, scale: float, weights: dict[str, Tensor]) -> Made:
    """One of several outputs."""
    made = loss.made(scale, scale * float(weights["target.spread"]))
    if made.module is not None:
        made.module.eval().load_state_dict(own_of(weights))
    return made


@as_in_training()
def read_again(made: Made | None, output: Tensor, origin: Tensor, spread: Tensor, cap: float | None) -> Tensor:
    """As `read`. A loss that finds its quantiles by sampling draws the same each time."""
    torch.default_generator.manual_seed(0)
    return read(made, output, origin, spread, cap)


@as_in_training()
def loss_witness_of(loss: Loss, weights: dict[str, Tensor]) -> list[float]:
    """As `witness_of`, for how it reads its outputs."""
    outputs = torch.as_tensor(np.random.RandomState(0).normal(size=(8, loss.outputs)), dtype=torch.float32)
    found = read_again(restored_loss(loss, 1.0, weights), outputs, torch.zeros(1), torch.ones(1), None)
    return found.flatten().double().numpy().round(6).tolist()
