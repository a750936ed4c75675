"""Executions of studies in the store: their state, their results as they land, and their analysis."""

import secrets
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import SIMULATED
from rulloss.errors import UserError
from rulloss.evaluation.changes import Tables
from rulloss.evaluation.trials import Row
from rulloss.storage import parquet
from rulloss.storage.schema import ANALYSIS
from rulloss.storage.store import Store, leased, locked


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def state(store: Store, study_id: str) -> Row:
    return parquet.read(store.study(study_id) / "study.parquet").row(0, named=True)


def _set_state(store: Store, row: Row) -> None:
    with store.writing(store.study(row["study_id"]) / "study.parquet") as file:
        parquet.write(file, parquet.frame("studies", [row]))


def results(store: Store, study_id: str) -> pl.DataFrame:
    parts = map(parquet.read, sorted(store.study(study_id).glob("results-*.parquet")))
    return parquet.frame("results", pl.concat([parquet.frame("results", []), *parts], how="diagonal"))


def _counts(rows: pl.DataFrame) -> Row:
    runs = rows.unique("run_id")
    failed, reused = int((runs["status"] == "failed").sum()), int(runs["reused"].sum())
    return {"trained": len(runs) - reused - failed, "reused": reused, "failed": failed}


def update(store: Store, study_id: str, status: str) -> None:
    row = state(store, study_id) | _counts(results(store, study_id)) | {"status": status}
    _set_state(store, row | {"finished_at": None if status == "running" else now()})


def add_warnings(store: Store, study_id: str, warnings: Sequence[str]) -> None:
    row = state(store, study_id)
    _set_state(store, row | {"warnings": [*row["warnings"], *warnings]})


def restore_state(store: Store, study_id: str, warnings: Sequence[str]) -> None:
    """From the rest of its folder."""
    started_at = datetime.strptime(study_id[:15], "%Y%m%d-%H%M%S")
    warning = "The record of this study was damaged. Its name, its settings and its own warnings are lost."
    runs = results(store, study_id)
    simulated = runs["dataset"].is_in(SIMULATED).any()
    row = {"study_id": study_id, "name": "unknown", "started_at": started_at, "simulated": simulated, "notes": []}
    status = "failed" if "failed" in runs["status"] else "completed" if study_id in analysed(store) else "crashed"
    warnings = [warning, *warnings, *(["SIMULATED DATA was used."] if simulated else [])]
    _set_state(store, row | _counts(runs) | {"status": status, "warnings": warnings})


def mark_crashed(store: Store, study_id: str) -> None:
    if study_id in store.study_ids() and state(store, study_id)["status"] == "running":
        update(store, study_id, "crashed")


@contextmanager
def started(store: Store, **row: Any) -> Iterator[str]:
    """The new study's id. Its lease is held meanwhile, by which others can tell that it is alive."""
    time = now()
    study_id = f"{time:%Y%m%d-%H%M%S}-{time.microsecond // 4096:02x}{secrets.token_hex(2)}"
    with leased(store.locks / f"study-{study_id}"):
        # Waits for a prune that is under way. One that starts later sees the lease.
        with locked(store.locks / "prune"):
            _set_state(store, row | {"study_id": study_id, "started_at": time, "status": "running"})
        yield study_id


def add_results(store: Store, study_id: str, rows: list[Row]) -> None:
    """Files are only ever added, so that a query under way never meets one that has changed."""
    name = f"results-{now():%Y%m%d%H%M%S%f}-{uuid.uuid4().hex[:6]}.parquet"
    with store.writing(store.study(study_id) / name) as file:
        parquet.write(file, parquet.frame("results", [row | {"study_id": study_id} for row in rows]))


def save_analysis(store: Store, study_id: str, tables: Tables) -> None:
    with store.writing(store.study(study_id) / "analysis") as folder:
        for name, rows in tables.items():
            if rows:
                parquet.write(
                    folder / f"{name}.parquet", parquet.frame(name, [r | {"study_id": study_id} for r in rows])
                )


def analysed(store: Store) -> list[str]:
    """Every analysis has these two tables, unless they were damaged."""
    needed = [Path("analysis", f"{name}.parquet") for name in ("summary", "study_datasets")]
    return [each for each in store.study_ids() if all((store.study(each) / file).exists() for file in needed)]


def latest(store: Store) -> str:
    if not (finished := analysed(store)):
        raise UserError("No study has finished in this store. Start one with `rulloss run`.")
    return finished[-1]


def analysis(store: Store, study_id: str) -> dict[str, pl.DataFrame]:
    if study_id not in analysed(store):
        fault = (
            "has no findings, since it did not finish or they were damaged. Run it again"
            if study_id in store.study_ids()
            else "is not in the store"
        )
        raise UserError(
            f'The study {study_id} {fault}. To list them: rulloss sql "SELECT study_id, name, status FROM studies"'
        )
    return {name: _table(store, study_id, name) for name in ANALYSIS}


def _table(store: Store, study_id: str, name: str) -> pl.DataFrame:
    file = store.study(study_id) / "analysis" / f"{name}.parquet"
    return parquet.frame(name, parquet.read(file) if file.exists() else [])


def recommended_runs(store: Store, study_id: str) -> dict[str, Row]:
    """By dataset, the first sound seed of the loss advised for the first metric, in the first unstressed variant."""
    sound = results(store, study_id).filter(status="ok").sort("seed")
    keys = ["dataset", "variant", "loss"]
    advised = _table(store, study_id, "recommendations").select(keys).join(sound, keys, maintain_order="left_right")
    return {run["dataset"]: run for run in advised.unique("dataset", keep="first", maintain_order=True).to_dicts()}
