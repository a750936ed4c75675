"""From the bytes of a text file to its cells."""

import csv
import math
import re
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import duckdb
import polars as pl

from rulloss.errors import UserError
from rulloss.storage.readers.cells import HEAD, NUMERIC, check_size

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_DATA = re.compile(r"\n(?:[ \t]+|#|```.*)(?=\n)")
_MARKED = re.compile(r"(?m)^#[ \t].*\n")


def text_of(data: bytes, name: str) -> str:
    # A table of numbers has too few words to judge by: left free, the guess takes sound UTF-8 for Korean.
    matches = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise UserError(f"{name} is not text. Save it as CSV, TSV, Parquet or xlsx.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _delimiter(lines: list[str]) -> str | None:
    """From the body of the table, below any title and above any cut. None stands for blanks."""
    body = [line[:20_000] for line in lines[len(lines) // 3 : -1] or lines]
    # A comma comes last, since it may be a decimal mark. The sniffers of DuckDB and Python get that, or quotes, wrong.
    for delimiter in "\t;|,":
        [(width, count)] = Counter(map(len, csv.reader(body, delimiter=delimiter))).most_common(1)
        if width > 1 and count > 0.8 * len(body) and any(delimiter in line for line in lines[: len(lines) // 3 + 1]):
            return delimiter
    return None


def _head(text: str) -> list[str]:
    return [match[0] for match in islice(re.finditer(".*\n", text), HEAD)]


def engine() -> duckdb.DuckDBPyConnection:
    """Starting it takes longer than reading a small file. While one connection is open, the others share it."""
    return duckdb.connect(":memory:rulloss-readers")


def cells_of(text: str, name: str) -> pl.DataFrame:
    """A line that starts with '# ' is dropped as a comment, unless it has the fields of a row."""
    text = _NOT_DATA.sub("\n", f"\n{text}\n")[1:]
    check_size(name, (count := text.count("\n") - HEAD), 1)
    if not (lines := [line for line in _head(text) if line.strip()]):
        return pl.DataFrame()
    unmarked = [line for line in lines if not _MARKED.match(line)]

    def fields(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split()

    with tempfile.TemporaryDirectory() as folder, engine() as database:
        try:
            delimiter = _delimiter(lines := unmarked if len(unmarked) > 1 else lines)
            [(width, _)] = Counter(len(fields(line)) for line in reversed(lines)).most_common(1)
            check_size(name, count, width)
            if "#" in text:
                text = _MARKED.sub(lambda line: line[0] if delimiter and len(fields(line[0])) == width else "", text)
            # A title above the table has fewer fields than it. A short line of numbers is not a title, but a fault.
            head = enumerate(map(fields, _head(text)))
            skip = next((i for i, f in head if len(f) == width or (len(f) > 1 and all(map(NUMERIC.fullmatch, f)))), 0)
            if not delimiter:
                text = pl.Series(text.split("\n")).str.strip_chars().str.replace_all(r"\s+", "\t").str.join("\n").item()
            (path := Path(folder, "table.csv")).write_text(text, "utf-8")
            del text
            cells = database.read_csv(
                str(path),
                header=False,
                auto_detect=False,
                sep=delimiter or "\t",
                quotechar='"',
                escapechar='"',
                skiprows=skip,
                columns={str(index): "VARCHAR" for index in range(width)},
            ).pl()
        except (duckdb.Error, csv.Error) as error:
            raise UserError(f"{name}{_fault(str(error))}") from None
    # A file that was saved again with another separator has its lines padded with that one.
    return cells.with_columns(pl.when(pl.last().str.strip_chars(",;") != "").then(pl.last()))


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
