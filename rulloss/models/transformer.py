"""The field's usual attention baseline."""

import torch
from torch import Tensor, nn

from rulloss.models.model import model
from rulloss.parameters import Count

HEAD_WIDTH = 16


class Transformer(nn.Module):
    def __init__(self, n_inputs: int, heads: int, layers: int, window: int) -> None:
        super().__init__()
        self.window, width = window, heads * HEAD_WIDTH
        self.entry = nn.Linear(n_inputs, width)
        self.positions = nn.Parameter(0.3 * torch.linspace(-1, 1, window)[:, None] * torch.randn(width))
        self.layers = nn.Sequential()
        for _ in range(layers):
            self.layers.append(
                nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True, norm_first=True)
            )
        self.exit = nn.Linear(width, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.exit(self.layers(self.entry(inputs) + self.positions).mean(1)).squeeze(-1)


@model(
    features="raw", recipes={"default": {"epochs": 6, "batch_size": 128, "learning_rate": 0.002, "weight_decay": 2.0}}
)
def transformer(n_inputs: int, *, heads: Count = 4, layers: Count = 1, window: Count = 30) -> nn.Module:
    """A transformer's encoder on sliding windows, with learnt positions and the mean over the steps."""
    return Transformer(n_inputs, heads, layers, window)
