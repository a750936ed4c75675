"""From runs to outcomes: every fold, every candidate learning rate, in packs that fit in memory."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from rulloss.data.sequences import Fold, Problem
from rulloss.status import Status
from rulloss.training.applying import WITNESS_STEPS, witness_of
from rulloss.training.censoring import labelled_fold
from rulloss.training.loop import Fit, fit
from rulloss.training.recipe import RunSpec

# torch's random numbers belong to the process, so two runs at once in one process would not be repeatable.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Candidate:
    fold: int
    learning_rate: float
    validation_loss: float
    chosen: bool


@dataclass(frozen=True)
class RunResult:
    fits: list[Fit] = field(default_factory=list)
    """One for each fold, and none if the run crashed."""
    prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For the test steps, fold after fold."""
    seconds: float = 0.0
    preparations: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    witness: list[float] = field(default_factory=list)
    """For a user's model, what the first fit gives for fixed inputs."""
    error: str = ""

    @property
    def status(self) -> Status:
        return max((each.status for each in self.fits), key=lambda status: status.rank, default=Status.FAILED)


def candidate_factors(count: int) -> list[float]:
    """Half a decade apart, around the recipe's own rate."""
    return [10 ** ((index - count // 2) / 2) for index in range(count)]


def _best(tried: Sequence[Fit]) -> Fit:
    return min(tried, key=lambda each: (each.status.rank, np.nan_to_num(each.validation_loss, nan=np.inf)))


def train(
    problem: Problem, runs: list[RunSpec], device: str, between_epochs: Callable[[], None] = lambda: None
) -> list[RunResult]:
    """The runs must have one `shape`. Each result's time is an equal share of the pack's."""
    with _ONE_AT_A_TIME:
        torch.set_num_threads(1)
        # For dropout on a GPU. Each fit seeds the CPU itself.
        torch.cuda.manual_seed_all(runs[0].seed)
        started, preparations, shapes = time.perf_counter(), [], []
        # By run, fold and learning rate.
        tried: list[list[Sequence[Fit]]] = [[] for _ in runs]
        for index in range(problem.folds):
            fold = labelled_fold(problem, index, device, between_epochs)
            preparations.append(fold.preparation)
            shapes.append((min(WITNESS_STEPS, int(fold.train.lengths.max())), fold.train.inputs.shape[1]))
            by_rate = [
                _fit_in_memory([_at_rate(run, factor) for run in runs], fold, problem.scale, device, between_epochs)
                for factor in candidate_factors(runs[0].recipe.tune)
            ]
            del fold
            for own, fits in zip(tried, zip(*by_rate, strict=True), strict=True):
                own.append(fits)
        seconds, results = (time.perf_counter() - started) / len(runs), []
        for run, by_fold in zip(runs, tried, strict=True):
            kept = list(map(_best, by_fold))
            candidates = [
                Candidate(index, each.learning_rate, each.validation_loss, each is kept[index])
                for index, fits in enumerate(by_fold if run.recipe.tune > 1 else [])
                for each in fits
            ]
            prediction = problem.bounded(np.concatenate([each.prediction for each in kept]))
            bare = [replace(each, prediction=np.empty(0)) for each in kept]
            results.append(
                RunResult(bare, prediction, seconds, preparations, candidates, _witness(run, kept[0], shapes[0]))
            )
        return results


def _witness(run: RunSpec, first: Fit, shape: tuple[int, int]) -> list[float]:
    if run.model.built_in or first.status != Status.OK:
        return []
    return witness_of(run.model, run.model_settings, run.seed, first.weights, shape)


def _at_rate(run: RunSpec, factor: float) -> RunSpec:
    return replace(run, recipe=replace(run.recipe, learning_rate=run.recipe.learning_rate * factor))


def _fit_in_memory(
    runs: list[RunSpec], fold: Fold, scale: float, device: str, between_epochs: Callable[[], None]
) -> list[Fit]:
    """Halve the pack for as long as the device runs out of memory."""
    try:
        return fit(runs, fold, scale, device, between_epochs)
    except torch.OutOfMemoryError:
        if len(runs) == 1:
            raise
    # Outside the handler, so that the failed attempt's tensors are free.
    torch.cuda.empty_cache()
    halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    return [each for half in halves for each in _fit_in_memory(half, fold, scale, device, between_epochs)]
