"""Machines that are repaired: a log of failures cuts each one's rows into lives."""

from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from rulloss.data.dataset import Request
from rulloss.data.steps import DAY
from rulloss.errors import UserError
from rulloss.storage.readers.cells import Table
from rulloss.storage.readers.failures import flags_of
from rulloss.storage.readers.files import Given, one_file
from rulloss.storage.readers.numbers import Numbers, is_mostly
from rulloss.storage.readers.selection import where
from rulloss.storage.readers.tables import read_table
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import as_number
from rulloss.storage.readers.unit_ids import ids_of
from rulloss.wording import counted, listed

NO_LOG = "none"
"""Given for the log, it says that no unit has failed."""


@dataclass(frozen=True)
class Log:
    name: str
    checksum: str
    failures: pl.DataFrame
    """The unit and time of each of its rows."""


NO_FAILURES = Log(NO_LOG, "", pl.DataFrame(schema={"unit": pl.String, "failure": pl.Float64}))


def _times(log: Table, request: Request, ids: str, time_type: pl.DataType) -> pl.Series:
    """From the columns that the fleet has too, or else from the only one that holds such times."""

    def read(names: tuple[str, ...]) -> pl.Series:
        numbers = Numbers(log, request.decimal)
        if request.date_format:
            # Another program may have written it.
            with suppress(UserError):
                return read_time(numbers, names, request.date_format)
        return read_time(numbers, names)

    named, found, faults = all(map(log.find, request.time)), {}, []
    for names in [request.time] if named else [(name,) for name in log.cells.columns if name != ids]:
        try:
            if (times := read(names)).dtype == time_type:
                found[names[0]] = times
        except UserError as fault:
            faults += [fault] if named or is_mostly(log.cells[names[0]], r"\d[-/.: ]+\w*\d") else []
    if faults and not found:
        raise faults[0]
    if len(found) != 1:
        kind = "dates" if time_type == pl.Datetime else "clocks" if time_type == pl.Duration else "numbers"
        wrong = f"could be in {listed(list(found))}" if found else f"must be {kind}, as the fleet's are"
        raise UserError(f"{log.name}: the times of failure {wrong}. Head their column {','.join(request.time)}.")
    return as_number(*found.values())


def read_log(given: Given, request: Request, units: pl.Series, time_type: pl.DataType) -> Log:
    """--failed and --where choose among its rows."""
    log = read_table(one_file(given), [request.unit, *request.time], ids=request.unit)
    log = where(log, request.where, strict=True)
    if request.failed:
        log = log.only(flags_of(log, request.failed) > 0, "that are no failure")
    if log.cells.is_empty():
        return Log(log.name, log.checksum, NO_FAILURES.failures)
    ids = ids_of(log, request, units)
    return Log(
        log.name, log.checksum, pl.DataFrame({"unit": ids, "failure": _times(log, request, ids.name, time_type)})
    )


def with_lives(rows: pl.DataFrame, log: Log, dated: bool) -> tuple[pl.DataFrame, list[str]]:
    """Each row with its `life`, from 1, and the times of that life's `failure` and of the `repair` before it."""
    failures, failure = log.failures.unique().sort("unit", "failure"), pl.col("failure")
    notes = [
        f"{log.name}: {counted(len(log.failures), 'row')}, {len(failures):,} distinct failures, "
        f"on {counted(failures['unit'].n_unique(), 'unit')}"
    ]
    known = failures["unit"].is_in(rows["unit"].unique().implode())
    if len(strangers := failures.filter(~known)["unit"].unique(maintain_order=True)):
        notes.append(f"{log.name}: {counted(len(strangers), 'unit')}, such as '{strangers[0]}', not among these rows")
    only_days = (
        dated and len(failures) > 0 and (failures["failure"] % DAY == 0).all() and (rows["time"] % DAY).sum() > 0
    )
    if only_days:
        notes.append(f"{log.name} gives only the day of each failure, so the rows of that day are not used")
    # Each unit has a last life that has not ended.
    endless = rows.select(pl.col("unit").unique(), failure=pl.lit(None, pl.Float64))
    lives = pl.concat([failures.filter(known), endless]).with_columns(
        life=pl.int_range(1, pl.len() + 1).over("unit"),
        repair=failure.shift().over("unit"),
        until=(failure + only_days * (DAY - 1e-3)).fill_null(float("inf")),
    )
    cut = rows.join_asof(lives, left_on="time", right_on="until", by="unit", strategy="forward", check_sortedness=False)
    if unseen := known.sum() - cut.drop_nulls("failure").select("unit", "life").n_unique():
        notes.append(f"{log.name}: {unseen:,} of those failures end a life that has no row")
    return cut.drop("until"), notes
