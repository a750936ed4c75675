"""The measured columns of a user's fleet or series: their fills, which are inputs, and a summary of each."""

import re
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from rulloss.data import fills
from rulloss.data.columns import categories_in
from rulloss.data.dataset import INPUT, Request
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import Table, has_more_values, key
from rulloss.storage.readers.numbers import MAX_CATEGORIES, Numbers
from rulloss.wording import listed

_INDEX = re.compile(r"_index_level_\d+_|unnamed:_0(\.\d)?|column_1|index|level_0")
"""As pandas saves its numbers of the rows, which have gaps once a frame is filtered."""
_ID = re.compile(r"(.*_)?(u?id|no|nr|number|serial|tag)|(machine|unit|asset|engine|device|equipment)(id|no)?")


def other_columns(table: Table, taken: Iterable[str]) -> list[str]:
    """In the order of their names, so that the order in the file does not matter."""
    keys = set(map(key, taken))
    return sorted((name for name in table.cells.columns if key(name) not in keys), key=key)


def inputs_of(numbers: Numbers, names: Iterable[str]) -> list[pl.Series]:
    return [numbers.or_text(name).alias(INPUT + key(name)) for name in names]


def known_inputs(numbers: Numbers, inputs: dict[str, bool]) -> list[pl.Series]:
    """The inputs of a stored dataset from another file. Each says whether it is text."""
    columns = (numbers.category(n) if text else numbers.of(n) for n, text in inputs.items())
    return [column.alias(INPUT + name) for column, name in zip(columns, inputs, strict=True)]


def is_kept(column: str, value: float, request: Request) -> bool:
    """Whether --keep COLUMN=VALUE says that it is a true reading."""
    named = [text for name, _, text in (each.partition("=") for each in request.keep) if key(name) == key(column)]
    return pl.Series(named, dtype=pl.String).cast(pl.Float64, strict=False).is_close(value, rel_tol=1e-6).any()


def without_fills(
    columns: dict[str, pl.Series], file: str, request: Request, units: pl.Series | None = None
) -> tuple[list[pl.Series], list[str]]:
    """With a line for each fill value that was taken as missing. The keys are the columns' names in the file."""
    found = fills.fills_of({name: column for name, column in columns.items() if column.dtype == pl.Float64})
    found = [fill for fill in found if not is_kept(fill.column, fill.value, request)]
    for fill in found:
        # One unit may well differ from all the others.
        if not fill.sure and (units is None or units.filter(columns[fill.column] == fill.value).n_unique() > 1):
            raise UserError(
                f"{file}: '{fill.column}' is exactly {fill.value:.10g} in {fill.count:,} rows, far from its other "
                f"values. If that stands for no value, add {option('missing', f'{fill.column}={fill.value:.10g}')}. "
                f"If it is a true reading, add {option('keep', f'{fill.column}={fill.value:.10g}')}."
            )
    sure = [fill for fill in found if fill.sure]
    by_value = defaultdict(list)
    for fill in sure:
        by_value[f"{fill.value:.7g}"].append(fill.column)
    notes = [f"{value} is taken as a fill, so as missing, in {listed(names)}" for value, names in by_value.items()]
    return [fills.without(c, [f.value for f in sure if f.column == name]) for name, c in columns.items()], notes


def by_name(inputs: Iterable[pl.Series]) -> dict[str, pl.Series]:
    return {column.name.removeprefix(INPUT): column for column in inputs}


def is_of_units(column: pl.Series, same_unit: pl.Series) -> bool:
    """Whether it never changes within a unit."""
    return not (column.ne_missing(column.shift()) & same_unit).any()


def _names_units(column: pl.Series, same_unit: pl.Series) -> bool:
    firsts = column.filter(~same_unit.fill_null(False)).drop_nulls()
    return is_of_units(column, same_unit) and firsts.n_unique() == len(firsts)


def why_useless(column: pl.Series, same_unit: pl.Series) -> str:
    """`same_unit` says for each row, in order of time, whether the one before it is of the same unit."""
    if not has_more_values(values := column.drop_nulls(), 1):
        return "constant" if len(values) else "empty"
    if column.dtype == pl.String:
        if has_more_values(values, MAX_CATEGORIES) and len(categories_in(values)) > MAX_CATEGORIES:
            return f"text with {values.n_unique():,} different values"
        return "another id" if _names_units(column, same_unit) else ""
    if (column.head(1000) % 1 != 0).any() or (column % 1 != 0).any():
        return ""
    distinct, name = column.n_unique(), column.name.removeprefix(INPUT)
    numbered = distinct == len(column) == column.max() - column.min() + 1  # type: ignore[operator]
    if _ID.fullmatch(name) and (distinct == len(column) or _names_units(column, same_unit)) and not numbered:
        return "another id"
    if column.has_nulls():
        return ""
    is_index = _INDEX.fullmatch(name) and (distinct == len(column) or name.startswith("_index"))
    counts = distinct > 2 and (column.diff().filter(same_unit) == 1).all()
    return "a row counter" if numbered or is_index or counts else ""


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


def ranges(columns: dict[str, pl.Series]) -> list[str]:
    """A line for each, so that a misread is seen at a glance."""

    def line(name: str, column: pl.Series) -> str:
        values, share = column.drop_nulls(), column.null_count() / len(column)
        missing = f"{share:.1%} missing" if share >= 0.001 else f"{column.null_count() or 'none'} missing"
        if column.dtype == pl.String or values.is_empty():
            shown = categories_in(values.cast(pl.String)).str.head(20)
            return f"{name}: {', '.join(shown) or 'empty'}; {missing}"
        low, high = float(values.min()), float(values.max())  # type: ignore[arg-type]
        digits = 6 if high - low > 1e-3 * abs(high) else 13
        return f"{name}: {low:.{digits}g} to {high:.{digits}g}, mean {values.mean():.{digits}g}; {missing}"  # type: ignore[str-bytes-safe]

    return [line(name, column) for name, column in columns.items()]
