"""New records of a fleet's units, for a trained model."""

from contextlib import suppress

import polars as pl

from rulloss.data import fills
from rulloss.data.dataset import SECONDS_IN, Request, Shape
from rulloss.data.fleet import last_of_life
from rulloss.errors import UserError
from rulloss.storage.readers import failures
from rulloss.storage.readers.ages import with_ages
from rulloss.storage.readers.files import Files
from rulloss.storage.readers.lives import NO_LOG, with_lives
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.unit_rows import log_of, unit_rows


def _flags(numbers: Numbers, failed: str) -> list[pl.Series]:
    """Units in service need no column of failures, and may hold anything in it."""
    with suppress(UserError):
        if not (limit := failures.limit_of(failed, numbers.table)):
            return [failures.flags_of(numbers.table, failed).alias("failed")]
        level = numbers.of(limit.column)
        marks = [fill.value for fill in fills.fills_of({limit.column: level}) if fill.sure]
        return [limit.beyond(fills.without(level, marks)).alias("failed")]
    return []


def rows_in_service(
    numbers: Numbers, files: Files, request: Request, columns: list[pl.Series], shape: Shape
) -> tuple[pl.DataFrame, bool]:
    """And whether they are dated. If the files tell, `failed` says for each row whether its life is over."""
    if shape.logged and files.events is None:
        raise UserError(
            "This model counts each life from the unit's last failure. Give their log with --events FILE, or "
            f"--events {NO_LOG} if each unit's rows are all of one life."
        )
    if files.events is not None and not shape.logged:
        raise UserError("This model was not trained with a log of failures, so leave out --events.")
    flags = _flags(numbers, request.failed) if request.failed and not shape.logged else []
    rows, time_type, _ = unit_rows(numbers, request, [*columns, *flags], shape.logged)
    if (dated := time_type == pl.Datetime) != shape.dated:
        return rows, dated
    if files.events is not None:
        rows, _ = with_lives(rows, log_of(files.events, numbers, request, rows, time_type), dated)
        over = (pl.col("time") >= pl.col("failure")) | (last_of_life(rows) & pl.col("failure").is_not_null())
        rows = rows.with_columns(failed=over.fill_null(False)).drop("failure")
    elif flags:
        rows = rows.with_columns(failed=failures.flagged(pl.col("failed"), request.failed).cum_max().over("unit"))
    rows = with_ages(rows, shape.time_per_age, SECONDS_IN[shape.time_unit], numbers.table.name)
    return rows.with_columns(target=pl.lit(None, pl.Float64)), dated
