"""Whether a source, read again with nobody looking, may replace what is stored."""

import polars as pl

from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.guard import column_name, far_outside
from rulloss.data.kinds import kind_of
from rulloss.errors import UserError
from rulloss.wording import counted, listed

SMALLEST_WINDOW = 0.5
"""Of the stored rows. A moving window that shrinks further is more likely half written."""
LARGEST_REVISION = 1.5
"""A column whose typical value is revised by a larger factor has more likely changed its unit."""


class Doubtful(UserError):
    """A source is sound in itself, but holds less than it did."""


def _lost_columns(old: pl.DataFrame, new: pl.DataFrame) -> str:
    inputs = [column for column in old if column.name.startswith(INPUT)]
    if lost := [f"'{each.name.removeprefix(INPUT)}'" for each in inputs if new.schema.get(each.name) != each.dtype]:
        return f"it no longer has the {'input' if len(lost) == 1 else 'inputs'} {listed(lost)} as before"
    return ""


def _lost_rows(old: pl.DataFrame, new: pl.DataFrame, unit: list[str], moving_window: bool) -> str:
    """`unit` are the columns that name a unit, and none for a series."""
    lost = old.select(*unit, "time").join(new.select(*unit, "time"), [*unit, "time"], how="anti")
    if moving_window and len(new) >= SMALLEST_WINDOW * len(old):
        # Rows may go from before the first that is left, and so may whole units.
        if unit:
            lost = lost.join(new.group_by(unit).agg(start=pl.col("time").min()), unit)
        lost = lost.filter(pl.col("time") > (pl.col("start") if unit else new["time"].min()))
    if lost.is_empty():
        return ""
    units = old.select(unit).unique() if unit else pl.DataFrame()
    if unit and len(gone := units.join(new.select(unit), unit, how="anti")):
        return f"{len(gone):,} of its {counted(len(units), 'unit')} and {len(lost):,} of its {len(old):,} rows are gone"
    return f"{len(lost):,} of its {len(old):,} rows are gone"


def _lost_values(stored: Dataset, old: pl.DataFrame, new: pl.DataFrame, keys: list[str]) -> str:
    pairs = old.select(keys).with_row_index("old").join(new.select(keys).with_row_index("new"), keys)
    if "life" in old and "life" in new and not stored.request.moving_window:
        units = old["unit"][pairs["old"]].filter(old["life"][pairs["old"]] > new["life"][pairs["new"]])
        if len(units):
            return f"the log lost failures of {counted(units.n_unique(), 'unit')}"
    for column in (name for name in old.columns if name.startswith(INPUT) or name == "target"):
        before, now, name = old[column][pairs["old"]], new[column][pairs["new"]], column_name(column, stored)
        life = column == "target" and kind_of(stored).has_rul
        if count := int((before.is_not_null() & now.is_null()).sum()):
            return f"{counted(count, 'row')} lost " + ("their unit's failure" if life else f"the value of '{name}'")
        if not life and before.dtype.is_numeric() and before.count():
            known = before.is_not_null()
            ratio = float((now / before).filter(before != 0).median() or 1)  # type: ignore[arg-type]
            rescaled = not 1 / LARGEST_REVISION < ratio < LARGEST_REVISION
            if rescaled or far_outside(now.filter(known), before.min(), before.max()):  # type: ignore[arg-type]
                return f"the same rows had a typical '{name}' of {before.median():.6g}, and now {now.median():.6g}"  # type: ignore[str-bytes-safe]
    return ""


def refuse_losses(stored: Dataset, fresh: Dataset) -> None:
    """Both are long tables. New rows, units and columns are welcome, and so are revised values."""
    if (fresh.shape.dated, fresh.shape.time_unit) != (stored.shape.dated, stored.shape.time_unit):
        raise Doubtful(f"The times of {fresh.origin} are now read in another unit. If that is right, ingest it again.")
    if fresh.checksum == stored.checksum:
        return
    old, new = stored.rows, fresh.rows
    unit = [name for name in kind_of(stored).unit_columns if name in old]
    lost_rows = _lost_rows(old, new, unit, stored.request.moving_window)
    if lost := lost_rows or _lost_columns(old, new) or _lost_values(stored, old, new, [*unit, "time"]):
        may_be_window = lost_rows and stored.table == "records" and not stored.request.moving_window
        raise Doubtful(
            f"In {fresh.origin}, {lost}. If that is meant, ingest it again"
            + ("; with --moving-window, if old rows are meant to drop out each time." if may_be_window else ".")
        )
