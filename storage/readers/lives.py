"""Machines that are repaired: a log of failures cuts each one's rows into lives."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from rulloss.data.dataset import Request
from rulloss.data.steps import DAY
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import HEAD, Empty, Table, as_text, key
from rulloss.storage.readers.failures import flags_of
from rulloss.storage.readers.files import Given, one_file
from rulloss.storage.readers.numbers import Numbers, is_mostly
from rulloss.storage.readers.selection import where
from rulloss.storage.readers.tables import read_table
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import DATE, as_number, is_number
from rulloss.storage.readers.unit_ids import ids_of
from rulloss.wording import counted, listed

NO_LOG = "none"
"""Given for the log, it says that no unit has failed."""


_ZONED = r":\d\d(\.\d+)? ?([+-](0[1-9]|1\d):?\d\d|[A-Z]{1,3}[ESD]T)$"
"""Another zone than UTC."""


@dataclass(frozen=True)
class Log:
    name: str
    checksum: str
    failures: pl.DataFrame
    """The unit and time of each of its rows."""
    columns: tuple[str, ...] = ()
    """That those are read from."""


NO_FAILURES = Log(NO_LOG, "", pl.DataFrame(schema={"unit": pl.String, "failure": pl.Float64}))


def _read_time(log: Table, request: Request, names: tuple[str, ...]) -> pl.Series:
    numbers = Numbers(log, request.decimal)
    if request.date_format:
        # That may be meant for the rows alone.
        with suppress(UserError):
            return read_time(numbers, names, request.date_format)
    return read_time(numbers, names)


def _time_columns(log: Table, request: Request, ids: str, time_type: pl.DataType) -> tuple[str, ...]:
    """Those that the fleet has too, or else the only one that holds times, with any clock that goes with it."""
    if all(map(log.find, request.time)):
        return request.time
    others = [column for column in log.cells if column.name != ids]
    dates = [each.name for each in others if each.dtype == pl.Datetime or is_mostly(each, DATE)]
    clocks = [each.name for each in others if each.dtype == pl.Duration or is_mostly(each, r"^\d+:\d\d")]
    found = dates or clocks or [each.name for each in others if is_number(each)]
    if len(found) != 1:
        wrong = f"could be in {listed(found)}" if found else "are in no column"
        raise UserError(f"{log.name}: the times of failure {wrong}. Head their column {','.join(request.time)}.")
    own_clock = [name for name in clocks if re.search(r"(^|_)(time|clock|hour)$", key(name)) and name not in found]
    return (
        (*found, *own_clock[:1]) if time_type == pl.Datetime and not is_mostly(log.cells[found[0]], ":") else (*found,)
    )


def _has_zone(table: Table, names: tuple[str, ...]) -> bool:
    return as_text(table.column(names[-1]).head(HEAD)).str.contains(_ZONED).any()


def _refuse_unlike_zones(log: Table, names: tuple[str, ...], rows: Table, request: Request) -> None:
    sides = (log, names), (rows, request.time)
    for (zoned, its_names), (other, others) in (sides, sides[::-1]):
        if _has_zone(zoned, its_names) and is_mostly(other.column(others[-1]), r"\d:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?$"):
            raise UserError(
                f"The times of {zoned.name} have a zone and those of {other.name} none, so they may be hours apart. "
                "Give both a zone, or neither."
            )


def read_log(given: Given, request: Request, rows: Table, units: pl.Series, time_type: pl.DataType) -> Log:
    """--failed chooses among its rows, and so does --where on a column that the fleet's `rows` lack."""
    try:
        log = read_table(one_file(given), [request.unit, *request.time], ids=request.unit)
    except Empty as error:
        raise UserError(f"{error} If no unit has failed, predict with --events {NO_LOG}.") from None
    if not ids_of(log, request, units).is_in(units.unique().implode()).any():
        raise UserError(
            f"{log.name} has none of the units of {rows.name}, such as '{units[0]}'. Spell their ids alike. If none "
            f"of them has failed, predict with --events {NO_LOG}."
        )
    ids, is_own_log = ids_of(log, request, units).name, all(map(rows.find, log.cells.columns))
    log = where(log, [each for each in request.where if not rows.find(each.partition("=")[0])], strict=True)
    if request.failed:
        log = log.only(flags_of(log, request.failed) > 0, "that are no failure")
    if log.cells.is_empty():
        if is_own_log:
            return NO_FAILURES
        raise UserError(f"No row of {log.name} is a failure by {option('failed', request.failed)}. Check its spelling.")
    names = _time_columns(log, request, ids, time_type)
    if (times := _read_time(log, request, names)).dtype != time_type:
        kind = "dates" if time_type == pl.Datetime else "clocks" if time_type == pl.Duration else "numbers"
        raise UserError(f"{log.name}: the times of failure, in '{names[0]}', must be {kind}, as the fleet's are.")
    _refuse_unlike_zones(log, names, rows, request)
    own = ids_of(log, replace(request, unit=ids), units)
    return Log(log.name, log.checksum, pl.DataFrame({"unit": own, "failure": as_number(times)}), (ids, *names))


def with_lives(rows: pl.DataFrame, log: Log, dated: bool) -> tuple[pl.DataFrame, list[str]]:
    """Each row with its `life`, from 1, and the times of that life's `failure` and of the `repair` before it."""
    failures, failure = log.failures.unique().sort("unit", "failure"), pl.col("failure")
    notes = [
        f"{log.name}, by its {listed(log.columns)}: {counted(len(log.failures), 'row')}, "
        f"{len(failures):,} distinct failures, on {counted(failures['unit'].n_unique(), 'unit')}"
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
    ends = cut.group_by("unit", "life").agg(
        span=pl.col("time").max() - pl.col("time").min(), left=(failure - pl.col("time")).min()
    )
    if len(late := ends.filter(pl.col("left") > pl.col("span").max()).sort("unit")):
        notes.append(
            f"{log.name}: check {counted(len(late), 'failure')}, such as one of unit '{late['unit'][0]}', that come "
            "longer after their unit's last row than any life is on record"
        )
    return cut.drop("until"), notes
