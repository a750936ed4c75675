"""Applying trained weights again, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from rulloss.data.sequences import Sequences
from rulloss.models.model import Model
from rulloss.parameters import Settings
from rulloss.training.stack import Stack

WITNESS_STEPS = 300
"""Or fewer, if no training unit has as many: a model may have a limit."""


@torch.random.fork_rng(devices=[])
def outputs_of(
    model: Model, settings: Settings, seed: int, weights: dict[str, Tensor], inputs: np.ndarray, lengths: np.ndarray
) -> Tensor:
    """At each step, in standard deviations of the target."""
    # What a model draws when it is built and does not train, such as a permutation, is not among its weights.
    torch.default_generator.manual_seed(seed)
    stack = Stack([model.function(inputs.shape[1], **settings)], "cpu")
    stack.load(0, weights)
    return stack.predict(Sequences(inputs, np.full(len(inputs), np.nan), lengths))[0]


def witness_of(
    model: Model, settings: Settings, seed: int, weights: dict[str, Tensor], shape: tuple[int, int]
) -> list[float]:
    """The outputs for fixed inputs. By them `predict` tells whether a user's code is still the model that trained."""
    # NumPy keeps the numbers of this generator the same in every version.
    inputs = np.random.RandomState(0).normal(size=shape).astype(np.float32)
    return outputs_of(model, settings, seed, weights, inputs, np.array(shape[:1])).double().numpy().round(6).tolist()
