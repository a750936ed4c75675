"""The models of a pack as one: all their weights in a single [runs, weights] tensor."""

import warnings
from contextlib import nullcontext
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from rulloss.data.sequences import Sequences
from rulloss.training.batching import Batching

# cuDNN would like an LSTM's weights in a buffer of its own. They are in ours, which costs it one small copy a step.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
CUDNN_STEPS = 65_535
"""The longest sequence that cuDNN's recurrent layers take. torch's own take any."""


class Stack:
    """`state` holds each run's trained weights, then its other floats, such as batch-norm statistics."""

    def __init__(self, modules: list[nn.Module], device: str) -> None:
        self.module = modules[0].to(device)
        self.batching = Batching.of(self.module)
        self.device = device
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

    def __call__(self, inputs: Tensor, position: Tensor, rows: Tensor) -> Tensor:
        """Each run's outputs for its own batch, flattened. `rows` is [runs, batch, steps]."""
        taken = inputs.index_select(0, rows.flatten().clamp(min=0)).view(*rows.shape, -1)
        arguments = (taken, position[rows]) if self.batching.joined else (taken,)
        if len(self) > 1:
            return vmap(lambda own, *batch: functional_call(self.module, own, batch))(self._views, *arguments).flatten(
                1
            )
        if inputs.is_cuda:
            # A recurrent layer's flatten_parameters() moves its weights out of `state`.
            self._bind()
        too_long = inputs.is_cuda and rows.shape[-1] > CUDNN_STEPS
        with torch.backends.cudnn.flags(enabled=False) if too_long else nullcontext():
            return self.module(*(argument[0] for argument in arguments)).reshape(1, -1)

    def predicted_rows(self, rows: Tensor) -> Tensor:
        """The row that each output belongs to."""
        return (rows[..., -1] if self.batching.window else rows).flatten(1)

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.reshape(len(self), -1) for part in parts], 1)

    @torch.no_grad()
    def predict(self, data: Sequences) -> Tensor:
        """[runs, steps]"""
        inputs, position = (torch.as_tensor(array, device=self.device) for array in (data.inputs, data.position))
        outputs = []
        self.module.eval()
        for batch in self.batching.in_order(data):
            rows = torch.as_tensor(batch, device=self.device).expand(len(self), *batch.shape)
            outputs.append(self(inputs, position, rows)[:, self.predicted_rows(rows)[0] >= 0])
        self.module.train()
        return torch.cat(outputs, 1)

    def named(self, run: int) -> dict[str, Tensor]:
        return {name: view[run].detach().cpu().clone() for name, view in self._views.items()}

    def load(self, run: int, named: dict[str, Tensor]) -> None:
        self.state[run] = torch.cat([named[name].flatten() for name in self._own])


def _floats(module: nn.Module) -> dict[str, Tensor]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return dict(sorted((pair for pair in named if pair[1].is_floating_point()), key=lambda p: not p[1].requires_grad))
