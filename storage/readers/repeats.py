"""Rows that claim the same moment: true repeats, several series in one file, or a time that lacks its clock."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

import polars as pl

from rulloss.data.dataset import Request
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.selection import as_names
from rulloss.wording import listed

FEW_REPEATS, MOST_REPEATS = 20, 0.5
"""In rows, and as a share of them."""
_PART_OF_TIME = re.compile(
    r"(.*_)?(date|month|quarter|week|day|doy|hours?|hr|time|clock|min(ute)?s?|sec(ond)?s?)(_.*)?"
)


def shown(time: float, dated: bool) -> str:
    return str(datetime(1970, 1, 1) + timedelta(seconds=time)) if dated else f"{time:.10g}"


def _telling_apart(keys: pl.DataFrame, others: pl.DataFrame) -> list[pl.Series]:
    """Columns of names or counts that together give each of these rows a key of its own, or nearly."""
    chosen: list[pl.Series] = []
    rows_per_key = len(keys) / keys.n_unique()
    labels = (as_names(column) for column in others if column.n_unique() <= len(column) / 2)
    for column in sorted(labels, key=pl.Series.n_unique):
        wider = keys.with_columns(column.alias(f"label {len(chosen)}"))
        if wider.n_unique() > 1.2 * keys.n_unique():
            keys, chosen = wider, [*chosen, column]
        if chosen and keys.n_unique() > 0.98 * len(keys):
            # A measurement tells rows apart too, but it has far more values than a key has rows.
            return chosen if pl.DataFrame(chosen).n_unique() <= 3 * rows_per_key else []
    return []


def _advice(keys: pl.DataFrame, repeated: pl.Series, table: Table, request: Request) -> str:
    """To merge them is right only if the rows measure the same thing."""
    merging = "Mend the file, or merge them with --duplicates mean (or first, or last)."
    if repeated.sum() < FEW_REPEATS:
        return merging
    taken = set(map(key, (request.unit, request.id, *request.time, request.target, request.rul)))
    others = table.cells.select(name for name in table.cells.columns if key(name) not in taken)
    keys, others = keys.filter(repeated), others.filter(repeated) if others.width else others
    clocks = others.select(name for name in others.columns if _PART_OF_TIME.fullmatch(key(name)))
    if names := {each.name for each in _telling_apart(keys, clocks)}:
        parts = [name for name in clocks.columns if name in names]
        return f"The time goes on in {listed(parts)}, so give {option('time', ','.join([*request.time, *parts]))}."
    columns = _telling_apart(keys, others)
    if columns:
        first = " ".join(option("where", f"{each.name}={each[0] or ''}") for each in columns)
        values = ", ".join(columns[0].drop_nulls().unique(maintain_order=True).head(5))
        many = len(columns) == 1 and request.kind == "series" and not request.id
        advice = f"Read one with {first}" + f", or all as many series with {option('id', columns[0].name)}" * many
        return f"They are of different things, which '{columns[0].name}' ({values}) tells apart. {advice}."
    if repeated.sum() > MOST_REPEATS * len(repeated):
        return (
            "Most times repeat. Check that the time has its whole date and clock, and that the file does not mix "
            "several things. Only if the rows are readings of one thing, merge them with --duplicates mean."
        )
    return merging


def without_repeats(
    rows: pl.DataFrame,
    keys: list[str],
    must_agree: Callable[[], list[str]],
    table: Table,
    request: Request,
    fault: Callable[[pl.DataFrame], str],
) -> tuple[pl.DataFrame, int]:
    """One row for each key, sorted by the keys, and how many were merged away. The rows are in the table's order.

    The columns that must agree are asked for only if there are repeats. `fault` describes the rows of one key.
    """
    # Ids that are numbers go in the order of those.
    order = [*(pl.col(name).cast(pl.Float64, strict=False) for name in keys[:-1]), *keys]
    ordered, rule = rows.sort(order), request.duplicates
    if not ordered.select(pl.all_horizontal(pl.col(keys) == pl.col(keys).shift()).any()).item():
        return ordered, 0
    del ordered
    repeated = rows.select(pl.struct(keys).is_duplicated()).to_series()
    groups = rows.filter(repeated).group_by(keys, maintain_order=True)
    if not rule and (columns := must_agree()):
        differ = groups.agg(pl.col(name).drop_nulls().n_unique() > 1 for name in columns)
        if len(clashes := differ.filter(pl.any_horizontal(columns)).sort(keys)):
            same_time = rows.select(pl.struct(*{*keys, "time"}).is_duplicated()).to_series()
            what = fault(rows.join(clashes.select(keys).head(1), keys))
            advice = _advice(rows.select(keys), same_time, table, request)
            raise UserError(f"{table.name}: {what} ({len(clashes):,} such times in all). {advice}")

    def merge(name: str) -> pl.Expr:
        values = pl.col(name).drop_nulls()
        if rule in ("first", "last"):
            return values.first() if rule == "first" else values.last()
        if rows[name].dtype == pl.String:
            return values.min()
        # The mean of equal values can differ from them in the last bit.
        return pl.when(values.min() == values.max()).then(values.min()).otherwise(values.sort().mean())

    merged = groups.agg(merge(name) for name in rows.columns if name not in keys).select(rows.columns)
    result = pl.concat([rows.filter(~repeated), merged]).sort(order)
    return result, len(rows) - len(result)
