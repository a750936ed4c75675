"""The field's usual attention baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulloss.models.model import exit_layer, model
from rulloss.parameters import Count

HEAD_WIDTH, PATCH = 16, 5


class Transformer(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, heads: int, layers: int, window: int) -> None:
        super().__init__()
        self.window, width, patches = window, heads * HEAD_WIDTH, -(-window // PATCH)
        self.entry = nn.Linear(PATCH * n_inputs, width)
        self.positions = nn.Parameter(0.3 * torch.linspace(-1, 1, patches)[:, None] * torch.randn(width))
        self.layers = nn.Sequential()
        for _ in range(layers):
            self.layers.append(
                nn.TransformerEncoderLayer(width, heads, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
            )
        self.exit = exit_layer(patches * width, n_outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        patches = functional.pad(inputs, (0, 0, -self.window % PATCH, 0)).reshape(len(inputs), len(self.positions), -1)
        return self.exit(self.layers(self.entry(patches) + self.positions).flatten(1)).squeeze(-1)


@model(
    features="raw", recipes={"default": {"epochs": 8, "batch_size": 128, "learning_rate": 0.002, "weight_decay": 2.0}}
)
def transformer(
    n_inputs: int, n_outputs: int = 1, *, heads: Count = 4, layers: Count = 1, window: Count = 30
) -> nn.Module:
    """A transformer's encoder on sliding windows, with five steps to a token and learnt positions."""
    return Transformer(n_inputs, n_outputs, heads, layers, window)
