"""Fill values: numbers such as −999 that a logger writes where it has no reading."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

_NINES = re.compile(r"-?9*\.?9+")
_ALSO_USUAL = {-1, -200, -6999, -7999, 7999, -8888, 8888, -32767, -32768, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1}
MANY_VALUES, EXTREMES, SPIKES = 10, 3, 2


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
        if self.high == self.low:
            # Two values may be the states of a switch.
            return np.inf if value <= -99 else 0.0
        return max(self.low - value, value - self.high) / (self.high - self.low)

    def is_only_negative(self, value: float) -> bool:
        return self.many and value < 0 <= self.low


def _is_usual(value: float) -> bool:
    """Seven digits are compared, since single precision stores −999.9 as −999.900024."""
    nines = _NINES.fullmatch((f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}").replace("0.", "."))
    return value in _ALSO_USUAL or bool(nines and (value < -0.9 or value >= 99 or value == 9.999))


def _is_fill(value: float, count: int, rest: _Rest) -> bool:
    """For one of the usual numbers. The more often it would be a true reading, the further off it must lie."""
    away, only_negative = rest.ranges_away(value), rest.is_only_negative(value)
    if count == 1:
        return abs(value) >= 999 and (away > 3 or only_negative)
    if not rest.many:
        return abs(value) >= 9 and away > 5
    if value == -1:
        return away > 2 or (only_negative and rest.low >= 2)
    return away > 1.5 or only_negative


def _fills_in(name: str, column: pl.Series) -> list[Fill]:
    """Only a column's extremes can be fills. A sensor's limit is none, since other readings come close to it."""
    ends = pl.concat([column.top_k(EXTREMES), column.bottom_k(EXTREMES)]).drop_nulls()
    if not any(map(_is_usual, ends)) and not ends.filter(ends != 0).is_duplicated().any():
        return []
    values, counts = np.unique(column.drop_nulls().to_numpy(), return_counts=True)
    extreme = np.union1d(np.arange(len(values))[:EXTREMES], np.arange(len(values))[-EXTREMES:])
    usual = [place for place in extreme if _is_usual(values[place])]

    def rest_without(places: list[int], spikes: int = 0) -> _Rest:
        others, times = np.delete(values, places), np.delete(counts, places)
        if len(others) > 5 * MANY_VALUES and spikes:
            outermost = [place for place in range(-spikes, spikes) if times[place] == 1]
            others = np.delete(others, outermost)
        return _Rest(others[0], others[-1], len(others) >= MANY_VALUES) if len(others) else _Rest(0, 0, False)

    def is_fill(place: int) -> bool:
        """One that is frequent is told even beside a spike or two."""
        if _is_fill(values[place], counts[place], rest_without(usual)):
            return True
        return counts[place] > SPIKES and rest_without(usual, SPIKES).ranges_away(values[place]) > 3

    found = list(filter(is_fill, usual))
    fills = [Fill(name, float(values[place]), int(counts[place]), True) for place in found]
    left = [place for place in extreme if place not in found]
    for place in {*left[:1], *left[-1:]}:
        value, rest = values[place], rest_without([*found, place])
        far = 0.5 if place in usual and abs(value) >= 999 else 3
        apart = rest.ranges_away(value) > far or (value <= -100 and rest.is_only_negative(value))
        if value and counts[place] > SPIKES and rest.many and apart:
            fills.append(Fill(name, float(value), int(counts[place]), False))
    return fills


def fills_of(columns: dict[str, pl.Series]) -> list[Fill]:
    return [fill for name, column in columns.items() for fill in _fills_in(name, column)]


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
