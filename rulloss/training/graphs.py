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
        self.fault = ""
        """Why the step could not be captured. It is then run as it is."""

    def _capture(self, rows: Tensor) -> None:
        self.rows, before = rows.clone(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.outputs = self.step(self.rows)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # Ending a spoilt capture raises a second error, which says less.
            self.fault = str(error.__context__ or error).strip().partition("\n")[0] or type(error).__name__
        finally:
            # A capture that fails does not switch back.
            torch.cuda.set_stream(before)

    def __call__(self, rows: Tensor) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.calls <= WARMUP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                outputs = self.step(rows)
            torch.cuda.synchronize()
            return outputs
        if self.calls == WARMUP_STEPS + 1:
            self._capture(rows)
        if self.fault:
            return self.step(rows)
        self.rows.copy_(rows)
        self.graph.replay()
        return tuple(output.clone() for output in self.outputs)
