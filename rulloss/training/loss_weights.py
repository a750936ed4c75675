"""Training the weights of losses that are modules."""

import torch
from torch import Tensor, nn

from rulloss.training.optimizer import BETA1, rate_factors
from rulloss.training.recipe import Job

PREFIX = "loss:"


class LossWeights:
    """By Adam at the model's rate. Decay would pull a learnt scale or threshold towards 0, so there is none."""

    def __init__(self, modules: dict[int, nn.Module], jobs: list[Job], steps: int) -> None:
        recipe = jobs[0].run.recipe
        own = {fit: [each for each in module.parameters() if each.requires_grad] for fit, module in modules.items()}
        groups = [{"params": own[fit], "peak": jobs[fit].run.recipe.learning_rate} for fit in own if own[fit]]
        self.trained = [each for weights in own.values() for each in weights]
        self._adam = torch.optim.Adam(groups, betas=(BETA1, recipe.beta2)) if groups else None
        self._factors = iter(rate_factors(recipe, steps).tolist())

    def step(self, gradients: list[Tensor]) -> None:
        if self._adam is None:
            return
        factor = next(self._factors)
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * factor
        for weights, gradient in zip(self.trained, gradients, strict=True):
            weights.grad = gradient
        self._adam.step()


def named(module: nn.Module | None) -> dict[str, Tensor]:
    """To be stored with the model's."""
    state = {} if module is None else module.state_dict()
    return {PREFIX + name: value.detach().cpu().clone() for name, value in state.items()}


def own_of(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(PREFIX): value for name, value in weights.items() if name.startswith(PREFIX)}
