"""AdamW with clipping for a pack. torch.optim has one rate and one norm for all; here each fit has its own."""

import numpy as np
import torch
from torch import Tensor

from rulloss.training.recipe import Recipe

BETA1, EPSILON = 0.9, 1e-8


def rate_factors(recipe: Recipe, steps: int) -> np.ndarray:
    """The share of the peak learning rate at each step."""
    progress = (np.arange(steps) + 0.5) / steps
    after = np.clip((progress - recipe.warmup) / (1 - recipe.warmup), 0, 1)
    decay = (1 + np.cos(np.pi * after)) / 2 if recipe.schedule == "one_cycle" else 1.0
    return np.minimum(progress / max(recipe.warmup, 1e-12), 1) * decay


class AdamW:
    """Its whole state is in tensors that change in place, so that a CUDA graph can replay a step."""

    def __init__(self, weights: Tensor, recipes: list[Recipe], steps: int) -> None:
        self.weights, self.beta2 = weights, recipes[0].beta2
        self.rate = weights.new_tensor([[recipe.learning_rate] for recipe in recipes])
        self.decay = weights.new_tensor([[recipe.weight_decay] for recipe in recipes])
        self.clip = weights.new_tensor([[recipe.clip] for recipe in recipes])
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        count = np.arange(1, steps + 1)
        per_step = [rate_factors(recipes[0], steps), 1 - BETA1**count, 1 - self.beta2**count]
        self.schedule = weights.new_tensor(np.stack(per_step, 1))
        self.taken = torch.zeros(1, dtype=torch.long, device=weights.device)

    def step(self, gradient: Tensor) -> Tensor:
        """Update the weights, and return each fit's gradient norm before clipping."""
        factor, mean_bias, square_bias = self.schedule.index_select(0, self.taken)[0].unbind()
        self.taken += 1
        norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True, dtype=torch.float64)
        gradient *= (self.clip / norm).clamp(max=1).float()
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.lerp_(gradient.square(), 1 - self.beta2)
        direction = self.mean / (self.square / square_bias).sqrt_().add_(EPSILON).mul_(mean_bias)
        self.weights -= direction.addcmul_(self.weights, self.decay).mul_(self.rate * factor)
        return norm
