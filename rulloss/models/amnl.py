"""The dual-task model of the AMNL book: RUL and a health class from one window."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulloss.models.model import exit_layer, model
from rulloss.parameters import Count, Fraction, Positive, Settings

HEADS = 8
HEALTHY_ABOVE, CRITICAL_UP_TO = 80, 30

PUBLISHED: Settings = {
    "width": 1.0,
    "epochs": 300,
    "batch_size": 256,
    "learning_rate": 0.001,
    "weight_decay": 0.0001,
    "beta2": 0.999,
    "schedule": "plateau",
    "warmup": 10 / 300,
    "ema": 0.999,
    "holdout": 0.2,
    "keep": "best",
}
REDUCED: Settings = PUBLISHED | {
    "width": 0.0625,
    "epochs": 25,
    "batch_size": 64,
    "windows_per_epoch": 4096,
    "learning_rate": 0.006,
    "warmup": 0.1,
    "ema": 0.99,
}


class Amnl(nn.Module):
    sizes: Tensor

    def __init__(
        self, n_inputs: int, n_outputs: int, width: float, attention: bool, health_weight: float, window: int
    ) -> None:
        super().__init__()

        def scaled(*published: int) -> list[int]:
            return [max(16, HEADS * round(size * width / HEADS)) for size in published]

        self.window, self.health_weight = window, health_weight
        channels = [n_inputs, *scaled(64, 128, 64)]
        self.convolutions = nn.Sequential()
        for before, after in pairwise(channels):
            self.convolutions.extend([nn.Conv1d(before, after, 3, padding=1), nn.BatchNorm1d(after), nn.ReLU()])
        [hidden] = scaled(256)
        self.lstm = nn.LSTM(channels[-1], hidden, 2, batch_first=True, bidirectional=True)
        trunk = [2 * hidden, *scaled(256, 64, 32)]
        self.trunk = nn.Sequential()
        for before, after in pairwise(trunk):
            self.trunk.extend([nn.Linear(before, after), nn.ReLU()])
        self.rul_head, self.health_head = exit_layer(trunk[-1], n_outputs), nn.Linear(trunk[-1], 3)
        self.norm = nn.LayerNorm(2 * hidden)
        # Made last, so that the ablation without it starts from the same weights elsewhere.
        self.attention = nn.MultiheadAttention(2 * hidden, HEADS, batch_first=True) if attention else None
        self.register_buffer("sizes", torch.zeros(2))

    def forward(self, inputs: Tensor) -> Tensor:
        steps = self.lstm(self.convolutions(inputs.transpose(1, 2)).transpose(1, 2))[0]
        # Only the last step goes on, so only its query is needed.
        last = steps[:, -1:]
        if self.attention is not None:
            last = last + self.attention(last, steps, steps, need_weights=False)[0]
        shared = self.trunk(self.norm(last[:, 0]))
        self.health = self.health_head(shared)
        return self.rul_head(shared).squeeze(-1)

    def with_second_task(self, rul_loss: Tensor, target: Tensor) -> Tensor:
        """Each task's loss over a running estimate of its size, then weighted."""
        health_class = (target <= HEALTHY_ABOVE).long() + (target <= CRITICAL_UP_TO).long()
        both = torch.stack([rul_loss, functional.cross_entropy(self.health, health_class)])
        self.sizes.copy_(torch.where(self.sizes > 0, self.sizes.lerp(both.detach(), 0.01), both.detach()))
        rul, health = both / self.sizes.clamp(min=1e-8)
        return (1 - self.health_weight) * rul + self.health_weight * health


@model(features="raw", rul_only=True, recipes={"default": REDUCED, "published": PUBLISHED})
def amnl(
    n_inputs: int,
    n_outputs: int = 1,
    *,
    width: Positive = 1.0,
    attention: bool = True,
    health: bool = True,
    rul_weight: Fraction = 0.5,
    window: Count = 30,
) -> nn.Module:
    """Convolutions, a bidirectional LSTM and attention on sliding windows, with a health class as a second task."""
    return Amnl(n_inputs, n_outputs, width, attention, 1 - rul_weight if health else 0.0, window)
