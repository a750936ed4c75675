"""From runs to outcomes: every fold, every candidate learning rate, in packs that fit in memory."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rulloss.data.sequences import Problem
from rulloss.status import Status
from rulloss.training.applying import WITNESS_STEPS, loss_witness_of, witness_of
from rulloss.training.folds import Folds, groups_of
from rulloss.training.loop import Fit, fit
from rulloss.training.loss_weights import own_of
from rulloss.training.recipe import Job, RunSpec, fit_seed

if TYPE_CHECKING:
    from rulloss.scoring.assessment import Uncertainty

MOST_SHOWN = 16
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
    seconds: float = 0.0
    preparations: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    witness: list[float] = field(default_factory=list)
    """For a user's model, what the first fit gives for fixed inputs."""
    loss_witness: list[float] = field(default_factory=list)
    learnt: dict[str, Any] = field(default_factory=dict)
    """The loss's own weights, if they are few, as the mean over the fits."""
    error: str = ""
    prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    cv_prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For the steps of the test set, and of all that is scored across folds. Workers know neither, and leave these."""
    lowest: np.ndarray = field(default_factory=lambda: np.empty(0))
    """And this, which `Prepared.over_lives` gives."""
    uncertainty: "Uncertainty | None" = None
    """And this, unless the run diverged."""

    @property
    def status(self) -> Status:
        return max((each.status for each in self.fits), key=lambda status: status.rank, default=Status.FAILED)


@dataclass(frozen=True)
class _Tried:
    """What is kept of a job once its fold is gone."""

    fits: Sequence[Fit]
    """One for each learning rate."""
    preparation: dict[str, Any]
    longest_unit: int
    n_inputs: int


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
        started = time.perf_counter()
        by_run: list[dict[int, _Tried]] = [{} for _ in runs]
        deals, deal_of = np.unique([problem.deal(run.seed) for run in runs], return_inverse=True)
        by_deal = [groups_of(problem, deal, device, between_epochs) for deal in deals.tolist()]
        for groups in zip_longest(*by_deal, fillvalue={}):
            for pack in _packs(runs, [groups[each] for each in deal_of]):
                tried = _tried(list(pack.values()), device, between_epochs)
                for (place, index), each in zip(pack, tried, strict=True):
                    by_run[place][index] = each
                # Its folds may be large, and the next are about to be made.
                pack.clear()
        seconds = (time.perf_counter() - started) / len(runs)
        return [
            _result(run, [by_fold[index] for index in range(problem.folds)], seconds)
            for run, by_fold in zip(runs, by_run, strict=True)
        ]


def _packs(runs: list[RunSpec], groups: list[Folds]) -> list[dict[tuple[int, int], Job]]:
    """The jobs that train together, by their run's place and their fold's number. Each run has its group of folds."""
    model, packs = runs[0].model, defaultdict[object, dict[tuple[int, int], Job]](dict)
    # A user's model is known to run under vmap only where it has been given a pack.
    stacks = model.stackable and (model.built_in or len(runs) > 1)
    for place, (run, group) in enumerate(zip(runs, groups, strict=True)):
        for index, fold in group.items():
            alike: object = (fold.train.inputs.shape[1], fold.validation is None, tuple(group), run.loss.form)
            alike = alike if stacks else (place, index)
            packs[alike][place, index] = Job(run, fold, fit_seed(run.seed, index))
    return list(packs.values())


def _tried(jobs: list[Job], device: str, between_epochs: Callable[[], None]) -> list[_Tried]:
    by_rate = [
        _fit_in_memory([replace(job, run=_at_rate(job.run, factor)) for job in jobs], device, between_epochs)
        for factor in candidate_factors(jobs[0].run.recipe.tune)
    ]
    return [
        _Tried(fits, job.fold.preparation, int(job.fold.train.lengths.max()), job.fold.train.inputs.shape[1])
        for job, fits in zip(jobs, zip(*by_rate, strict=True), strict=True)
    ]


def _result(run: RunSpec, by_fold: list[_Tried], seconds: float) -> RunResult:
    kept, first = [_best(each.fits) for each in by_fold], by_fold[0]
    candidates = [
        Candidate(index, each.learning_rate, each.validation_loss, each is kept[index])
        for index, tried in enumerate(by_fold if run.recipe.tune > 1 else [])
        for each in tried.fits
    ]
    witness = []
    if not run.model.built_in and kept[0].status == Status.OK:
        shape = min(WITNESS_STEPS, first.longest_unit), first.n_inputs
        witness = witness_of(run.model, run.built_with, run.seed, kept[0].weights, shape)
    read_by_user = run.loss.outputs > 1 and not run.loss.definition.built_in and kept[0].status == Status.OK
    of_loss = loss_witness_of(run.loss, kept[0].weights) if read_by_user else []
    own = [own_of(each.weights) for each in kept]
    few = [name for name, weights in own[0].items() if weights.numel() <= MOST_SHOWN]
    learnt = {name: np.mean([each[name].numpy() for each in own], 0).tolist() for name in few}
    return RunResult(kept, seconds, [each.preparation for each in by_fold], candidates, witness, of_loss, learnt)


def _at_rate(run: RunSpec, factor: float) -> RunSpec:
    return replace(run, recipe=replace(run.recipe, learning_rate=run.recipe.learning_rate * factor))


def _fit_in_memory(jobs: list[Job], device: str, between_epochs: Callable[[], None]) -> list[Fit]:
    """Halve the pack for as long as the device runs out of memory."""
    try:
        return fit(jobs, device, between_epochs)
    except torch.OutOfMemoryError:
        if len(jobs) == 1:
            raise
    # Outside the handler, so that the failed attempt's tensors are free.
    torch.cuda.empty_cache()
    halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
    return [each for half in halves for each in _fit_in_memory(half, device, between_epochs)]
