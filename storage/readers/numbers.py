"""Numbers, as spreadsheets and locales write them."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import polars as pl

from rulloss.data import fills
from rulloss.errors import UserError, option
from rulloss.storage.readers import spellings
from rulloss.storage.readers.cells import Table, as_text, key

MOSTLY, MAX_CATEGORIES = 0.8, 20
_MISSING = ["-", "?", "[]", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A"]
_MISSING += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_SAMPLE, _FEW = 2000, 3
_STYLES = {".": ",", ",": "."}
"""Each decimal mark, with the mark between thousands that goes with it."""
_REWRITES = {
    "[−–—‒]": "-",  # noqa: RUF001
    r"^([$€£¥] ?)-$": "${1}0",
    r"^-( ?[$€£¥])$": "0${1}",
    r"^([^\d(]*)\(([^()]*\d[^()]*)\)([^\d)]*)$": "-${1}${2}${3}",
    r"^([\d.,' ]*\d)-$": "-${1}",
}
"""Dashes, and an accountant's zeros and negatives."""
_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|Rs\.?|kr\.?"
_SIGN = rf"(?:(?:{_CODES}) ?|(?:[A-Z][A-Z]?\$)?[^A-Za-z\d+\-.,<>≤≥]*)"
_AFFIXES = (rf"^(?<kept>-?)(?<affix>{_SIGN})", r"(?<kept>\d)(?<affix>(?:\s*[^\d\s.,:/eE+-]|\s+[eE]|[eE][A-Za-z]).*)$")
"""A currency sign, and a unit."""


def is_mostly(cells: pl.Series, pattern: str) -> bool:
    sample = as_text(cells.gather_every(len(cells) // _SAMPLE + 1))
    return sample.str.contains(pattern).sum() >= MOSTLY * max(1, len(sample))


def _without(cells: pl.Series, words: list[str]) -> pl.Series:
    return cells.set(cells.is_in(words).fill_null(False), None) if words and cells.dtype == pl.String else cells


def _bare(cells: pl.Series) -> pl.Series:
    """With a minus for an accountant's brackets, and without a currency sign or a unit that every value shares."""
    cells = cells.str.normalize("NFKC")
    for pattern, replacement in _REWRITES.items():
        cells = cells.str.replace(pattern, replacement)
    for affix in _AFFIXES:
        found = cells.drop_nulls().str.extract(affix, 2).str.strip_chars()
        if found.n_unique() == 1 and not found.has_nulls():
            cells = cells.str.replace(affix, "${kept}")
    return cells


def _may_be_thousands(cells: pl.Series) -> bool:
    """998 beside 1.131, and nothing with other decimals."""
    sample = cells.gather_every(len(cells) // _SAMPLE + 1).drop_nulls()
    dotted, whole = (sample.filter(sample.str.contains(each)) for each in (r"^-?[1-9]\d?\d?\.\d{3}$", r"^-?\d\d?\d?$"))
    return len(dotted) + len(whole) == len(sample) and len(dotted) > MAX_CATEGORIES and whole.n_unique() > _FEW


def _in_style(cells: pl.Series, decimal: str) -> pl.Series:
    group = f"[{_STYLES[decimal]} '’]"  # noqa: RUF001
    pattern = rf"^[+-]?(\d*|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})({re.escape(decimal)}\d*)?([eE][+-]?\d+)?$"
    plain = cells.str.replace_all(group, "").str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~cells.str.contains(pattern).fill_null(False), None)


class Numbers:
    """A table's columns as numbers. `missing` and `decimal` are those options."""

    def __init__(self, table: Table, decimal: str = "", missing: Iterable[str] = ()) -> None:
        if decimal not in ("", *_STYLES):
            raise UserError(f"--decimal takes '.' or ',', not '{decimal}'.")
        self.table, self.decimal = table, decimal
        self._missing = [
            each.partition("=") if table.find(each.partition("=")[0]) and "=" in each else ("", "", each)
            for each in missing
        ]

    def _words(self, name: str) -> list[str]:
        return [word for column, _, word in self._missing if key(column) in ("", key(name))]

    @cached_property
    def _lead_of_point(self) -> int:
        """How many more of the table's numbers need a decimal point than a comma, if it has commas at all."""
        samples = [_without(c.drop_nulls().head(_SAMPLE), _MISSING) for c in self.table.cells if c.dtype == pl.String]
        bare = map(_bare, samples) if any(each.str.contains(",", literal=True).any() for each in samples) else []
        counts = [(cells.count(), *(_in_style(cells, mark).count() for mark in _STYLES)) for cells in bare]
        return sum(point - comma for size, point, comma in counts if max(point, comma) >= MOSTLY * size)

    def _parsed(self, cells: pl.Series) -> pl.Series:
        """Null where a cell is no number."""
        if cells.dtype != pl.String:
            return cells.dt.total_microseconds() / 1e6 if cells.dtype == pl.Duration else cells.cast(pl.Float64)
        plain = cells.cast(pl.Float64, strict=False)
        if plain.count() == cells.count() and not (self.decimal == "," or self._lead_of_point < 0):
            if not (self.decimal or self._lead_of_point) and _may_be_thousands(cells):
                raise self._ambiguity(cells, cells.str.contains(".", literal=True).arg_true()[0])
            return plain
        if is_mostly(cells.drop_nulls(), spellings.ELAPSED):
            return spellings.seconds_of(cells)
        bare = _bare(distinct := cells.drop_nulls().unique())
        point, comma = (cells.replace_strict(distinct, _in_style(bare, mark), default=None) for mark in _STYLES)
        return point if self._has_point(cells, point, comma) else comma

    def _has_point(self, cells: pl.Series, point: pl.Series, comma: pl.Series) -> bool:
        """From the column as read with either decimal mark. One stray cell must not multiply the others by 1,000."""
        lead, doubtful = point.count() - comma.count(), (point != comma).arg_true()
        if abs(lead) >= (enough := min(_FEW, len(doubtful))):
            return lead >= 0
        if self.decimal or abs(self._lead_of_point) >= enough:
            return self.decimal == "." if self.decimal else self._lead_of_point > 0
        if "," not in cells[doubtful[0]] and lead >= 0:
            return True
        if lead:
            raise UserError(
                f"{self.table.cell(cells, (point.is_null() != comma.is_null()).arg_true()[0])} leaves in doubt what "
                f"'{cells[doubtful[0]]}' means. Mend that cell, or if its mark is right, name that with --decimal."
            )
        raise self._ambiguity(cells, doubtful[0])

    def _ambiguity(self, cells: pl.Series, row: int) -> UserError:
        return UserError(
            f"{self.table.cell(cells, row)} is ambiguous: its mark may part thousands or decimals. "
            "Say which is the decimal mark, with --decimal . or --decimal ,"
        )

    def _checked(self, cells: pl.Series, values: pl.Series) -> pl.Series:
        if np.count_nonzero(np.abs(values.to_numpy()) < 1e30) == cells.count():
            return values
        bad = (cells.is_not_null() & ~(values.abs() < 1e30).fill_null(False)).arg_true()
        words = cells.gather(bad).cast(pl.String).unique(maintain_order=True)
        mend = "Mend that cell" if len(bad) == 1 else f"{len(bad):,} cells are like it. Mend them"
        if len(words) <= _FEW and not words.str.contains(",", literal=True).any():
            mend += f", or if that stands for no value, add {option('missing', ','.join(words))}"
        raise UserError(f"{self.table.cell(cells, bad[0])} is not a finite number. {mend}.")

    def _known(self, name: str) -> tuple[pl.Series, pl.Series]:
        """The cells and their numbers, less what is named as missing. Among numbers, NA and the like are too."""
        words = self._words(name)
        cells = _without(self.table.column(name), words + _MISSING)
        values = self._parsed(cells)
        if named := pl.Series(words, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list():
            known = fills.without(values, named)
            return cells.set(known.is_null() & values.is_not_null(), None), known
        return cells, values

    def if_numbers(self, name: str) -> pl.Series:
        """Or else its cells as they are."""
        cells, values = self._known(name)
        return values.alias(name) if values.count() == cells.count() else self.table.column(name)

    def of(self, name: str) -> pl.Series:
        return self._checked(*self._known(name))

    def category(self, name: str) -> pl.Series:
        """In text, "None" may be a category."""
        return _without(as_text(self.table.column(name)), self._words(name)).str.normalize("NFKC").str.to_lowercase()

    def or_text(self, name: str) -> pl.Series:
        """Numbers if most of its values are, or if a few words stand among measurements. Those words are reported."""
        if (column := self.table.column(name)).dtype == pl.Datetime:
            return self.category(name)
        cells, values = self._known(name)
        if values.count() < MOSTLY * cells.count():
            words, numbers = cells.filter(values.is_null()).drop_nulls().unique(), values.drop_nulls().unique()
            measured = len(numbers) > MAX_CATEGORIES or (numbers % 1 != 0).any() or words.str.contains("^[<>≤≥]").any()
            if not (measured and len(words) <= _FEW < len(numbers)):
                return self.category(column.name)
        return self._checked(cells, values)

    def complete(self, names: Iterable[str]) -> list[pl.Series]:
        """For times and counts, in which no number is a fill."""
        columns = (_without(self.table.column(name), _MISSING) for name in names)
        return [self.table.filled(self._checked(cells, self._parsed(cells))) for cells in columns]
