"""Tables to and from Parquet, always with the columns and types of their view."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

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


def frame(view: str, rows: list[dict[str, Any]] | pl.DataFrame) -> pl.DataFrame:
    """NaN becomes NULL, which SQL's aggregates understand. Further columns of a DataFrame are kept."""
    schema = {name: _TYPES[kind] for name, (kind, _) in VIEWS[view].columns.items()}
    if isinstance(rows, list):
        rows = pl.DataFrame(rows, schema=schema)
    own = [
        (pl.col(name) if name in rows.columns else pl.lit(None)).cast(kind).alias(name) for name, kind in schema.items()
    ]
    return rows.with_columns(own).select(*schema, pl.exclude(list(schema))).fill_nan(None)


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
