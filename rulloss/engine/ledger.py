"""A study's finished runs."""

import threading
import time
from collections import defaultdict
from dataclasses import replace

from rulloss.evaluation.results import Trials, compared_metrics, trial_of
from rulloss.records import Trial
from rulloss.storage import studies
from rulloss.storage.store import Store
from rulloss.study.plan import Plan
from rulloss.training.runs import RunResult

FLUSH_SECONDS = 5


class Ledger:
    """They reach the views a few seconds' worth at a time, which keeps the files few."""

    def __init__(self, store: Store, plan: Plan, study_id: str) -> None:
        self.store, self.study_id = store, study_id
        self.warnings: list[str] = []
        self._metrics = compared_metrics(plan)
        self.follow(plan)
        self._trials: dict[int, Trial] = {}
        self._unwritten: list[Trial] = []
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._flushed = self._started

    def follow(self, plan: Plan) -> None:
        """It may have grown at its end."""
        self.plan = plan
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, planned in enumerate(plan.runs):
            self._places[planned.run_id].append(place)

    def add(self, run_id: str, result: RunResult, reused: bool = False, stored_as: str = "") -> None:
        """One run can stand in several variants."""
        for place in self._places[run_id]:
            planned = replace(self.plan.runs[place], run_id=stored_as or run_id)
            trial = trial_of(planned, result, reused, self._metrics)
            with self._lock:
                self._trials[place] = trial
                self._unwritten.append(trial)

    def flush_if_due(self) -> None:
        now = time.monotonic()
        if now - self._flushed > max(FLUSH_SECONDS, (now - self._started) / 10):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._unwritten:
                studies.add_results(self.store, self.study_id, self._unwritten)
                self._unwritten, self._flushed = [], time.monotonic()

    def errors(self) -> list[str]:
        """Of the runs that crashed on every try."""
        return list({trial.run_id: trial.error for trial in self._trials.values() if trial.error}.values())

    def trials(self) -> Trials:
        """In the plan's order, whatever order they finished in."""
        trials: Trials = {}
        for place, trial in sorted(self._trials.items()):
            trials.setdefault(self.plan.runs[place].group, {}).setdefault(trial.loss, {})[trial.seed] = trial
        return trials
