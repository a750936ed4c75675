"""The field's usual convolutional baseline."""

from torch import Tensor, nn

from rulloss.models.model import exit_layer, model
from rulloss.parameters import Count

KERNEL = 5


class Cnn(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, width: int, layers: int, window: int) -> None:
        super().__init__()
        self.window, self.convolutions, steps = window, nn.Sequential(), window
        for channels in [n_inputs, *[width] * (layers - 1)]:
            self.convolutions.extend([nn.Conv1d(channels, width, KERNEL, stride=2, padding=KERNEL // 2), nn.GELU()])
            steps = (steps + 1) // 2
        self.exit = nn.Sequential(
            nn.Flatten(), nn.Linear(width * steps, 2 * width), nn.GELU(), exit_layer(2 * width, n_outputs)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.exit(self.convolutions(inputs.transpose(1, 2))).squeeze(-1)


@model(
    features="raw", recipes={"default": {"epochs": 8, "batch_size": 128, "learning_rate": 0.004, "weight_decay": 1.0}}
)
def cnn(n_inputs: int, n_outputs: int = 1, *, width: Count = 32, layers: Count = 3, window: Count = 30) -> nn.Module:
    """Convolutions over time on sliding windows, each of which halves the steps, and then a dense layer."""
    return Cnn(n_inputs, n_outputs, width, layers, window)
