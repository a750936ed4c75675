"""A time that several columns make: a date or its parts, and then a clock or its parts."""

import re
from collections.abc import Sequence

import polars as pl

from rulloss.errors import UserError
from rulloss.storage.readers.cells import key
from rulloss.storage.readers.numbers import Numbers, is_mostly
from rulloss.storage.readers.selection import as_names
from rulloss.storage.readers.spellings import DAY, as_duration, parsed, seconds_of, slashed
from rulloss.storage.readers.times import as_number, as_spelt, is_number, read_column

_AFTER_YEAR = {r"mo(n(th)?)?|mm?": "%m", r"q|qtr|quarter": "%q", r"w|wk|kw|(iso_?)?week.*": "%V", r"doy|j?day.*": "%j"}
"""What the column after the year is, by its name."""


def _padded(cells: pl.Series) -> pl.Series:
    """With the zeros that a number has lost at its start."""
    text = as_names(cells)
    return text.str.zfill(text.str.len_chars().to_numpy().max()) if is_mostly(text, r"^\d+$") else text


def _calendar(columns: list[pl.Series]) -> list[str]:
    """The fields of a date that starts with its year. Where the next column's name does not tell, its values do."""
    year, second = as_names(columns[0].unique()), as_names(columns[1].unique())
    short = key(year.name) in ("year", "yr", "yy") and is_mostly(year, r"^\d\d?$")
    highest = second.str.extract(r"(\d+)").cast(pl.Float64).max() or 0
    by_value = "%j" if highest > 53 else "%q" if highest == 4 and len(columns) == 2 else "%m"  # type: ignore[operator]
    field = next((f for names, f in _AFTER_YEAR.items() if re.fullmatch(names, key(second.name))), by_value)
    fields = ["%G" if field == "%V" else "%y" if short else "%Y", field if highest else "%B"]
    return [*fields, "%d"] if field == "%m" and len(columns) > 2 else fields


def _of_one_number(values: pl.Series) -> pl.Series:
    """The seconds of a clock in one number: a share of the day, hours, 18.30, HHMM or HHMMSS."""
    highest, hundredths = values.max(), (values % 1 * 100).round(6)
    if highest <= 1 and (hundredths != 0).any():  # type: ignore[operator]
        return (values * DAY).round()
    if (hundredths % 1 == 0).all() and (hundredths < 60).all() and (hundredths % 50 != 0).any():
        return values // 1 * 3600 + hundredths * 60
    if highest < 100:  # type: ignore[operator]
        return (values * 3600).round()
    digits = values * (100 if highest <= 2400 else 1)  # type: ignore[operator]
    minute, second = digits // 100 % 100, digits % 100
    return (digits // 10_000 * 3600 + minute * 60 + second).set((minute >= 60) | (second >= 60), None)


def _clock(numbers: Numbers, columns: list[pl.Series]) -> pl.Series:
    """Seconds since midnight, and null where that is no clock."""
    if columns[0].dtype == pl.Duration:
        return as_number(columns[0])
    if not all(map(is_number, columns)):
        text = pl.select(pl.concat_str(map(as_names, columns), separator=":")).to_series()
        return seconds_of(text.str.replace(r":(\D)", " ${1}"))
    first, *others = numbers.complete(each.name for each in columns)
    seconds = first * 3600 if others else _of_one_number(first)
    for part, size in zip(others, (60, 1), strict=False):
        seconds = seconds + part.set(~part.is_between(0, 60), None) * size
    return seconds.set(((seconds < 0) | (seconds >= DAY + 3600)).fill_null(False), None)


def read_time(numbers: Numbers, names: Sequence[str], date_format: str = "") -> pl.Series:
    """Floats, durations, or naive datetimes."""
    table = numbers.table
    if len(names) == 1:
        return read_column(numbers, names[0], date_format)
    columns = [table.filled(table.column(name)) for name in names]
    if re.search("%-?[HIkl]", date_format):
        text = pl.select(pl.concat_str(map(_padded, columns), separator=" ")).to_series()
        if not (times := next(iter(as_spelt(text, date_format).values()))).has_nulls():
            return times
    if is_mostly(as_names(columns[0].head(100)), r"^(\d{1,4}|[A-Za-z]+)$"):
        fields = re.findall(r"%-?\w", slashed(date_format)) or _calendar(columns)
        count, parts = len(fields), pl.select(pl.concat_str(map(as_names, columns[: len(fields)]), separator="/"))[:, 0]
        distinct = parts.unique()
        # Q1 and W07 are 1 and 07.
        days = parts.replace_strict(
            distinct, parsed(distinct.str.replace(r"/[A-Za-z]{1,2}(\d)", "/${1}"), "/".join(fields))
        )
    else:
        days, count = read_column(numbers, names[0], date_format), 1
        if days.dtype != pl.Datetime or (days != days.dt.truncate("1d")).any():
            raise UserError(
                f"{table.name}: '{days.name}' is not a date without a clock, so it can only be the time alone."
            )
    times = days + as_duration(_clock(numbers, columns[count:])) if columns[count:] else days
    if (rows := times.is_null().arg_true()).len():
        given = ", ".join(f"{column.name} {as_names(column)[rows[0]]}" for column in columns)
        raise UserError(f"{table.row(rows[0])}: {given} is not a time. The columns must go from the year to the clock.")
    return times
