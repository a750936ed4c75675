"""From runs to outcomes: every fold, every candidate learning rate, in packs that fit in memory."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from rulloss.data.sequences import Fold, Problem
from rulloss.training.applying import WITNESS_STEPS, witness_of
from rulloss.training.censoring import labelled_fold
from rulloss.training.loop import Fit, fit
from rulloss.training.recipe import Run, Status

# torch's random numbers belong to the process, so two runs at once in one process would not be repeatable.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Candidate:
    fold: int
    learning_rate: float
    validation_loss: float
    chosen: bool


@dataclass(frozen=True)
class Outcome:
    fits: list[Fit]
    """One for each fold."""
    preparations: list[dict[str, object]]
    candidates: list[Candidate]
    seconds: float
    n_inputs: int
    """Of the first fold."""
    witness: list[float]
    """For a user's model, what the first fit gives for fixed inputs."""

    @property
    def status(self) -> Status:
        return max((each.status for each in self.fits), key=list(Status).index)


def candidate_factors(count: int) -> list[float]:
    """Half a decade apart, around the recipe's own rate."""
    return [10 ** ((index - count // 2) / 2) for index in range(count)]


def train(
    problem: Problem, runs: list[Run], device: str, between_epochs: Callable[[], None] = lambda: None
) -> list[Outcome]:
    """The runs must have one `shape`. Each outcome's time is an equal share of the pack's."""
    with _ONE_AT_A_TIME:
        torch.set_num_threads(1)
        started = time.perf_counter()
        fits: list[list[Fit]] = [[] for _ in runs]
        candidates: list[list[Candidate]] = [[] for _ in runs]
        preparations, shapes = [], []
        for index in range(problem.folds):
            fold = labelled_fold(problem, index, device, between_epochs)
            preparations.append(fold.preparation)
            shapes.append((min(WITNESS_STEPS, int(fold.train.lengths.max())), fold.train.inputs.shape[1]))
            tried = [
                _fit_in_memory([_at_rate(run, factor) for run in runs], fold, problem.scale, device, between_epochs)
                for factor in candidate_factors(runs[0].recipe.tune)
            ]
            del fold
            for own_fits, own_candidates, own in zip(fits, candidates, zip(*tried, strict=True), strict=True):
                best = min(
                    own,
                    key=lambda each: (list(Status).index(each.status), np.nan_to_num(each.validation_loss, nan=np.inf)),
                )
                own_fits.append(replace(best, prediction=problem.bounded(best.prediction)))
                if len(own) > 1:
                    own_candidates += [Candidate(index, c.learning_rate, c.validation_loss, c is best) for c in own]
        seconds = (time.perf_counter() - started) / len(runs)
        return [
            Outcome(own, preparations, tried, seconds, shapes[0][1], _witness(run, own[0], shapes[0]))
            for run, own, tried in zip(runs, fits, candidates, strict=True)
        ]


def _witness(run: Run, first: Fit, shape: tuple[int, int]) -> list[float]:
    if run.model.built_in or first.status != Status.OK:
        return []
    return witness_of(run.model, run.model_settings, run.seed, first.weights, shape)


def _at_rate(run: Run, factor: float) -> Run:
    return replace(run, recipe=replace(run.recipe, learning_rate=run.recipe.learning_rate * factor))


def _fit_in_memory(
    runs: list[Run], fold: Fold, scale: float, device: str, between_epochs: Callable[[], None]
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
