"""Times: numbers, dates in any common spelling, or several columns that make one."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rulloss.errors import UserError
from rulloss.storage.readers.numbers import MOSTLY, Numbers, filled
from rulloss.storage.readers.tables import Table, key

_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y", "%b/%d/%Y", "%d/%B/%Y", "%B/%d/%Y", "%Y/%m/%d")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_NUMBER = r"^[+-]?[\d\s]*([.,]\d*)?([eE][+-]?\d+)?$|^[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?$"
_SERIAL_OF_1970, _LIKELY_SERIALS = 25_569, (32_874, 54_789)
"""1990 to 2050."""
_CLOCK = r"[T\s,]+(\d{1,2}:\d{2}.*)$"


def _attempts(text: pl.Series) -> dict[str, pl.Series]:
    """Each way to read the text, with nulls where that way fails."""
    first = text[0]
    if first[:4].isdigit() and first[4:5] == "-" and len(first) > 7:
        try:
            return {
                "ISO 8601": text.str.to_datetime(time_unit="us", time_zone="UTC", strict=False).dt.replace_time_zone(
                    None
                )
            }
        except pl.exceptions.ComputeError:
            return {}
    day = text.str.replace(_CLOCK, "").str.replace_all(r"[-./,\s]+", "/")
    if (day.str.count_matches("/") == 1).all():
        day = day + "/1" if first[:4].isdigit() else "1/" + day
    clock = text.str.extract(_CLOCK).fill_null("0:00")
    time = pl.select(pl.coalesce(clock.str.to_time(each, strict=False) for each in _CLOCKS)).to_series()
    short = not day.str.contains(r"\d{4}").any()
    formats = [each.replace("%Y", "%y") for each in _DAYS[:-1]] if short else _DAYS
    dates = {each: day.str.to_date(each, strict=False) for each in formats}
    if short:
        # 21-01-15 may have its year first. That is a real doubt only if it brings the dates closer together.
        year_first = day.str.to_date("%y/%m/%d", strict=False)
        if all(_span(year_first) < _span(other) for other in dates.values() if not other.has_nulls()):
            dates["%y/%m/%d"] = year_first
    since_midnight = time.cast(pl.Duration("us"))
    return {
        name: each.set((each.dt.year() < 1000).fill_null(False), None).cast(pl.Datetime("us")) + since_midnight
        for name, each in dates.items()
    }


def _span(dates: pl.Series) -> float:
    return float(np.ptp(dates.to_physical().to_numpy()))


def _dates(text: pl.Series, table: Table, date_format: str) -> pl.Series:
    if date_format:
        try:
            attempts = {
                date_format: text.str.to_datetime(date_format, time_unit="us", strict=False).dt.replace_time_zone(None)
            }
        except pl.exceptions.PolarsError:
            raise UserError(
                f"'{date_format}' is not a date format. An example: --date-format '%d/%m/%Y %H:%M'."
            ) from None
    else:
        attempts = _attempts(text)
    whole = [times for times in attempts.values() if not times.has_nulls()]
    if not whole:
        best = max(attempts.values(), key=pl.Series.count, default=text.clear(1))
        row = best.is_null().arg_true()[0]
        raise UserError(
            f"{table.name}, data row {row + 1}, column '{text.name}': "
            f"'{text[row][:60]}' is not a time like the others. "
            "Mend or remove that row, or give the spelling with --date-format, such as '%d/%m/%Y %H:%M'."
        )
    for other in whole[1:]:
        if (rows := (other != whole[0]).arg_true()).len():
            raise UserError(
                f"{table.name}, column '{text.name}': '{text[rows[0]]}' is ambiguous, since the dates could be day "
                "first or month first, or year first. "
                "Say which with --date-format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
            )
    return whole[0]


def from_parts(parts: Sequence[pl.Series], table: Table, day_of_year: bool) -> pl.Series:
    """Year, then month and day or the day of the year, then hour, minute and second."""
    year, *rest = parts
    calendar, clock = (rest[:1], rest[1:]) if day_of_year else (rest[:2], rest[2:])
    text = year.cast(pl.Int64).cast(pl.String)
    for part in calendar:
        text = text + "-" + part.cast(pl.Int64).cast(pl.String)
    text = text + "-1" if not day_of_year and len(calendar) == 1 else text
    times = text.str.to_date("%Y-%j" if day_of_year else "%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
    bad = times.is_null() | (year < 1000)
    for part, seconds, most in zip(clock, (3600, 60, 1), (24, 59, 60), strict=False):
        times = times + (part * seconds * 1e6).cast(pl.Int64).cast(pl.Duration("us"))
        bad = bad | ~part.is_between(0, most)
    if (rows := bad.arg_true()).len():
        given = ", ".join(f"{part.name} {part[rows[0]]:g}" for part in parts)
        raise UserError(
            f"{table.name}, data row {rows[0] + 1}: {given} is not a time. The columns must go from year to hour."
        )
    return times


def _numeric(values: pl.Series, table: Table, date_format: str) -> pl.Series:
    """Some numbers are dates: 20240131, or a spreadsheet's count of days."""
    if date_format == "serial":
        return (((values - _SERIAL_OF_1970) * 86_400).round() * 1e6).cast(pl.Int64).cast(pl.Datetime("us"))
    if date_format == "number":
        return values
    if values.is_between(*_LIKELY_SERIALS).all():
        raise UserError(
            f"{table.name}, column '{values.name}': {values[0]:.10g} is ambiguous, since it may be a spreadsheet's "
            "number for a date. Say which with --date-format serial or --date-format number."
        )
    for digits in (6, 8, 10, 12, 14):
        if values.is_between(1900 * 10 ** (digits - 4), 2100 * 10 ** (digits - 4)).all() and (values % 1 == 0).all():
            whole = values.cast(pl.Int64).cast(pl.String) + "01000000"[digits - 6 :]
            if not (dates := whole.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)).has_nulls():
                return dates
    return values


def read_time(numbers: Numbers, names: Sequence[str], date_format: str = "") -> pl.Series:
    """Floats, or naive datetimes. A time with an offset becomes UTC."""
    table = numbers.table
    cells = [filled(table.column(name), table) for name in names]
    text, date_format = cells[0].cast(pl.String), "" if cells[0].name in table.dates else date_format
    if date_format in ("serial", "number") or (
        not date_format and text.str.contains(_NUMBER).sum() >= MOSTLY * len(text)
    ):
        parts = numbers.complete(names)
        if len(parts) > 1:
            return from_parts(parts, table, key(names[1]) in ("doy", "day_of_year", "dayofyear", "day"))
        return _numeric(parts[0], table, date_format)
    for column in cells[1:]:
        more = column.cast(pl.String).str.replace(r"^1899-12-3\d ", "")
        text = (
            text.str.replace(r" 00:00:00(\.0+)?$", "")
            + " "
            + (more if more.str.contains(":").any() else more.str.zfill(2) + ":00")
        )
    return _dates(text, table, date_format)


def as_number(times: pl.Series) -> pl.Series:
    """Dates as seconds since 1970."""
    return times.dt.epoch("us") / 1e6 if times.dtype.is_temporal() else times
