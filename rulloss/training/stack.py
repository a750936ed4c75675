"""The models of a pack as one: all their weights in a single [fits, weights] tensor."""

import warnings
from contextlib import nullcontext
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from rulloss.models.causal import Causal
from rulloss.training.batching import Batching
from rulloss.training.feed import Feed

# cuDNN would like an LSTM's weights in a buffer of its own. They are in ours, which costs it one small copy a step.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
CUDNN_STEPS = 65_535
"""The longest sequence that cuDNN's recurrent layers take. torch's own take any."""


class Stack:
    """`state` holds each fit's trained weights, then its other floats, such as batch-norm statistics."""

    def __init__(self, modules: list[nn.Module], device: str, stride: int = 1, outputs: int = 1) -> None:
        self.module = modules[0].to(device)
        self.batching = Batching.of(self.module, stride)
        self.device, self._per_step = device, (outputs,) if outputs > 1 else ()
        self.state = torch.stack(
            [torch.cat([t.detach().flatten().cpu() for t in _floats(m).values()]) for m in modules]
        )
        self.state = self.state.to(device)
        self._own = _floats(self.module)
        self._views = self._split(self.state)
        self._bind()
        if len(modules) > 1:
            self._views = {
                name: v.detach().requires_grad_(self._own[name].requires_grad) for name, v in self._views.items()
            }
        self._trained = [t for t in (self._views if len(modules) > 1 else self._own).values() if t.requires_grad]
        self.weights = self.state[:, : sum(t.numel() for t in self._trained) // len(modules)]

    def __len__(self) -> int:
        return len(self.state)

    def _split(self, state: Tensor) -> dict[str, Tensor]:
        ends = accumulate(tensor.numel() for tensor in self._own.values())
        return {
            name: state[:, end - tensor.numel() : end].view(len(state), *tensor.shape)
            for (name, tensor), end in zip(self._own.items(), ends, strict=True)
        }

    def _bind(self) -> None:
        for name, tensor in self._own.items():
            tensor.data = self._views[name][0]

    def __call__(self, *arguments: Tensor) -> Tensor:
        """Each fit's outputs for its own batch, as [fits, steps] or [fits, steps, outputs], from a feed's arguments."""
        inputs = arguments[0]
        if len(self) > 1:
            if type(self.module) is Causal:
                return self.module.stacked(self._views, *arguments)
            return vmap(partial(functional_call, self.module))(self._views, arguments).reshape(
                len(self), -1, *self._per_step
            )
        if inputs.is_cuda:
            # A recurrent layer's flatten_parameters() moves its weights out of `state`.
            self._bind()
        too_long = inputs.is_cuda and inputs.shape[-2] > CUDNN_STEPS
        with torch.backends.cudnn.flags(enabled=False) if too_long else nullcontext():
            return self.module(*(argument[0] for argument in arguments)).reshape(1, -1, *self._per_step)

    def predicted_rows(self, rows: Tensor) -> Tensor:
        """The row that each output belongs to."""
        return (rows[..., -1] if self.batching.window else rows).flatten(1)

    def gradient(self, loss: Tensor, *others: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """By the weights, and by any other tensors."""
        parts = torch.autograd.grad(loss, [*self._trained, *others], materialize_grads=True)
        fits, count = len(self), len(self._trained)
        return torch.cat([part.reshape(fits, -1) for part in parts[:count]], 1), parts[count:]

    @torch.no_grad()
    def predict(self, feed: Feed) -> Tensor:
        """Laid out as `feed.padded` does."""
        outputs = self.state.new_zeros(len(self), feed.longest + 1, *self._per_step)
        self.module.eval()
        for rows in feed.in_order:
            predicted = self(*feed.arguments(rows)).to(outputs.dtype)
            places = self.predicted_rows(rows) % outputs.shape[1]
            outputs.scatter_(1, places[..., None].expand_as(predicted) if self._per_step else places, predicted)
        self.module.train()
        return outputs

    def named(self, fit: int) -> dict[str, Tensor]:
        return {name: view[fit].detach().cpu().clone() for name, view in self._views.items()}

    def load(self, fit: int, named: dict[str, Tensor]) -> None:
        self.state[fit] = torch.cat([named[name].flatten() for name in self._own])


def _floats(module: nn.Module) -> dict[str, Tensor]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return dict(sorted((pair for pair in named if pair[1].is_floating_point()), key=lambda p: not p[1].requires_grad))
