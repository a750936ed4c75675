"""Executions of studies in the store: their state, their results as they land, and their analysis."""

import secrets
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from rulloss.errors import UserError
from rulloss.records import Analysis, StudyState, Trial
from rulloss.status import Status, StudyStatus
from rulloss.storage import parquet
from rulloss.storage.schema import ANALYSIS
from rulloss.storage.store import Damaged, Store, leased, locked


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def new_id() -> str:
    time = now()
    return f"{time:%Y%m%d-%H%M%S}-{time.microsecond // 4096:02x}{secrets.token_hex(2)}"


def state(store: Store, study_id: str) -> StudyState:
    row = parquet.read(store.study(study_id) / "study.parquet").row(0, named=True)
    row["status"] = StudyStatus(row["status"])
    return StudyState(**{name: value for name, value in row.items() if value is not None})


def set_state(store: Store, new: StudyState) -> None:
    with store.writing(store.study(new.study_id) / "study.parquet") as file:
        parquet.write(file, parquet.of_records("studies", [new]))


def results(store: Store, study_id: str) -> pl.DataFrame:
    parts = map(parquet.read, sorted(store.study(study_id).glob("results-*.parquet")))
    return parquet.frame("results", pl.concat([parquet.frame("results"), *parts], how="diagonal"))


def _counted(store: Store, old: StudyState) -> StudyState:
    runs = results(store, old.study_id).unique("run_id")
    failed, reused = int((runs["status"] == Status.FAILED).sum()), int(runs["reused"].sum())
    return replace(old, trained=len(runs) - reused - failed, reused=reused, failed=failed)


def update(store: Store, study_id: str, status: StudyStatus) -> None:
    finished_at = None if status == StudyStatus.RUNNING else now()
    set_state(store, replace(_counted(store, state(store, study_id)), status=status, finished_at=finished_at))


def add_warnings(store: Store, study_id: str, warnings: Sequence[str]) -> None:
    old = state(store, study_id)
    set_state(store, replace(old, warnings=[*old.warnings, *warnings]))


def add_note(store: Store, study_id: str, note: str) -> None:
    old = state(store, study_id)
    set_state(store, replace(old, notes=[*old.notes, note]))


def restore_state(store: Store, study_id: str, warnings: Sequence[str]) -> None:
    """From the rest of its folder."""
    lost = "The record of this study was damaged. Its name, its settings and its own warnings are lost."
    simulated = bool(table(store, study_id, "study_datasets")["simulated"].any())
    warnings = [lost, *warnings, *(["SIMULATED DATA was used."] if simulated else [])]
    started_at = datetime.strptime(study_id[:15], "%Y%m%d-%H%M%S")
    restored = _counted(store, StudyState(study_id=study_id, name="unknown", started_at=started_at, warnings=warnings))
    status = StudyStatus.COMPLETED if is_analysed(store, study_id) else StudyStatus.CRASHED
    set_state(store, replace(restored, simulated=simulated, status=StudyStatus.FAILED if restored.failed else status))


def mark_crashed(store: Store, study_id: str) -> None:
    if study_id in store.study_ids() and state(store, study_id).status == StudyStatus.RUNNING:
        update(store, study_id, StudyStatus.CRASHED)


@contextmanager
def started(store: Store, new: StudyState) -> Iterator[None]:
    """Its lease is held meanwhile, by which others can tell that it is alive."""
    with leased(store.locks / f"study-{new.study_id}"):
        # Waits for a prune that is under way. One that starts later sees the lease.
        with locked(store.locks / "prune"):
            set_state(store, new)
        yield


def add_results(store: Store, study_id: str, trials: list[Trial]) -> None:
    """Files are only ever added, so that a query under way never meets one that has changed."""
    name = f"results-{now():%Y%m%d%H%M%S%f}-{uuid.uuid4().hex[:6]}.parquet"
    with store.writing(store.study(study_id) / name) as file:
        parquet.write(file, parquet.of_records("results", trials, study_id=study_id))


def tables_of(analysis: Analysis, **shared: str) -> dict[str, pl.DataFrame]:
    return {view: parquet.of_records(view, rows, **shared) for view, rows in vars(analysis).items()}


def save_analysis(store: Store, study_id: str, tables: dict[str, pl.DataFrame]) -> None:
    with store.writing(store.study(study_id) / "analysis") as folder:
        for view, rows in tables.items():
            if len(rows):
                parquet.write(folder / f"{view}.parquet", rows)


def _file(store: Store, study_id: str, view: str) -> Path:
    return store.study(study_id) / "analysis" / f"{view}.parquet"


def table(store: Store, study_id: str, view: str) -> pl.DataFrame:
    file = _file(store, study_id, view)
    return parquet.frame(view, parquet.read(file) if file.exists() else None)


def is_analysed(store: Store, study_id: str) -> bool:
    """Every analysis has these two tables, unless they were damaged."""
    return all(_file(store, study_id, view).exists() for view in ("summary", "study_datasets"))


def analysed(store: Store) -> list[str]:
    return [each for each in store.study_ids() if is_analysed(store, each)]


def latest(store: Store) -> str:
    if not (finished := analysed(store)):
        raise UserError("No study has finished in this store. Start one with `rulloss run`.")
    return finished[-1]


def analysis(store: Store, study_id: str) -> dict[str, pl.DataFrame]:
    known = study_id in store.study_ids()
    if not (known and is_analysed(store, study_id)):
        fault = "has no findings, since it did not finish or they were damaged. Run it again"
        raise UserError(
            f"The study {study_id} {fault if known else 'is not in the store'}. "
            'To list them: rulloss sql "SELECT study_id, name, status FROM studies"'
        )
    return {view: table(store, study_id, view) for view in ANALYSIS}


def recommended_runs(store: Store, study_id: str) -> dict[str, str]:
    return recommended_in(table(store, study_id, "recommendations"), results(store, study_id))


def recommended_in(recommendations: pl.DataFrame, trials: pl.DataFrame) -> dict[str, str]:
    """By dataset, the first sound seed of the loss advised for the first metric, in the first unstressed variant."""
    keys = ["dataset", "variant", "loss"]
    advised = recommendations.unique("dataset", keep="first", maintain_order=True)
    sound = trials.filter(status=Status.OK).sort("seed")
    runs = advised.select(keys).join(sound, keys, maintain_order="left_right")
    return dict(runs.unique("dataset", keep="first", maintain_order=True).select("dataset", "run_id").rows())


def latest_with(store: Store, dataset: str) -> str | None:
    """The latest completed study that has the dataset."""
    for study_id in reversed(store.study_ids()):
        has_it = dataset in table(store, study_id, "study_datasets")["dataset"]
        if has_it and state(store, study_id).status == StudyStatus.COMPLETED:
            return study_id
    return None


def policy_of(store: Store, run_id: str, study_ids: Sequence[str]) -> tuple[float | None, str]:
    """The threshold and rule of the run's loss, for the first cost rate of the latest of these studies that has one."""
    for study_id in reversed(study_ids):
        with suppress(Damaged):
            if _file(store, study_id, "policies").exists():
                policies = table(store, study_id, "policies")
                run = results(store, study_id).filter(run_id=run_id).select("dataset", "variant", "loss")
                if len(own := policies.join(run, run.columns, maintain_order="left")):
                    return own.select("threshold", "rule").row(0)
    return None, ""


def cost_rates_of(store: Store, datasets: Iterable[str]) -> list[str]:
    """For each, the first of the latest study that had one for it."""
    wanted, found = set(datasets), dict[str, str]()
    for study_id in store.study_ids():
        with suppress(Damaged):
            if _file(store, study_id, "policies").exists():
                found |= dict(table(store, study_id, "policies").select("dataset", "metric").reverse().rows())
    return [metric for dataset, metric in found.items() if dataset in wanted]
