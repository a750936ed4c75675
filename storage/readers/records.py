"""What a user's fleets and series have in common: their input columns, and repeated rows."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

import polars as pl

from rulloss.data.dataset import INPUT, Request
from rulloss.errors import UserError
from rulloss.storage.readers.files import Given, one_file
from rulloss.storage.readers.numbers import Numbers, as_category
from rulloss.storage.readers.tables import Table, key, read_table

MAX_CATEGORIES = 20


def opened(given: Given, request: Request, rename: bool) -> Numbers:
    renames = request.rename if rename else ()
    wanted = [request.unit, *request.time, request.target, *(pair.partition("=")[0] for pair in renames)]
    table = read_table(one_file(given), wanted)
    if not table.has_header and not any(map(table.find, wanted)):
        raise UserError(f"{table.name} has no header. Add one, or name its columns by place: column_1, column_2, ...")
    return Numbers(table.renamed(renames).without(request.missing), request.decimal)


def other_columns(table: Table, taken: Iterable[str]) -> list[str]:
    """In the order of their names, so that the order in the file does not matter."""
    keys = set(map(key, taken))
    return sorted((name for name in table.cells.columns if key(name) not in keys), key=key)


def inputs_of(numbers: Numbers, names: Iterable[str]) -> list[pl.Series]:
    return [numbers.or_text(name).alias(INPUT + key(name)) for name in names]


def known_inputs(numbers: Numbers, inputs: dict[str, bool]) -> list[pl.Series]:
    """The inputs of a stored dataset from another file. Each says whether it is text."""
    columns = (as_category(numbers.table.column(n)) if text else numbers.of(n) for n, text in inputs.items())
    return [column.alias(INPUT + name) for column, name in zip(columns, inputs, strict=True)]


def why_useless(column: pl.Series, same_unit: pl.Series) -> str:
    """`same_unit` says for each row, in order of time, whether the one before it is of the same unit."""
    distinct = column.drop_nulls().n_unique()
    if distinct <= 1:
        return "constant" if distinct else "empty"
    if column.dtype == pl.String:
        return f"text with {distinct:,} different values" if distinct > MAX_CATEGORIES else ""
    if column.has_nulls() or (column % 1 != 0).any():
        return ""
    numbered = distinct == len(column) == column.max() - column.min() + 1  # type: ignore[operator]
    return "a row counter" if numbered or (column.diff().filter(same_unit) == 1).all() else ""


def shown(time: float, dated: bool) -> str:
    return str(datetime(1970, 1, 1) + timedelta(seconds=time)) if dated else f"{time:.10g}"


def without_repeats(
    rows: pl.DataFrame, keys: list[str], must_agree: Callable[[], list[str]], rule: str, where: Callable[[dict], str]
) -> tuple[pl.DataFrame, int]:
    """One row for each key, sorted by the keys, and how many were merged away. `rule` is --duplicates.

    The columns that must agree are asked for only if there are repeats.
    """
    repeated = rows.select(pl.struct(keys).is_duplicated()).to_series()
    if not repeated.any():
        return rows.sort(keys), 0
    groups = rows.filter(repeated).group_by(keys, maintain_order=True)
    if not rule and (columns := must_agree()):
        differ = groups.agg(pl.col(name).drop_nulls().n_unique() > 1 for name in columns)
        if len(clashes := differ.filter(pl.any_horizontal(columns)).sort(keys)):
            raise UserError(
                f"{where(clashes.row(0, named=True))} has repeated rows that disagree ({len(clashes):,} such "
                "times in all). "
                "Check the columns named, mend the file, or choose with --duplicates first, last or mean."
            )

    def merge(name: str) -> pl.Expr:
        values = pl.col(name).drop_nulls()
        if rule in ("first", "last"):
            return values.first() if rule == "first" else values.last()
        if rows[name].dtype == pl.String:
            return values.min()
        # The mean of equal values can differ from them in the last bit.
        return pl.when(values.min() == values.max()).then(values.min()).otherwise(values.sort().mean())

    merged = groups.agg(merge(name) for name in rows.columns if name not in keys).select(rows.columns)
    result = pl.concat([rows.filter(~repeated), merged]).sort(keys)
    return result, len(rows) - len(result)


def chosen_inputs(
    rows: pl.DataFrame, same_unit: pl.Series, excluded: Iterable[str]
) -> tuple[tuple[str, ...], list[str]]:
    """The inputs to use, and lines that say which those are and which were left out."""
    reasons = {c.name.removeprefix(INPUT): why_useless(c, same_unit) for c in rows if c.name.startswith(INPUT)}
    used = tuple(name for name, reason in reasons.items() if not reason)
    described = [f"{name} (categories)" if rows[INPUT + name].dtype == pl.String else name for name in used]
    left_out = [f"{name} ({reason})" for name, reason in reasons.items() if reason] + [
        f"{key(n)} (excluded)" for n in excluded
    ]
    return used, [
        f"inputs: {', '.join(described) or 'none'}",
        *([f"left out: {', '.join(left_out)}"] if left_out else []),
    ]


def usual_step(gaps: pl.Series) -> float:
    return float(gaps.round_sig_figs(6).mode().min())  # type: ignore[arg-type]


def spoken_step(step: float, dated: bool) -> str:
    return str(timedelta(seconds=step)).removesuffix(", 0:00:00") if dated else f"{step:g}"
