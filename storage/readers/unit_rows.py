"""From a fleet's files to its rows by unit and time. Ingest and `predict` read them alike."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from rulloss.data.columns import TOGETHER
from rulloss.data.dataset import INPUT, Request
from rulloss.errors import UserError
from rulloss.storage.readers import lives
from rulloss.storage.readers.ages import read_ages
from rulloss.storage.readers.cells import Table
from rulloss.storage.readers.failures import flags_of, limit_of
from rulloss.storage.readers.files import Files, Given
from rulloss.storage.readers.lives import NO_FAILURES, NO_LOG, Log
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.repeats import shown, without_repeats
from rulloss.storage.readers.selection import as_names, where
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import as_number, refuse_midnight
from rulloss.storage.readers.unit_files import fleet_table
from rulloss.storage.readers.unit_ids import unit_column, units_in, with_facts


def refuse_at_odds(request: Request, files: Files) -> None:
    if bool(request.unit) == bool(request.unit_from):
        raise UserError("A fleet needs either --unit, the column of its ids, or --unit-from file, folder or reset.")
    if request.unit_from == "reset" and not (files.events is None and files.join is None):
        raise UserError("With --unit-from reset the units have no ids, which --events and --join need. Give --unit.")
    if request.rul and (request.failed or files.events is not None):
        raise UserError(f"Give either --rul or --{'failed' if request.failed else 'events'}, not both.")


def opened_fleet(given: Given, files: Files, request: Request, main: bool, needed: Sequence[str] = ()) -> Numbers:
    """`given` is one of the files. If it is not the `main` one, it need not have the sheets or the --where.

    New records come with the columns that are `needed`, and get the facts only if they lack any.
    """
    others = [each for each in vars(files).values() if isinstance(each, Path) and each is not given]
    table = fleet_table(given, request, main, others)
    if files.join is not None and not (needed and all(map(table.find, needed))):
        table = with_facts(table, files.join, request, strict=not needed)
    # A condition may be meant for the log, which checks for that.
    of_rows = [each for each in request.where if files.events is None or table.find(each.partition("=")[0])]
    chosen = where(table, of_rows, main)
    if chosen is not table and request.failed and files.events is None and not needed:
        _refuse_lost_failures(table, chosen, request)
    return Numbers(chosen, request.decimal, request.missing)


def _refuse_lost_failures(table: Table, chosen: Table, request: Request) -> None:
    """A unit whose row of failure is left out would pass for one that is still running."""
    if request.unit_from == "reset" or limit_of(request.failed, table):
        return
    units = [as_names(each.column(unit_column(request))) for each in (table, chosen)]
    failed = [
        set(own.filter(flags_of(each, request.failed) > 0)) for own, each in zip(units, (table, chosen), strict=True)
    ]
    if lost := (failed[0] - failed[1]) & set(units[1].unique()):
        raise UserError(
            f"{table.name}: --where leaves out the row on which unit '{min(lost)}' fails, but not its others. Choose "
            "those rows too, or name the file as the log of failures as well, with --events."
        )


def _with_all_categories(rows: pl.DataFrame) -> pl.DataFrame:
    """Beside a log of failures, rows may be events too, and two of those can come at once."""
    repeated, keys = rows.select(pl.struct("unit", "time").is_duplicated()).to_series(), ["unit", "time"]
    names = [each.name for each in rows if each.name.startswith(INPUT) and each.dtype == pl.String]
    if not (names and repeated.any()):
        return rows
    together = pl.col(names).drop_nulls().unique().sort().str.join(TOGETHER).replace("", None)
    return rows.update(rows.filter(repeated).group_by(keys).agg(together), keys)


def unit_rows(
    numbers: Numbers, request: Request, columns: list[pl.Series], logged: bool
) -> tuple[pl.DataFrame, pl.DataType, int]:
    """With the type that the time had, and how many repeated rows were merged."""
    table, times = numbers.table, read_time(numbers, request.time, request.date_format)
    time = as_number(times).alias("time")
    ages = [read_ages(numbers, request.age, request.date_format, times.dtype == pl.Datetime)] if request.age else []
    rows = pl.DataFrame([units_in(table, request, time).alias("unit"), time, *ages, *columns])
    if "began" in rows and times.dtype != pl.Datetime:
        raise UserError(f"{table.name}: '{request.age}' holds dates, and the time does not, so no age follows from it.")

    def must_agree() -> list[str]:
        """With no column for the target, two rows for one moment can only be judged by their readings."""
        if "rul" in rows.columns:
            return ["rul"]
        readings = (
            c.name
            for c in columns
            if (c.name.startswith(INPUT) and c.n_unique() < len(c)) or (c.dtype == pl.Float64 and (c % 1 != 0).any())
        )
        return [*dict.fromkeys([*readings, *({"flag"} & set(rows.columns))])]

    def fault(same: pl.DataFrame) -> str:
        time = shown(same["time"][0], times.dtype == pl.Datetime)
        return f"unit '{same['unit'][0]}' at {time} has repeated rows that disagree"

    rows = _with_all_categories(rows) if logged and not request.duplicates else rows
    rows, merged = without_repeats(rows, ["unit", "time"], must_agree, table, request, fault)
    if times.dtype == pl.Duration:
        refuse_midnight(rows, request.time[0], table.name)
    return rows, times.dtype, merged


def log_of(events: Given, numbers: Numbers, request: Request, rows: pl.DataFrame, time_type: pl.DataType) -> Log:
    if isinstance(events, Path) and events.name == NO_LOG and not events.exists():
        return NO_FAILURES
    return lives.read_log(events, request, numbers.table, rows["unit"], time_type)
