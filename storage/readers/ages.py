"""How old each unit is at each row, where that is not simply the time since its first."""

import re

import polars as pl

from rulloss.data.dataset import SECONDS_IN
from rulloss.errors import UserError, option, unknown
from rulloss.storage.readers.cells import Table, as_text, key
from rulloss.storage.readers.failures import SAME_UNIT
from rulloss.storage.readers.numbers import Numbers, is_mostly
from rulloss.storage.readers.times import DATE, as_number, read_column

_UNITS = {name: size for name, size in SECONDS_IN.items() if name}
_YEAR = r"^(19|20)\d\d(\.0)?$"


def age_column(age: str) -> str:
    """Of that option."""
    return age.partition("=")[0]


def _named_unit(name: str) -> float:
    return next((size for word, size in _UNITS.items() if word in re.split(r"[\W_]", key(name))), 0.0)


def holds_dates(table: Table, age: str) -> bool:
    cells = table.column(age_column(age))
    return cells.dtype == pl.Datetime or is_mostly(cells.drop_nulls(), DATE)


def read_ages(numbers: Numbers, age: str, date_format: str, dated: bool) -> pl.Series:
    """Named `age` if the column holds ages, and `began` if it holds the dates or years of entering service."""
    cells = numbers.table.column(age_column(age))
    if holds_dates(numbers.table, age):
        return as_number(read_column(numbers, cells.name, date_format if "%" in date_format else "")).alias("began")
    if dated and age == age_column(age) and not _named_unit(age) and as_text(cells).str.contains(_YEAR).all():
        return as_number(pl.select(pl.datetime(numbers.of(cells.name), 1, 1)).to_series()).alias("began")
    return numbers.of(cells.name).alias("age")


def time_per_age(rows: pl.DataFrame, age: str, clocked: bool, file: str) -> float:
    """How much of the time passes for each 1 of the column `age`. A counter shows that, be it of hours in use."""
    name, _, unit = age.partition("=")
    if unit and not clocked:
        raise UserError(f"The times of {file} are plain numbers, so give the age in their unit: {option('age', name)}.")
    if unit and unit not in _UNITS:
        raise unknown("unit of age", unit, _UNITS)
    if unit or "age" not in rows:
        return _UNITS.get(unit, 1.0)
    moves = rows.drop_nulls("age").select(pl.col("time", "age").diff().filter(SAME_UNIT))
    passed, risen = moves.filter(pl.col("age") >= 0).sum().row(0)
    if (moves["age"] < 0).sum() > (moves["age"] > 0).sum():
        raise UserError(f"{file}: '{name}' falls as time passes, so it is no age.")
    # An age in whole years ticks too seldom to be measured. Hours may be hours of use.
    if risen and not (clocked and _named_unit(name) > SECONDS_IN["days"]):
        sizes = _UNITS.values() if clocked else [1.0]
        return next((size for size in sizes if abs(passed / risen / size - 1) < 0.05), passed / risen)
    if clocked and not _named_unit(name):
        raise UserError(
            f"{file}: '{name}' does not count up, so its unit can't be told. Give that, as in "
            f"{option('age', f'{name}=years')}."
        )
    return _named_unit(name) if clocked else 1.0


def with_ages(rows: pl.DataFrame, per_age: float, time_per_unit: float, file: str) -> pl.DataFrame:
    """With `age` in the unit of RUL, if the rows have an age, a date of entering service, or repairs."""
    time = pl.col("time")
    ways = {"repair": pl.col("repair"), "began": pl.col("began"), "age": time - pl.col("age") * per_age}
    starts = {
        name: start if name == "repair" else start.drop_nulls().first().over("unit") for name, start in ways.items()
    }
    if not (given := [start for name, start in starts.items() if name in rows]):
        return rows
    unstated = [] if {"age", "began"} & set(rows.columns) else [time.first().over("unit")]
    rows = rows.with_columns(age=(time - pl.coalesce(*given, *unstated)) / time_per_unit)
    if len(faulty := rows.filter(pl.col("age").fill_null(-1) < -1e-6)):
        fault = "has no age" if faulty["age"][0] is None else "has a row from before it entered service"
        raise UserError(f"{file}: unit '{faulty['unit'][0]}' {fault}. Mend that, or leave out --age.")
    return rows.drop("repair", "began", strict=False)
