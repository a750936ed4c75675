"""The default model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulloss.models.model import exit_layer, model
from rulloss.parameters import Count, NonNegative


class Causal(nn.Module):
    joins_units = True

    def __init__(self, n_inputs: int, n_outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.entry = nn.Linear(n_inputs, width)
        self.blocks = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(blocks))
        self.exit = exit_layer(width, n_outputs)

    def forward(self, inputs: Tensor, position: Tensor | None = None) -> Tensor:
        """`position` is each step's place in its unit. With it, units can lie end to end with no padding."""
        if position is None:
            position = torch.arange(inputs.shape[1], device=inputs.device).expand(inputs.shape[:2])
        place = position.reshape(-1, 1)
        state = self.entry(inputs.flatten(0, 1))
        for depth, block in enumerate(self.blocks):
            lag = 2**depth
            earlier = state.roll(lag, 0) * (place >= lag).to(state.dtype)
            state = state.add(functional.silu(block(torch.cat([state, earlier], 1))), alpha=0.5)
        return self.exit(state).view(*position.shape, -1).squeeze(-1)

    def stacked(self, weights: dict[str, Tensor], inputs: Tensor, position: Tensor) -> Tensor:
        """`forward` for several fits, each along the first axis. On a CPU it is faster than `vmap`."""

        def linear(layer: str, values: Tensor) -> Tensor:
            return torch.baddbmm(weights[f"{layer}.bias"][..., None], weights[f"{layer}.weight"], values)

        # The state is [fits, width, steps], so that vector instructions run along the long axis.
        place, state = position.flatten(1)[:, None].to(inputs.dtype), linear("entry", inputs.flatten(1, 2).mT)
        for depth in range(len(self.blocks)):
            lag = 2**depth
            earlier = state.roll(lag, 2) * (place - (lag - 1)).clamp_(0, 1)
            state = state.add(functional.silu(linear(f"blocks.{depth}", torch.cat([state, earlier], 1))), alpha=0.5)
        output = linear("exit", state)
        return output.flatten(1) if output.shape[1] == 1 else output.mT


@model(stackable=True, recipes={"thorough": {"epochs": 120, "width": 24}})
def causal(
    n_inputs: int, n_outputs: int = 1, *, width: Count = 16, blocks: Count = 8, start: NonNegative = 1.0
) -> nn.Module:
    """Residual blocks with lags 1, 2, 4, ... It reads a unit's whole history once and predicts at every step."""
    module = Causal(n_inputs, n_outputs, width, blocks)
    # With 0, a forecast starts at its anchor.
    for weights in module.exit.parameters():
        weights.data *= start
    return module
