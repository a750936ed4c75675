"""Tables to and from Parquet, always with the columns and types of their view."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.records import Record
from rulloss.storage.schema import VIEWS
from rulloss.storage.store import Damaged

_TYPES: dict[str, Any] = {
    "VARCHAR": pl.String,
    "DOUBLE": pl.Float64,
    "BIGINT": pl.Int64,
    "BOOLEAN": pl.Boolean,
    "TIMESTAMP": pl.Datetime("us"),
    "DOUBLE[]": pl.List(pl.Float64),
    "VARCHAR[]": pl.List(pl.String),
}


def schema_of(view: str) -> dict[str, Any]:
    return {name: _TYPES[kind] for name, (kind, _) in VIEWS[view].columns.items()}


def frame(view: str, rows: pl.DataFrame | None = None) -> pl.DataFrame:
    """With all of the view's columns. NaN becomes NULL, which SQL's aggregates understand. Further columns stay."""
    schema = schema_of(view)
    if rows is None:
        return pl.DataFrame(schema=schema)
    own = [
        (pl.col(name) if name in rows.columns else pl.lit(None)).cast(kind).alias(name) for name, kind in schema.items()
    ]
    return rows.with_columns(own).select(*schema, pl.exclude(list(schema))).fill_nan(None)


def checked(view: str, rows: pl.DataFrame, *further: str) -> pl.DataFrame:
    """As `frame`, for writing: a column that no view would show is a mistake."""
    if strangers := set(rows.columns) - {*VIEWS[view].columns, *further}:
        raise KeyError(f"The view {view} has no column {min(strangers)}")
    return frame(view, rows)


def of_records(view: str, records: Iterable[Record], **shared: str) -> pl.DataFrame:
    return pl.DataFrame([each.row() | shared for each in records], schema=schema_of(view)).fill_nan(None)


def write(path: Path, table: pl.DataFrame, metadata: Mapping[str, str] | None = None) -> None:
    """The file is opened here, so that a full disk is an OSError."""
    table.write_parquet(buffer := BytesIO(), metadata=dict(metadata or {}))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(buffer.getbuffer())


@contextmanager
def reading(path: Path) -> Iterator[bytes]:
    """Its bytes, since Polars would take brackets in a path for a pattern, and run_id=... for a column."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise Damaged(path) from None
    try:
        yield data
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise Damaged(path) from None


def read(path: Path) -> pl.DataFrame:
    with reading(path) as data:
        return pl.read_parquet(data)
