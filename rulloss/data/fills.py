"""Fill values: numbers such as −999 that a logger writes where it has no reading."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

_USUAL = re.compile(r"-?(9999*|[67]999|8888+|3276[78]|65535|214748364[78]|4294967295)|-?99|-9")
"""By their digits, wherever the decimal point is."""
_ALSO_USUAL = (-1.0, -200.0)
MANY_VALUES, EXTREMES = 10, 3


@dataclass(frozen=True)
class Fill:
    column: str
    value: float
    count: int
    sure: bool
    """Else it may as well be a true reading."""


@dataclass(frozen=True)
class _Rest:
    """A column's other values."""

    low: float
    high: float
    many: bool = True
    """A few values may be codes or set points, of which any can lie apart."""

    def ranges_away(self, value: float) -> float:
        return max(self.low - value, value - self.high) / (self.high - self.low) if self.high > self.low else 0.0

    def is_only_negative(self, value: float) -> bool:
        return self.many and value < 0 <= self.low


def _is_usual(value: float) -> bool:
    """Seven digits are compared, since single precision stores −999.9 as −999.900024."""
    digits = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}".replace("0.", "").replace(".", "")
    return value in _ALSO_USUAL or (bool(_USUAL.fullmatch(digits)) and not 0 < value < 9.99)


def _is_fill(value: float, count: int, rest: _Rest) -> bool:
    """For one of the usual numbers. The less it looks like a fill, the further off it must lie."""
    away = rest.ranges_away(value)
    if not rest.many or count == 1:
        return away > 10 and (value <= -99 or value >= 999)
    if value in (-1, -9):
        return away > 2
    return away > 0.25 or rest.is_only_negative(value)


def _fills_in(name: str, column: pl.Series) -> list[Fill]:
    """Only a column's extremes can be fills. A sensor's limit is none, since other readings come close to it."""
    ends = [each for each in (column.min(), column.max()) if isinstance(each, float) and each]
    if not any(_is_usual(end) or (column == end).sum() > 1 for end in ends):
        return []
    values, counts = np.unique(column.drop_nulls().to_numpy(), return_counts=True)
    extreme = np.union1d(np.arange(len(values))[:EXTREMES], np.arange(len(values))[-EXTREMES:])
    usual = [place for place in extreme if _is_usual(values[place])]

    def rest_without(places: list[int]) -> _Rest:
        others = np.delete(values, places)
        return _Rest(others[0], others[-1], len(others) >= MANY_VALUES) if len(others) else _Rest(0, 0, False)

    found = [place for place in usual if _is_fill(values[place], counts[place], rest_without(usual))]
    fills = [Fill(name, float(values[place]), int(counts[place]), True) for place in found]
    left = [place for place in extreme if place not in found]
    for place in {*left[:1], *left[-1:]}:
        value, rest = values[place], rest_without([*found, place])
        apart = rest.ranges_away(value) > 3 or (value <= -100 and rest.is_only_negative(value))
        if value and counts[place] >= 3 and rest.many and apart:
            fills.append(Fill(name, float(value), int(counts[place]), False))
    return fills


def fills_of(columns: dict[str, pl.Series]) -> list[Fill]:
    """Of one table. A −1 that is too close to tell is a fill if it stands in the rows where other columns have one."""
    found = [fill for name, column in columns.items() for fill in _fills_in(name, column)]
    if not (sure := [columns[fill.column] == fill.value for fill in found if fill.sure]):
        return found
    unread = pl.select(pl.any_horizontal(sure)).to_series().fill_null(False)
    for name, column in columns.items():
        if column.min() == -1 and name not in {fill.column for fill in found}:
            marked = (column == -1).fill_null(False)
            if marked.sum() == (column < 0).sum() and (marked & unread).sum() > 0.9 * int((marked | unread).sum()):
                found.append(Fill(name, -1, int(marked.sum()), True))
    return found


def without(column: pl.Series, values: list[float]) -> pl.Series:
    """To the digits that single precision keeps, unless a value is whole."""
    for value in values:
        slack = 0 if value % 1 == 0 and abs(value) < 1e15 else 1e-6
        column = column.set(column.is_close(value, rel_tol=slack).fill_null(False), None)
    return column


def blanked_beyond(rows: pl.DataFrame, ranges: dict[str, list[float]]) -> pl.DataFrame:
    """New records may be too few to show their fills, so those are told by the ranges that a model has seen."""

    def blanked(column: pl.Series, low: float, high: float) -> pl.Series:
        if not column.count() or (low <= column.min() and column.max() <= high):  # type: ignore[operator]
            return column
        beyond = column.filter(~column.is_between(low, high)).unique().sort()
        usual = filter(_is_usual, pl.concat([beyond.head(EXTREMES), beyond.tail(EXTREMES)]))
        return without(column, [value for value in usual if _is_fill(value, 2, _Rest(low, high))])

    return rows.with_columns(blanked(rows[name], *ends) for name, ends in ranges.items() if name in rows.columns)
