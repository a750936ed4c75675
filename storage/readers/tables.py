"""The one step through which every table is read: from a file to named columns of text."""

import csv
import hashlib
import io
import math
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import charset_normalizer
import duckdb
import fastexcel
import polars as pl

from rulloss.errors import UserError, unknown
from rulloss.storage.readers.files import File
from rulloss.storage.readers.sheets import far_corners

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 500, 100_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEAD = 400
_NOT_DATA = re.compile(r"\n(?:#(?:[ \t].*)?|[ \t]+|```.*)(?=\n)")
_NUMERIC = re.compile(r"[^A-Za-z\d]{0,5}\d[\d\s.,:/+\-eETZ]*\W*")


def key(name: str) -> str:
    """Column names match whatever their case, and whether blanks or underscores part their words."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass(frozen=True)
class Table:
    name: str
    cells: pl.DataFrame
    """Text, but for the floats of a Parquet file or a data frame. A column without a name is column_1, column_2, ..."""
    has_header: bool
    checksum: str = ""
    dates: tuple[str, ...] = ()
    """The columns that came as dates. Their text is in ISO's form, whatever form was named for files of text."""

    def find(self, name: str) -> str | None:
        return next((column for column in self.cells.columns if key(column) == key(name)), None)

    def column(self, name: str) -> pl.Series:
        if found := self.find(name):
            return self.cells[found]
        raise unknown(f"column of {self.name}", name, self.cells.columns)

    def without(self, words: Iterable[str]) -> "Table":
        """With these words as missing values."""
        text = pl.col(pl.String)
        return (
            replace(self, cells=self.cells.with_columns(pl.when(~text.is_in(list(words))).then(text)))
            if words
            else self
        )

    def renamed(self, pairs: Iterable[str]) -> "Table":
        """All at once, so that two columns can swap names."""
        names: dict[str, str] = {}
        for pair in pairs:
            old, _, new = pair.partition("=")
            if not new.strip():
                raise UserError(f"--rename takes OLD=NEW, not '{pair}'.")
            if names.setdefault(self.column(old).name, new.strip()) != new.strip():
                raise UserError(f"--rename gives '{old}' two names. Give it one.")
        cells = _named(self.cells, [names.get(c, c) for c in self.cells.columns], self.name)
        return replace(self, cells=cells, dates=tuple(names.get(c, c) for c in self.dates))


def _named(cells: pl.DataFrame, names: list[str], file: str) -> pl.DataFrame:
    for name, count in Counter(map(key, names)).items():
        if count > 1:
            raise UserError(f"{file} would have {count} columns named '{name}'. Give each its own name.")
    return pl.DataFrame([column.alias(name) for column, name in zip(cells, names, strict=True)])


def _empty(name: str) -> UserError:
    return UserError(f"{name} is empty: it has no rows of data.")


def _check_size(name: str, rows: int, columns: int, advice: str = "Leave some out.") -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(f"{name} has {count:,} {what}, and the limit is {limit:,}. {advice}")


def text_of(data: bytes, name: str) -> str:
    # A table of numbers has too few words to judge by: left free, the guess takes sound UTF-8 for Korean.
    matches = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise UserError(f"{name} is not text. Save it as CSV, TSV, Parquet or xlsx.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _delimiter(lines: list[str]) -> str | None:
    """From the body of the table, below any title and above any cut. None stands for blanks."""
    sniffer = csv.Sniffer()
    # A comma comes last, since it may be a decimal mark. DuckDB's sniffer would take it first.
    sniffer.preferred = ["\t", ";", "|", ","]
    body = lines[len(lines) // 3 : -1] or lines
    # Lines from far apart, so that what one unit's name contains is not taken for a separator.
    sample = "".join(line[:20_000] for line in body[:: len(body) // 10 + 1]).replace("'", "")
    try:
        return sniffer.sniff(sample, "\t;|,").delimiter
    except csv.Error:
        return None


def _delimited(text: str, name: str) -> pl.DataFrame:
    text = _NOT_DATA.sub("\n", f"\n{text}\n")[1:]
    head = [match[0] for match in islice(re.finditer(".*\n", text), _HEAD)]
    if not "".join(head).strip():
        return pl.DataFrame()
    _check_size(name, text.count("\n") - _HEAD, 1)
    if (delimiter := _delimiter([line for line in head if line.strip()])) is None:
        text = pl.Series(text.split("\n")).str.strip_chars().str.replace_all(r"\s+", "\t").str.join("\n").item()
        head, delimiter = ["\t".join(line.split()) for line in head], "\t"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        try:
            fields = [next(csv.reader([line], delimiter=delimiter)) for line in head]
            [(width, _)] = Counter(len(each) for each in reversed(fields) if each).most_common(1)
            _check_size(name, text.count("\n") - _HEAD, width)
            (path := Path(folder, "table.csv")).write_text(text, "utf-8")
            del text
            # A title above the table has fewer fields than it. A short line of numbers is not a title, but a fault.
            skip = next(
                i for i, f in enumerate(fields) if len(f) == width or (len(f) > 1 and all(map(_NUMERIC.fullmatch, f)))
            )
            columns = {str(index): "VARCHAR" for index in range(width)}
            return database.read_csv(
                str(path),
                header=False,
                auto_detect=False,
                sep=delimiter,
                quotechar='"',
                escapechar='"',
                skiprows=skip,
                columns=columns,
            ).pl()
        except (duckdb.Error, csv.Error) as error:
            raise UserError(f"{name}{_fault(str(error))}") from None


def _fault(message: str) -> str:
    line = re.search(r"Line: (\d+)", message)
    place = f", line {line[1]}" if line else ""
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        found = "more" if int(counts[2]) > int(counts[1]) else counts[2]
        return (
            f"{place}: {found} fields where other lines have {counts[1]}. The file is cut or damaged; "
            "get it again, or mend that line."
        )
    return f"{place}: this is not a well-formed table. Check its quotes and separators, or save it again as CSV."


def _cleaned(cells: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars()
    cells = cells.with_columns(pl.when(text != "").then(text))
    return cells.filter(pl.any_horizontal(pl.all().is_not_null())) if cells.width else cells


def _headed(cells: pl.DataFrame, name: str, wanted: Iterable[str]) -> Table:
    """The header is the row that names a wanted column, or else the fullest above the numbers."""
    head = [[cell or "" for cell in row] for row in cells.head(_HEAD).iter_rows()]
    numbers = [sum(bool(_NUMERIC.fullmatch(cell)) for cell in row) for row in head]
    usual = sorted(numbers)[len(numbers) // 2]
    keys = set(map(key, wanted)) - {""}
    header = next((i for i, row in enumerate(head[:50]) if keys & set(map(key, row))), None)
    if (
        header is None
        and cells.width > 3
        and head[0][-cells.width + 1 :] in (list(map(str, range(n, n + cells.width - 1))) for n in (0, 1))
    ):
        header = 0
    start = 0 if header is None else header + 1
    first = next(
        (i for i in range(start, len(head)) if numbers[i] and numbers[i] >= (1 if start else usual / 2)), start
    )
    if header is None and first:
        header = max(range(first), key=lambda i: len(set(head[i]) - {""}))
    body = cells[first:]
    names = head[header] if header is not None else [""] * cells.width
    kept = [index for index, each in enumerate(names) if each or body[:, index].count()]
    names = [names[index] or f"column_{index + 1}" for index in kept]
    return Table(name, _named(body[:, kept], names, name), header is not None)


def table_of_text(text: str, name: str, wanted: Iterable[str] = ()) -> Table:
    return _filled(_delimited(text, name), name, wanted)


def _filled(cells: pl.DataFrame, name: str, wanted: Iterable[str]) -> Table:
    cells = _cleaned(cells)
    table = _headed(cells, name, wanted) if len(cells) else None
    if (
        table is None
        or table.cells.is_empty()
        or (len(cells) == 1 and not any(_NUMERIC.fullmatch(c or "") for c in cells.row(0)))
    ):
        raise _empty(name)
    _check_size(name, *table.cells.shape)
    return table


def _typed(scan: pl.LazyFrame, name: str) -> Table:
    """From Parquet, or a data frame."""
    schema = scan.collect_schema()
    _check_size(name, scan.select(pl.len()).collect().item(), len(schema))
    typed = scan.with_columns(
        pl.selectors.duration().dt.total_microseconds() / 1e6,
        # As empty columns, which ingest lists as left out.
        *(
            pl.lit(None, pl.String).alias(name)
            for name, kind in schema.items()
            if kind.is_nested() or kind == pl.Binary
        ),
    ).collect()
    if typed.is_empty():
        raise _empty(name)
    dated = [column for column in typed if column.dtype in (pl.Date, pl.Datetime)]
    text, floats = (~pl.selectors.float()).cast(pl.String), pl.selectors.float().fill_nan(None)
    cells = _cleaned(typed.with_columns(text, floats))
    return Table(name, _named(cells, cells.columns, name), True, dates=tuple(column.name for column in dated))


def _spreadsheet(data: bytes, name: str, wanted: Iterable[str]) -> Table:
    for corner in far_corners(data, name):
        advice = f"Its cells reach to {corner.cell}. Clear any that lie far from the table, or leave some out."
        _check_size(name, corner.rows - _HEAD, corner.columns, advice)
    book = fastexcel.read_excel(data)
    sheets = [book.load_sheet(each, header_row=None, dtypes="string") for each in book.sheet_names]
    for sheet in sheets:
        _check_size(name, sheet.height - _HEAD, sheet.width)
    tables = [_filled(sheet.to_polars(), name, wanted) for sheet in sheets if sheet.height > 1]
    if not tables:
        raise _empty(name)
    matching = [table for table in tables if any(map(table.find, wanted))] or tables
    if len(matching) != 1:
        raise UserError(f"{name} has {len(matching)} sheets with data, where one is needed. Save that sheet alone.")
    return matching[0]


def read_table(file: File, wanted: Iterable[str] = ()) -> Table:
    """`wanted` names columns that the caller expects, which helps to find the header."""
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
        elif file.suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            table = _spreadsheet(data.pop(), file.name, wanted)
        else:
            # Handed on with no reference left here, so that a large file's bytes are freed once decoded.
            table = _filled(_delimited(text_of(data.pop(), file.name), file.name), file.name, wanted)
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
        raise UserError(f"{file.name} is damaged, or not what its ending says: {str(error).splitlines()[0]}") from None
    return replace(table, checksum=digest)
