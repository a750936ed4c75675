"""The field's usual baseline."""

from torch import Tensor, nn

from rulloss.models.model import exit_layer, model
from rulloss.parameters import Count


class Lstm(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, width: int, layers: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.lstm = nn.LSTM(n_inputs, width, layers, batch_first=True)
        self.exit = exit_layer(width, n_outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.exit(self.lstm(inputs)[0][:, -1]).squeeze(-1)


@model(
    features="raw", recipes={"default": {"epochs": 8, "batch_size": 128, "learning_rate": 0.004, "weight_decay": 1.0}}
)
def lstm(n_inputs: int, n_outputs: int = 1, *, width: Count = 64, layers: Count = 2, window: Count = 30) -> nn.Module:
    """An LSTM on sliding windows."""
    return Lstm(n_inputs, n_outputs, width, layers, window)
