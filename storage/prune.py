"""Freeing the space of old studies. It needs no room itself, so it also works on a full disk."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rulloss.errors import UserError
from rulloss.records import StudyState
from rulloss.status import StudyStatus
from rulloss.storage import reports, studies
from rulloss.storage.repair import FILES_OF_SOME_RUNS, RUN_FILES, lost_results
from rulloss.storage.store import Store, is_held, locked

_STUDY_FILES = ("study.parquet", "results-*.parquet", "analysis/*.parquet")
_FORGET = "forget-"
_RUN_FILES = (*RUN_FILES, *FILES_OF_SOME_RUNS)


@dataclass(frozen=True)
class Execution:
    state: StudyState
    datasets: list[str]
    run_ids: set[str]


@dataclass(frozen=True)
class Pruned:
    executions: list[Execution]
    run_ids: list[str]
    size: int


def _files_in(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if not file.is_dir()]


def _is_all_ours(folder: Path, patterns: tuple[str, ...]) -> bool:
    """A file manager's hidden files are nobody's."""
    return all(file.name.startswith(".") or any(map(file.match, patterns)) for file in _files_in(folder))


def _old_and_kept(store: Store, keep: int, days: float) -> tuple[list[Execution], list[Execution]]:
    newer, with_model = Counter[tuple[str, str]](), set[str]()
    old, kept = list[Execution](), list[Execution]()
    for study_id in reversed(store.study_ids()):
        state, results = studies.state(store, study_id), studies.results(store, study_id)
        execution = Execution(state, sorted(set(results["dataset"])), set(results["run_id"]))
        places = [(state.name, dataset) for dataset in ("", *execution.datasets)]
        modelled = (
            studies.recommended_runs(store, study_id).keys() if state.status == StudyStatus.COMPLETED else set[str]()
        )
        stays = (
            studies.now() - state.started_at < timedelta(days)
            or any(newer[place] < keep for place in places)
            or (keep > 0 and not modelled <= with_model)
            or not _is_all_ours(store.study(study_id), _STUDY_FILES)
        )
        (kept if stays else old).append(execution)
        with_model.update(modelled)
        if state.status == StudyStatus.COMPLETED:
            newer.update(places)
    return old, kept


def to_forget(store: Store) -> dict[str, Path]:
    """The flow runs of pruned executions that Prefect still has, each with the empty file that says so."""
    return {file.name.removeprefix(_FORGET): file for file in store.locks.glob(f"{_FORGET}*")}


def prune(store: Store, keep: int, days: float, dry_run: bool) -> Pruned:
    """An execution goes if it is older than `days`, and `keep` newer ones of its name have each of its datasets."""
    with locked(store.locks / "prune"):
        if any(map(is_held, store.locks.glob("study-*"))):
            raise UserError("A study is running, and may be about to reuse an old run. Prune when it has ended.")
        old, kept = _old_and_kept(store, keep, days)
        used = {run_id for execution in kept for run_id in execution.run_ids}
        if any(lost_results(execution.state.warnings) for execution in kept):
            # Any run may be one of its own.
            used = set(store.run_ids())
        # A young run that no study names is from one that was killed, and will be reused when that is run again.
        oldest_kept = time.time() - timedelta(days).total_seconds()
        run_ids = [
            run_id
            for run_id in store.run_ids()
            if run_id not in used
            and store.run(run_id).stat().st_mtime <= oldest_kept
            and _is_all_ours(store.run(run_id), _RUN_FILES)
        ]
        study_ids = [execution.state.study_id for execution in old]
        report_files = [file for study_id in study_ids for file in reports.untouched_files(store, study_id)]
        # Studies first, so that no view ever names a run that is gone.
        folders = [*map(store.study, study_ids), *map(store.run, run_ids)]
        size = sum(file.stat().st_size for file in [*report_files, *(f for each in folders for f in _files_in(each))])
        if not dry_run:
            for flow_run_id in filter(None, (execution.state.flow_run_id for execution in old)):
                (store.locks / f"{_FORGET}{flow_run_id}").touch()
            for file in report_files:
                file.unlink()
            for report in map(store.report, study_ids):
                for folder in (report / "tables", report / "figures", report):
                    with suppress(OSError):
                        folder.rmdir()
            for folder in folders:
                store.remove(folder)
    return Pruned(old, run_ids, size)
