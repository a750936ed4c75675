"""The tasks that get a study its runs: from the store, or from the workers."""

import threading
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from prefect import task
from prefect.cache_policies import NO_CACHE

from rulloss.evaluation.results import Record, compared_metrics, trial_of
from rulloss.evaluation.trials import Row, Trial, Trials
from rulloss.fingerprint import digest
from rulloss.storage import repair, runs, studies
from rulloss.storage.store import Damaged, Store
from rulloss.study.packs import Pack
from rulloss.study.plan import Plan, Planned
from rulloss.tasks.workers import MOST_TRIES, Crash, Workers
from rulloss.training.runs import Outcome

FLUSH_SECONDS = 5


class Ledger:
    """A study's finished runs. They reach the views a few seconds' worth at a time, which keeps the files few."""

    def __init__(self, store: Store, plan: Plan, study_id: str, reusable: dict[str, Planned]) -> None:
        self.store, self.plan, self.study_id = store, plan, study_id
        self.reusable = reusable
        self.warnings: list[str] = []
        self._metrics = compared_metrics(plan)
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, planned in enumerate(plan.runs):
            self._places[planned.run_id].append(place)
        self._trials: dict[int, Trial] = {}
        self._unwritten: list[Row] = []
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._flushed = self._started

    def add(self, run_id: str, record: Record, reused: bool = False, stored_as: str = "") -> None:
        """One run can stand in several variants."""
        for place in self._places[run_id]:
            planned = replace(self.plan.runs[place], run_id=stored_as or run_id)
            trial = trial_of(planned, record, reused, self._metrics)
            with self._lock:
                self._trials[place] = trial
                self._unwritten.append(trial.row)

    def flush_if_due(self) -> None:
        now = time.monotonic()
        if now - self._flushed > max(FLUSH_SECONDS, (now - self._started) / 10):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._unwritten:
                studies.add_results(self.store, self.study_id, self._unwritten)
                self._unwritten, self._flushed = [], time.monotonic()

    def trials(self) -> Trials:
        """In the plan's order, whatever order they finished in."""
        trials: Trials = {}
        for place, trial in sorted(self._trials.items()):
            trials.setdefault(self.plan.runs[place].group, {}).setdefault(trial.loss, {})[trial.seed] = trial
        return trials


class Job:
    """A pack on its way to the workers. A plain class, since Prefect would walk a dataclass's fields."""

    def __init__(self, pack: Pack, ledger: Ledger, workers: Workers) -> None:
        self.pack, self.ledger, self.workers = pack, ledger, workers
        self.failures: list[tuple[str, str]] = []
        """The worker and the error of each failed try."""

    def trained(self) -> list[Outcome]:
        try:
            return self.workers.train(self.pack, self.failures)
        except Crash as crash:
            crash.may_retry = self.workers.may_retry(self.failures)
            raise


def _worth_retrying(_: object, __: object, state: Any) -> bool:
    return isinstance(state.data, Crash) and state.data.may_retry


def _same(one: Record, other: Record) -> bool:
    return one.status == other.status and np.array_equal(one.prediction, other.prediction, equal_nan=True)


def _stored(ledger: Ledger, planned: Planned) -> Record | None:
    """A damaged run is set aside, which makes room for a new one."""
    try:
        return runs.load(ledger.store, planned.run_id) if runs.exists(ledger.store, planned.run_id) else None
    except Damaged as damage:
        moved = repair.set_run_aside(ledger.store, planned.run_id, damage.file)
        ledger.warnings.append(f"{planned.title} was trained again. {moved}")
        return None


@task(
    task_run_name="{job.pack.title}", retries=MOST_TRIES - 1, retry_condition_fn=_worth_retrying, cache_policy=NO_CACHE
)
def train(job: Job) -> None:
    ledger, store = job.ledger, job.ledger.store
    for planned, outcome in zip(job.pack.runs, job.trained(), strict=True):
        record, stored_as = runs.record_of(outcome), planned.run_id
        if fault := max(fit.graph_fault for fit in outcome.fits):
            ledger.warnings.append(f"A CUDA graph could not be captured, so a pack trained more slowly: {fault}")
        if (stored := _stored(ledger, planned)) and not _same(record, stored):
            # Trained again to another result, as on a GPU. The stored run belongs to other studies, and stays.
            stored_as = digest(stored_as, ledger.study_id)
        runs.save(store, ledger.plan, replace(planned, run_id=stored_as), outcome)
        ledger.add(planned.run_id, record, stored_as=stored_as)


@task(
    task_run_name="recheck {job.pack.title}",
    retries=MOST_TRIES - 1,
    retry_condition_fn=_worth_retrying,
    cache_policy=NO_CACHE,
)
def recheck(job: Job) -> str:
    """How a stored run, trained again, differs from what is stored; nothing if it is the same."""
    fresh, stored = runs.record_of(job.trained()[0]), runs.load(job.ledger.store, job.pack.runs[0].run_id)
    if fresh.status != stored.status:
        return f"it was {stored.status}, and is now {fresh.status}"
    gap = float(np.sqrt(np.mean(np.square(fresh.prediction - stored.prediction))))
    # A GPU rounds a run differently in and out of a pack, and training magnifies that.
    close = job.workers.device == "cuda" and not gap > 0.1 * np.std(stored.prediction)
    return "" if close or _same(fresh, stored) else f"its predictions moved by {gap:.3g} (root mean square)"


@task(name="reuse", task_run_name="reuse stored runs", cache_policy=NO_CACHE)
def reuse(ledger: Ledger) -> None:
    for run_id, planned in list(ledger.reusable.items()):
        if record := _stored(ledger, planned):
            ledger.add(run_id, record, reused=True)
        else:
            del ledger.reusable[run_id]
    ledger.flush()
