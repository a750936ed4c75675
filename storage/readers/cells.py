"""A table of named columns, and how one is found among a file's cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import polars as pl

from rulloss.errors import UserError, unknown

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 500, 100_000_000
HEAD = 400
NUMERIC = re.compile(r"[^A-Za-z\d]{0,5}\d[\d\s.,:/+\-eETZ]*\W*")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Column names match whatever their case, and whether blanks or underscores part their words."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def as_text(cells: pl.Series) -> pl.Series:
    return cells.dt.to_string() if cells.dtype == pl.Duration else cells.cast(pl.String)


def has_more_values(column: pl.Series, than: int) -> bool:
    """Its first rows mostly tell, and counting all is slow."""
    return column.head(10_000).n_unique() > than or column.n_unique() > than


@dataclass(frozen=True)
class Table:
    name: str
    cells: pl.DataFrame
    """Text, but for the floats, dates and durations of a Parquet file or a data frame.

    A column without a name is column_1, column_2, ...
    """
    has_header: bool
    checksum: str = ""
    kept: pl.Series | None = None
    """Once rows have been left out, the places that the others had."""
    notes: tuple[str, ...] = ()
    files: tuple[tuple[str, int], ...] = ()
    """If it is made of several, each one's name and the place of its first row."""
    joined: Mapping[str, str] = field(default_factory=dict)
    """The file of each column that came from a table of facts."""

    def find(self, name: str) -> str | None:
        return next((column for column in self.cells.columns if key(column) == key(name)), None)

    def column(self, name: str) -> pl.Series:
        if found := self.find(name):
            return self.cells[found]
        raise unknown(f"column of {self.name}", name, self.cells.columns)

    def row(self, row: int) -> str:
        """Where it is, for a message."""
        place = row if self.kept is None else self.kept[row]
        name, start = next((each for each in reversed(self.files) if each[1] <= place), (self.name, 0))
        return f"{name}, data row {place - start + 1}"

    def cell(self, column: pl.Series, row: int) -> str:
        return f"{self.joined.get(column.name) or self.row(row)}, column '{column.name}': '{str(column[row])[:60]}'"

    def filled(self, column: pl.Series) -> pl.Series:
        if column.has_nulls():
            raise UserError(
                f"{self.row(column.is_null().arg_true()[0])}: '{column.name}' has no value. "
                "Fill it in, or remove the row if it is not data."
            )
        return column

    def only(self, wanted: pl.Series, others: str) -> "Table":
        """`others` says what the rest are."""
        if (wanted := wanted.fill_null(False)).all():
            return self
        kept = wanted.arg_true() if self.kept is None else self.kept.filter(wanted)
        note = f"rows left out: {len(wanted) - len(kept):,} {others}"
        return replace(self, cells=self.cells.filter(wanted), kept=kept, notes=(*self.notes, note))

    def renamed(self, pairs: Iterable[str]) -> "Table":
        """All at once, so that two columns can swap names."""
        names: dict[str, str] = {}
        for pair in pairs:
            old, _, new = pair.partition("=")
            if not new.strip():
                raise UserError(f"--rename takes OLD=NEW, not '{pair}'.")
            if names.setdefault(self.column(old).name, new.strip()) != new.strip():
                raise UserError(f"--rename gives '{old}' two names. Give it one.")
        return replace(self, cells=named(self.cells, [names.get(c, c) for c in self.cells.columns], self.name))


def named(cells: pl.DataFrame, names: list[str], file: str) -> pl.DataFrame:
    for name, count in Counter(map(key, names)).items():
        if count > 1:
            raise UserError(f"{file} would have {count} columns named '{name}'. Give each its own name.")
    return pl.DataFrame([column.alias(name) for column, name in zip(cells, names, strict=True)])


class Empty(UserError):
    pass


def empty(name: str) -> Empty:
    return Empty(f"{name} is empty: it has no rows of data.")


def check_size(name: str, rows: int, columns: int, advice: str = "Leave some out.") -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(f"{name} has {count:,} {what}, and the limit is {limit:,}. {advice}")


def cleaned(cells: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars()
    cells = cells.with_columns(pl.when(text != "").then(text))
    return cells.filter(pl.any_horizontal(pl.all().is_not_null())) if cells.width else cells


def _same_forms(row: list[str], other: list[str]) -> bool:
    forms = ([re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell)) for cell in each] for each in (row, other))
    return any("0" in form and form == other_form for form, other_form in zip(*forms, strict=True))


def _headed(cells: pl.DataFrame, name: str, wanted: Iterable[str]) -> Table:
    """The header is the row that names a wanted column, or else the fullest above the numbers."""
    head = [[cell or "" for cell in row] for row in cells.head(HEAD).iter_rows()]
    numeric = pl.Series([cell for row in head for cell in row]).str.contains(f"^(?:{NUMERIC.pattern})$")
    numbers = numeric.to_numpy().reshape(len(head), -1).sum(1).tolist()
    usual = sorted(numbers)[len(numbers) // 2]
    keys = set(map(key, wanted)) - {""}
    header = next((i for i, row in enumerate(head[:50]) if keys & {key(c.removeprefix("# ")) for c in row}), None)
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
    # A row whose readings are empty may have no number, but it has a date of the same form as the next row's.
    while header is not None and start < first < len(head) and _same_forms(head[first - 1], head[first]):
        first -= 1
    if header is None and first:
        header = max(range(first), key=lambda i: len(set(head[i]) - {""}))
    body = cells[first:]
    names = [each.removeprefix("# ") for each in head[header]] if header is not None else [""] * cells.width
    kept = [index for index, each in enumerate(names) if each or body[:, index].count()]
    names = [names[index] or f"column_{index + 1}" for index in kept]
    return Table(name, named(body[:, kept], names, name), header is not None)


def table_in(cells: pl.DataFrame, name: str, wanted: Iterable[str]) -> Table:
    cells = cleaned(cells)
    table = _headed(cells, name, wanted) if len(cells) else None
    if (
        table is None
        or table.cells.is_empty()
        or (len(cells) == 1 and not any(NUMERIC.fullmatch(c or "") for c in cells.row(0)))
    ):
        raise empty(name)
    check_size(name, *table.cells.shape)
    return table
