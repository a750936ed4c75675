"""Numbers, as spreadsheets and locales write them."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from rulloss.errors import UserError
from rulloss.storage.readers.tables import Table

MOSTLY = 0.8
_MISSING = ["-", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A"]
_MISSING += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_SAMPLE = 2000
_STYLES = {".": ",", ",": "."}
"""Each decimal mark, with the mark between thousands that goes with it."""


def _known(cells: pl.Series) -> pl.Series:
    """Only among numbers do these words mean a missing value. In text, "None" may be a category."""
    return cells.set(cells.is_in(_MISSING).fill_null(False), None) if cells.dtype == pl.String else cells


def _bare(cells: pl.Series) -> pl.Series:
    """Without a currency sign or a unit that every value shares."""
    cells = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    for affix, rest in (
        (r"^-?([^A-Za-z\d+\-.,]+)", r"^(-?)[^A-Za-z\d+\-.,]+"),
        (r"\d(\s*[^\d\s.,][^\d]*)$", r"(\d)\s*[^\d\s.,][^\d]*$"),
    ):
        found = cells.drop_nulls().str.extract(affix)
        if found.n_unique() == 1 and not found.has_nulls():
            cells = cells.str.replace(rest, "${1}")
    return cells


def _in_style(cells: pl.Series, decimal: str) -> pl.Series:
    group = f"[{_STYLES[decimal]} ']"
    pattern = rf"^[+-]?(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)({re.escape(decimal)}\d*)?([eE][+-]?\d+)?$"
    plain = cells.str.replace_all(group, "").str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~cells.str.contains(pattern).fill_null(False), None)


class Numbers:
    """A table's columns as numbers. Its decimal mark is the one that some of its values leave no doubt about."""

    def __init__(self, table: Table, decimal: str = "") -> None:
        if decimal not in ("", *_STYLES):
            raise UserError(f"--decimal takes '.' or ',', not '{decimal}'.")
        self.table, self.decimal = table, decimal
        if not decimal:
            samples = [
                _known(column.drop_nulls().head(_SAMPLE)).drop_nulls()
                for column in table.cells
                if column.dtype == pl.String
            ]
            cells = list(map(_bare, samples)) if any(each.str.contains(",").any() for each in samples) else []
            counts = [(len(each), *(_in_style(each, mark).count() for mark in _STYLES)) for each in cells]
            lead = sum(point - comma for size, point, comma in counts if max(point, comma) >= MOSTLY * size)
            self.decimal = "" if not lead else "." if lead > 0 else ","

    def _parsed(self, cells: pl.Series) -> pl.Series:
        plain = cells.cast(pl.Float64, strict=False)
        if cells.dtype != pl.String or (plain.count() == cells.count() and self.decimal != ","):
            return plain
        cells = _bare(cells)
        point, comma = (_in_style(cells, mark) for mark in _STYLES)
        if point.count() != comma.count():
            return max(point, comma, key=pl.Series.count)
        if not self.decimal and (doubtful := (point != comma).arg_true()).len():
            raise UserError(
                f"{self._place(cells, doubtful[0])} is ambiguous: its comma may part thousands or decimals. "
                "Say which with --decimal . or --decimal ,"
            )
        return comma if self.decimal == "," else point

    def _place(self, cells: pl.Series, row: int) -> str:
        return f"{self.table.name}, data row {row + 1}, column '{cells.name}': '{str(cells[row])[:60]}'"

    def _checked(self, cells: pl.Series, values: pl.Series) -> pl.Series:
        sizes = np.abs(values.to_numpy())
        if np.count_nonzero(sizes < 1e30) == cells.count():
            return values
        bad = (cells.is_not_null() & ~(values.abs() < 1e30).fill_null(False)).arg_true()
        mend = "Mend that cell, or name the word with --missing."
        if len(bad) > 1:
            mend = f"{len(bad):,} cells are like it. Check the column, mend them, or name the word with --missing."
        raise UserError(f"{self._place(cells, bad[0])} is not a finite number. {mend}")

    def of(self, name: str) -> pl.Series:
        cells = _known(self.table.column(name))
        return self._checked(cells, self._parsed(cells))

    def or_text(self, name: str) -> pl.Series:
        """Numbers if most of its values are, so that one stray word is reported and does not turn it into text."""
        cells = _known(self.table.column(name))
        values = self._parsed(cells)
        return (
            self._checked(cells, values)
            if values.count() >= MOSTLY * cells.count()
            else as_category(self.table.column(name))
        )

    def complete(self, names: Iterable[str]) -> list[pl.Series]:
        return [filled(self.of(name), self.table) for name in names]


def as_category(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.normalize("NFKC").str.to_lowercase()


def filled(column: pl.Series, table: Table) -> pl.Series:
    if column.has_nulls():
        row = column.is_null().arg_true()[0] + 1
        raise UserError(
            f"{table.name}, data row {row}: '{column.name}' has no value. "
            "Fill it in, or remove the row if it is not data."
        )
    return column
