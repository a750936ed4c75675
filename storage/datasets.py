"""Datasets in the store: one Parquet file each, which also holds its description."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import polars as pl

from rulloss.data.dataset import Dataset, Request, Shape
from rulloss.data.series_grid import lengths_of
from rulloss.data.steps import as_stamps
from rulloss.storage import first_release, parquet
from rulloss.storage.store import Damaged, Store

_OWN_COLUMNS = {"cmapss": ["subset"], "omni": [], "records": ["dataset", "timestamp"]}


def describe(dataset: Dataset) -> dict[str, Any]:
    """All but the rows, as JSON."""
    return {
        "dataset": dataset.name,
        "table": dataset.table,
        "kind": dataset.kind,
        "source": dataset.origin,
        "checksum": dataset.checksum,
        "simulated": dataset.simulated,
        "request": {name: value for name, value in asdict(dataset.request).items() if value},
        "shape": asdict(dataset.shape),
    }


def described(about: dict[str, Any], rows: pl.DataFrame) -> Dataset:
    def tuples(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

    source, shape = Request(**tuples(about["request"])), Shape(**tuples(first_release.shape_of(about)))
    return Dataset(
        about["dataset"], about["table"], about["kind"], rows, source, about["source"], about["checksum"], shape
    )


def save(store: Store, dataset: Dataset) -> None:
    rows = dataset.rows
    about = describe(dataset) | {
        "units": rows.select("split", "unit").n_unique() if dataset.kind == "fleet" else len(lengths_of(rows)),
        "rows": len(rows),
        "ingested_at": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}",
    }
    if dataset.table == "cmapss":
        rows = rows.with_columns(subset=pl.lit(dataset.name))
    elif dataset.table == "records":
        timestamp = as_stamps(pl.col("time")) if dataset.shape.dated else None
        rows = rows.with_columns(dataset=pl.lit(dataset.name), timestamp=timestamp)
    with store.writing(store.root / "data" / dataset.table / f"{dataset.name}.parquet") as file:
        parquet.write(file, parquet.frame(dataset.table, rows), {"rulloss": json.dumps(about)})


def load(store: Store, name: str) -> Dataset | None:
    if (file := store.dataset_files().get(name)) is None:
        return None
    # Read once, so that the rows and their description are of the same ingest.
    with parquet.reading(file) as data:
        about, rows = json.loads(pl.read_parquet_metadata(data)["rulloss"]), pl.read_parquet(data)
    rows = parquet.frame("omni", rows) if about["table"] == "omni" else rows
    unused = [
        *_OWN_COLUMNS[about["table"]],
        *(["unit"] if about["kind"] == "series" and "id" not in about["request"] else []),
    ]
    unused += [name for name in ("life", "age") if name in rows and not rows[name].count()]
    return described(about, rows.drop(unused, strict=False))


def load_if_whole(store: Store, name: str) -> Dataset | None:
    try:
        return load(store, name)
    except Damaged:
        return None


def version(store: Store) -> dict[str, int]:
    """For each dataset, a number that changes whenever it is stored."""
    return {name: file.stat().st_mtime_ns for name, file in store.dataset_files().items()}
