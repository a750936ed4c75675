"""Replaying a training step as a CUDA graph, which launches its hundreds of small kernels as one."""

from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], tuple[Tensor, ...]]
WARMUP_STEPS = 3


class Replayed:
    """A step whose batches all have one shape. Warm-up steps are real ones, and capturing runs nothing."""

    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, rows: Tensor) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.calls <= WARMUP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                outputs = self.step(rows)
            torch.cuda.synchronize()
            return outputs
        if self.calls == WARMUP_STEPS + 1:
            self.rows = rows.clone()
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.outputs = self.step(self.rows)
        self.rows.copy_(rows)
        self.graph.replay()
        return tuple(output.clone() for output in self.outputs)
