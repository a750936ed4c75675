"""What a time column means: dates, elapsed times or plain numbers. If it is ambiguous, the user says."""

import re

import numpy as np
import polars as pl

from rulloss.errors import UserError, option
from rulloss.storage.readers import spellings
from rulloss.storage.readers.cells import Table
from rulloss.storage.readers.numbers import MOSTLY, Numbers, is_mostly
from rulloss.storage.readers.spellings import as_duration, from_digits, from_text, parsed, slashed

_NUMBER = r"^[+-]?\d*([.,]\d*)?([eE][+-]?\d+)?$|^[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?$"
_SERIAL_OF_1970, _LIKELY_SERIALS, _LIKELY_UNIX = 25_569, (32_874, 54_789), (3.15e8, 2.52e9)
"""A spreadsheet's days from 1990 to 2050, and Unix seconds from 1980."""
_YEARS, _SAMPLE = (1700, 2099), 2000
_ISO = "ISO 8601"
DATE = r"\d[-/. ]\w+[-/. ]+\d|[A-Za-z]{3} \d\d?,? \d{4}"
"""Roughly: enough to tell a column of dates from one of numbers or words."""
Readings = dict[str, pl.Series]
"""By spelling, each with nulls where that does not fit."""


def is_number(cells: pl.Series) -> bool:
    return is_mostly(cells, _NUMBER)


def _whole(readings: Readings) -> Readings:
    return {spelling: times for spelling, times in readings.items() if not times.has_nulls()}


def _the_one(readings: Readings, cells: pl.Series, table: Table) -> pl.Series:
    if not (whole := _whole(readings)):
        row = max(readings.values(), key=pl.Series.count).is_null().arg_true()[0]
        other = "if it is no date, add --date-format number" if is_number(cells) else "spell it out with --date-format"
        raise UserError(f"{table.cell(cells, row)} is not a time like the others. Mend or remove that row, or {other}.")
    first, *others = whole.values()
    for other_times in others:
        if (rows := (other_times != first).arg_true()).len():
            ways = (
                f"{option('date-format', spelling)} for {times[rows[0]]:%d %B %Y}" for spelling, times in whole.items()
            )
            raise UserError(
                f"{table.cell(cells, rows[0])} is ambiguous, since the dates could be day first or month first, or "
                f"year first. Say which: {', or '.join(ways)}."
            )
    return first


def _iso(text: pl.Series) -> Readings:
    """Most files have it, and one call reads it several times as fast."""
    if not re.match(r"\d{4}-\d\d-\d\d", text[0]):
        return {}
    return _whole(
        {_ISO: text.str.to_datetime(time_unit="us", time_zone="UTC", strict=False).dt.replace_time_zone(None)}
    )


def _spread(times: pl.Series) -> float:
    """Their span over that of as many usual steps. The right reading leaves the fewest gaps."""
    gaps = np.diff(np.unique(as_number(times).to_numpy()))
    return float(gaps.mean() / np.median(gaps)) if len(gaps) else 1.0


def _of_text(text: pl.Series) -> Readings:
    readings = _iso(text) or from_text(text, spellings.DAYS)
    spans = {spelling: np.ptp(times.to_physical().to_numpy()) for spelling, times in _whole(readings).items()}
    # 21-01-15 may have its year first. That is a real doubt only if it brings the dates closer together.
    if sorted(spans, key=spans.__getitem__)[:1] != ["%y/%m/%d"] and len(readings) > 1:
        readings.pop("%y/%m/%d", None)
    for spelling in {"%B/%y", "%m/%y"} & spans.keys():
        months = readings[spelling].unique(maintain_order=True).dt.month()
        # Jan 14, Jan 15, ... are the days of a year that is not given.
        if months.n_unique() > 1 and months.rle_id()[-1] < len(months) / 2:
            readings[spelling] = readings[spelling].clear(len(text))
    return readings


def _digits(values: pl.Series, factor: int) -> pl.Series:
    scaled = (values * factor).round_sig_figs(15)
    return scaled.set(scaled % 1 != 0, 0).cast(pl.Int64).cast(pl.String)


def _of_digits(values: pl.Series, text: pl.Series) -> Readings:
    """Numbers that are dates, such as 20240131 or 2024.01. A spelling that starts with its century is believed."""
    if is_mostly(text, r"^\d\d?\.(19|20)\d\d$"):
        return {"%m.%Y": parsed(text, "%m.%Y")}
    if not values.is_between(1000, 1e15).all():
        return {}
    distinct, readings = values.unique(), {}
    sample, dotted = distinct.gather_every(len(distinct) // _SAMPLE + 1), (distinct % 1 != 0).any()
    for spelling, factor in (spellings.DOTTED if dotted else dict.fromkeys(spellings.DIGITS, 1)).items():
        if from_digits(_digits(sample, factor), spelling).dt.year().is_between(*_YEARS).sum() >= MOSTLY * len(sample):
            readings[spelling] = values.replace_strict(distinct, from_digits(_digits(distinct, factor), spelling))
    if dotted and not readings and text.str.contains(r"^\d{4}\.12$").any():
        readings = _whole({"%Y.%m": parsed(text, "%Y.%m")})
    believed = {spelling: times for spelling, times in readings.items() if spelling[:2] in ("%Y", "%G")}
    if not _whole(believed) and believed.keys() - {"%Y%q"}:
        # Most of them are dates, so the others are faults.
        return believed
    spreads = {spelling: _spread(times) for spelling, times in _whole(readings).items()}
    best = [spelling for spelling, spread in spreads.items() if spread <= 1.1 * min(spreads.values())]
    if best and best[0] in believed:
        return {best[0]: readings[best[0]]}
    if best and _spread(values) > 1.1 * min(spreads.values()):
        return {each: readings[each] for each in [spelling for spelling in best if "%Y" in spelling] or best}
    return {}


def _of_unix(values: pl.Series) -> pl.Series:
    """As seconds, from any of seconds to nanoseconds."""
    return values / 1000 ** max(0, int(np.log10(max(1, abs(values[len(values) // 2]))) - 8) // 3)


def _since_1970(seconds: pl.Series) -> pl.Series:
    dates = as_duration(seconds).cast(pl.Int64).cast(pl.Datetime("us"))
    return dates.set(seconds.abs() > 3e10, None)


def _of_numbers(numbers: Numbers, cells: pl.Series, date_format: str) -> Readings:
    values = numbers.complete([cells.name])[0]
    if date_format == "number":
        return {date_format: values}
    if date_format == "serial":
        return {date_format: _since_1970(((values - _SERIAL_OF_1970) * spellings.DAY).round())}
    if not date_format and values.is_between(*_LIKELY_SERIALS).all():
        raise UserError(
            f"{numbers.table.cell(cells, 0)} is ambiguous, since it may be a spreadsheet's number for a date. "
            "Say which with --date-format serial or --date-format number."
        )
    if not date_format and (readings := _of_digits(values, cells.cast(pl.String))):
        return readings
    is_unix = date_format or _of_unix(values).is_between(*_LIKELY_UNIX).all()
    return {"unix": _since_1970(_of_unix(values))} if is_unix else {"number": values}


def as_spelt(text: pl.Series, date_format: str) -> Readings:
    """The first way of applying it that fits. It need only spell the day, if the clock is of a known kind."""
    day, digits = slashed(date_format), text.str.strip_suffix(".0")
    if re.fullmatch(r"%[-HIMS].*", date_format) and not re.search("%-?[YyGdmjF]", date_format):
        return {date_format: as_duration(spellings.seconds_of("0:" + text if day else text))}
    try:
        readings = [parsed(digits, date_format)]
        if re.fullmatch("(%[^s])+", day) and is_mostly(digits, r"^\d+$"):
            # By its width, in case it has lost a zero at its start or has an hour 24.
            readings.insert(date_format != day, from_digits(digits, day))
        if all(each.has_nulls() for each in readings):
            readings += from_text(text, [day]).values()
    except pl.exceptions.PolarsError:
        raise UserError(f"'{date_format}' is not a date format. One example is %d/%m/%Y %H:%M.") from None
    best = max(readings, key=pl.Series.count)
    # A spreadsheet's dates come in ISO's form, however it shows them.
    return ({} if best.count() else _iso(text)) or {date_format: best}


def read_column(numbers: Numbers, name: str, date_format: str = "") -> pl.Series:
    """Floats, durations, or naive datetimes. A time with an offset becomes UTC."""
    cells = numbers.table.filled(numbers.table.column(name))
    if cells.dtype.is_temporal():
        return cells
    if date_format in ("serial", "unix") and is_mostly(cells, DATE):
        # It is meant for another file, such as a log of failures.
        date_format = ""
    if date_format in ("serial", "unix", "number") or (not date_format and is_number(cells)):
        readings = _of_numbers(numbers, cells, date_format)
    elif date_format:
        readings = as_spelt(cells.cast(pl.String), date_format)
    elif is_mostly(cells, spellings.ELAPSED):
        readings = {"elapsed": as_duration(spellings.seconds_of(cells))}
    else:
        readings = _of_text(cells)
    return _the_one(readings, cells, numbers.table).alias(cells.name)


def refuse_midnight(rows: pl.DataFrame, name: str, file: str) -> None:
    """A clock without its date would put the rows after midnight first. These are in order of any unit and time."""
    time = pl.col("time")
    passes = time.diff().max() > pl.max_horizontal(spellings.DAY - time.max() + time.min(), 10 * time.diff().median())
    if rows.select((passes.over("unit") if "unit" in rows else passes).any() & (time.max() < spellings.DAY)).item():
        raise UserError(
            f"{file}: the clock '{name}' seems to pass midnight. Name the date's column before it in --time."
        )


def as_number(times: pl.Series) -> pl.Series:
    """Dates as seconds since 1970, and durations as seconds."""
    if times.dtype == pl.Duration:
        return times.dt.total_microseconds() / 1e6
    return times.dt.epoch("us") / 1e6 if times.dtype.is_temporal() else times
