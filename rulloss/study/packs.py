"""Which runs train together, and how long that will take."""

import math
import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from rulloss.data.sequences import HELD_BYTES, Prepared
from rulloss.study.plan import Planned
from rulloss.training.batching import ROWS_PER_PREDICTION
from rulloss.training.epochs import Epochs
from rulloss.training.feed import Feed
from rulloss.training.loop import build
from rulloss.training.recipe import Job, RunSpec
from rulloss.training.stack import Stack

MAX_PACK, HOST_BYTES = 256, 2**30
_TIMED_STEPS, _OVERHEAD = 3, 1.3


@dataclass(frozen=True)
class Pack:
    runs: list[Planned]
    seconds: float
    """Estimated, on one worker."""

    @property
    def title(self) -> str:
        return self.runs[0].title if len(self.runs) == 1 else f"{self.runs[0].group.dataset} pack of {len(self.runs)}"


def estimate_seconds(prepared: Prepared, run: RunSpec, device: str) -> float:
    """From a few timed passes through the model. Predicting a row costs about a third of training on it."""
    problem, recipe = prepared.problem, run.recipe
    fold = problem.fold(problem.folds // 2)
    together = problem.folds if run.model.stackable and run.model.built_in and problem.fits_at_once else 1
    jobs = [Job(run, fold, run.seed)] * together
    modules = [build(run, fold.train.inputs.shape[1], run.seed) for _ in jobs]
    stack = Stack(modules, device, recipe.stride, run.loss.outputs)
    feed, epochs = Feed([fold.train] * together, stack.batching, device), Epochs(jobs, stack.batching)
    batches, times = next(epochs.on(device, one_shape=False)), []
    torch.set_num_threads(1)
    for rows in [batches[0]] * _TIMED_STEPS:
        started = time.perf_counter()
        stack.gradient(stack(*feed.arguments(rows)).sum())[0].cpu()
        times.append(time.perf_counter() - started)
    per_row = min(times) / stack.predicted_rows(batches[0]).numel()
    trained = sum(stack.predicted_rows(rows).shape[1] for rows in batches)
    validated = len(fold.validation.target) if fold.validation else 0
    one_fit = per_row * (recipe.epochs * (_OVERHEAD * trained + validated / 3) + len(fold.test.target) / 3)
    return one_fit * problem.folds * recipe.tune


def worker_bytes(runs: list[Planned]) -> int:
    """What a worker needs: torch, each dataset as it was sent and unpacked, and the folds that it holds, twice."""
    sizes = {
        each.group.prepared.problem.key: 4 * each.group.prepared.rows * each.group.prepared.n_inputs for each in runs
    }
    return 2**29 + sum(sizes.values()) + 2 * max(*sizes.values(), HELD_BYTES // 2)


def _fitting(prepared: Prepared, run: RunSpec, losses: int, free_bytes: int) -> int:
    """How many runs fit in a GPU's free memory, by a generous guess. The worker halves a pack that still does not."""
    problem, inputs = prepared.problem, prepared.n_inputs
    weights = sum(each.numel() for each in build(run, inputs, run.seed).parameters())
    per_fit = 4 * (
        ROWS_PER_PREDICTION * (inputs + 16 * math.isqrt(weights))
        + (30 + 2 * run.loss.outputs) * prepared.rows
        + 8 * weights
    )
    # Each seed may bring folds of its own, which the worker holds too.
    seeds = HOST_BYTES // problem.fold_bytes // (problem.folds if problem.fits_at_once else 1)
    most = min(MAX_PACK, seeds * losses) if problem.dealt_by_seed else MAX_PACK
    return int(np.clip(0.8 * free_bytes // (per_fit * problem.folds), 1, max(1, most)))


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

    On a CPU a pack is one run, whose bits would otherwise depend on its neighbours. A user's losses get packs of their
    own, since those go without a CUDA graph. Runs of one seed follow each other, since they have the same folds.
    """
    alike: dict[tuple[str, str, bool], list[Planned]] = defaultdict(list)
    for planned in {planned.run_id: planned for planned in runs}.values():
        alike[planned.group.prepared.problem.key, planned.run.shape, planned.run.built_in].append(planned)
    packs = []
    for same in alike.values():
        same.sort(key=lambda planned: planned.run.seed)
        first, size = same[0], 1
        try:
            seconds = estimate_seconds(first.group.prepared, first.run, room.timed_on)
        except Exception:
            # The worker will meet the same error, and there it is retried and recorded.
            seconds = 1.0
        torch.cuda.empty_cache()
        if room.device == "cuda" and first.run.model.stackable and first.run.model.name not in room.unstackable:
            losses = sum(planned.run.seed == first.run.seed for planned in same)
            most = _fitting(first.group.prepared, first.run, losses, room.free_bytes)
            size = math.ceil(len(same) / max(math.ceil(len(same) / most), math.ceil(room.workers / len(alike))))
        by_loss = partial(sorted, key=lambda planned: planned.run.loss.label)
        packs += [Pack(by_loss(same[start : start + size]), seconds) for start in range(0, len(same), size)]
    return sorted(packs, key=lambda pack: -pack.seconds)
