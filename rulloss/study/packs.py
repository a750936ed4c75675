"""Which runs train together, and how long that will take."""

import math
import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import torch

from rulloss.data.sequences import Problem
from rulloss.study.plan import Planned
from rulloss.training.batching import ROWS_PER_PREDICTION
from rulloss.training.loop import build
from rulloss.training.recipe import RunSpec
from rulloss.training.stack import Stack

MAX_PACK = 256
_TIMED_STEPS, _OVERHEAD = 3, 1.3


@dataclass(frozen=True)
class Pack:
    runs: list[Planned]
    seconds: float
    """Estimated, on one worker."""

    @property
    def title(self) -> str:
        return self.runs[0].title if len(self.runs) == 1 else f"{self.runs[0].group.dataset} pack of {len(self.runs)}"


def estimate_seconds(problem: Problem, run: RunSpec, device: str) -> float:
    """From a few timed passes through the model. Predicting a row costs about a third of training on it."""
    fold, recipe = problem.fold(0), run.recipe
    stack = Stack([build(run, fold.train.inputs.shape[1])], device)
    batches = stack.batching.shuffled(fold.train, recipe.batch_size, recipe.windows_per_epoch, np.random.default_rng(0))
    inputs, position = (torch.as_tensor(each, device=device) for each in (fold.train.inputs, fold.train.position))
    rows, times = torch.as_tensor(batches[0][None], device=device), []
    torch.set_num_threads(1)
    for _ in range(_TIMED_STEPS):
        started = time.perf_counter()
        stack.gradient(stack(inputs, position, rows).sum()).cpu()
        times.append(time.perf_counter() - started)
    per_row = min(times) / stack.predicted_rows(rows).numel()
    trained = sum(len(batch) if stack.batching.window else batch.size for batch in batches)
    validated = len(fold.validation.target) if fold.validation else 0
    one_fit = per_row * (recipe.epochs * (_OVERHEAD * trained + validated / 3) + len(fold.test.target) / 3)
    return one_fit * problem.folds * recipe.tune


def worker_bytes(runs: list[Planned]) -> int:
    """What a worker needs: torch, each dataset as it was sent and unpacked, and a fold of the largest."""
    sizes = {
        each.group.prepared.problem.key: 4 * each.group.prepared.rows * each.group.prepared.n_inputs for each in runs
    }
    return 2**29 + sum(sizes.values()) + 2 * max(sizes.values())


def _fitting(problem: Problem, run: RunSpec, free_bytes: int) -> int:
    """How many runs fit in a GPU's free memory, by a generous guess. The worker halves a pack that still does not."""
    data = problem.fold(0).train
    rows = max(ROWS_PER_PREDICTION, run.recipe.batch_size * int(data.lengths.max()))
    weights = sum(each.numel() for each in build(run, data.inputs.shape[1]).parameters())
    per_run = 4 * (rows * (data.inputs.shape[1] + 16 * math.isqrt(weights)) + 32 * len(data.target) + 8 * weights)
    return int(np.clip(0.8 * free_bytes // per_run, 1, MAX_PACK))


@dataclass(frozen=True)
class Room:
    """Where packs will train."""

    device: str
    workers: int
    free_bytes: int = 0
    timed_on: str = "cpu"
    """A device of this machine, for the estimates."""
    unstackable: Container[str] = ()
    """Models that claim to be stackable, and are not."""


@torch.random.fork_rng(devices=[])
def packs_of(runs: list[Planned], room: Room) -> list[Pack]:
    """Longest first, so that no worker is left with a long one at the end.

    On a CPU a pack is no faster than its runs, and a run's bits would depend on its neighbours. A user's losses get
    packs of their own, since those go without a CUDA graph.
    """
    alike: dict[tuple[str, str, bool], list[Planned]] = defaultdict(list)
    for planned in {planned.run_id: planned for planned in runs}.values():
        alike[planned.group.prepared.problem.key, planned.run.shape, planned.run.built_in].append(planned)
    packs = []
    for same in alike.values():
        first, size = same[0], 1
        try:
            seconds = estimate_seconds(first.group.prepared.problem, first.run, room.timed_on)
        except Exception:
            # The worker will meet the same error, and there it is retried and recorded.
            seconds = 1.0
        torch.cuda.empty_cache()
        if room.device == "cuda" and first.run.model.stackable and first.run.model.name not in room.unstackable:
            same.sort(key=lambda planned: planned.run.loss.label)
            most = _fitting(first.group.prepared.problem, first.run, room.free_bytes)
            size = math.ceil(len(same) / max(math.ceil(len(same) / most), math.ceil(room.workers / len(alike))))
        packs += [Pack(same[start : start + size], seconds) for start in range(0, len(same), size)]
    return sorted(packs, key=lambda pack: -pack.seconds)
