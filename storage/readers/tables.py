"""The one step through which every table is read: from a file of any form to named columns."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import fastexcel
import polars as pl
import polars.selectors as of_type

from rulloss.errors import UserError
from rulloss.storage.readers.cells import Table, check_size, cleaned, empty, key, named, table_in
from rulloss.storage.readers.delimited import cells_of, text_of
from rulloss.storage.readers.files import File
from rulloss.storage.readers.workbooks import table_in_book

_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "W-SUN": "w", "D": "d", "h": "h", "min": "m", "s": "s"}
_PERIODS |= {"H": "h", "T": "m", "S": "s"}
"""Polars' name for each frequency of pandas."""


def _started(name: str, kind: pl.Extension, file: str) -> pl.Expr:
    """The start of each of pandas' periods. It counts them from 1970, and weeks from two Mondays before."""
    if (size := _PERIODS.get(frequency := json.loads(kind.ext_metadata() or "{}").get("freq"))) is None:
        raise UserError(f"{file}: '{name}' has periods of {frequency}. Make dates of them with pandas' to_timestamp.")
    first = datetime(1969, 12, 22) if size == "w" else datetime(1970, 1, 1)
    return pl.lit(first).dt.offset_by(pl.col(name).ext.storage().cast(pl.String) + size).alias(name)


def _typed(scan: pl.LazyFrame, name: str) -> Table:
    """From Parquet, or a data frame."""
    schema = scan.collect_schema()
    check_size(name, scan.select(pl.len()).collect().item(), len(schema))
    extended = {column: kind for column, kind in schema.items() if isinstance(kind, pl.Extension)}
    periods = {column: kind for column, kind in extended.items() if kind.ext_name() == "pandas.period"}
    unreadable = (c for c, kind in schema.items() if kind.is_nested() or kind == pl.Binary or c in extended)
    typed = scan.with_columns(
        *(_started(column, kind, name) for column, kind in periods.items()),
        # As empty columns, which ingest lists as left out.
        *(pl.lit(None, pl.String).alias(column) for column in unreadable if column not in periods),
    ).collect()
    if typed.is_empty():
        raise empty(name)
    dates = of_type.date() | of_type.datetime()
    cells = typed.with_columns(
        (~(of_type.float() | dates | of_type.duration())).cast(pl.String),
        of_type.float().fill_nan(None),
        dates.cast(pl.Datetime("us", "UTC")).dt.replace_time_zone(None),
    )
    return Table(name, named(cleaned(cells), cells.columns, name), True)


def _without_comments(table: Table, ids: str) -> Table:
    """A row that starts with '# ' is data if that can be part of a name, and no other row has the name without it."""
    first = table.cells[:, 0]
    if first.dtype != pl.String or not (marked := first.str.contains(r"^#\s").fill_null(False)).any():
        return table
    others = first.filter(~marked).drop_nulls()
    if key(first.name) == key(ids) or (table.has_header and not others.str.contains(r"^[-+]?\d").any()):
        marked &= first.str.strip_chars_start("# \t").is_in(others.implode())
        marked |= table.cells[:, 1:].select(~pl.any_horizontal(pl.all().str.contains(r"^[-+]?\d"))).to_series()
    return table.only(~marked.fill_null(True), "that start with #, as comments")


def table_of_text(text: str, name: str, wanted: Sequence[str] = ()) -> Table:
    return table_in(cells_of(text, name), name, wanted)


def read_table(
    file: File, wanted: Sequence[str] = (), sheets: Sequence[str] = (), strict: bool = True, ids: str = ""
) -> Table:
    """`wanted` names columns that the caller expects, which helps to find the header, and `ids` that of any ids.

    Unless `strict`, a workbook need not have the sheets.
    """
    data = [file.read()]
    digest = hashlib.sha256(data[0]).hexdigest()
    try:
        if file.frame is not None:
            table = _typed(file.frame.lazy(), file.name)
            digest = hashlib.sha256(
                repr(table.cells.columns).encode() + table.cells.hash_rows().to_numpy().tobytes()
            ).hexdigest()
        elif file.suffix in (".parquet", ".pq"):
            table = _typed(pl.scan_parquet(io.BytesIO(data.pop())), file.name)
        elif file.is_workbook:
            table = table_in_book(data.pop(), file.name, wanted, sheets, strict)
        else:
            # Handed on with no reference left here, so that a large file's bytes are freed once decoded.
            table = _without_comments(
                table_in(cells_of(text_of(data.pop(), file.name), file.name), file.name, wanted), ids
            )
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
        raise UserError(f"{file.name} is damaged, or not what its ending says: {str(error).splitlines()[0]}") from None
    return replace(table, checksum=digest)
