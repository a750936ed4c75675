"""Which of a user's rows are data, and how their ids are spelt."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from rulloss.data.dataset import Request
from rulloss.errors import UserError
from rulloss.storage.readers.cells import Table, as_text
from rulloss.storage.readers.files import File, Given, one_file
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.tables import read_table

_TOTAL = r"(?i)\b((grand |sub-?)?totals?|sum(me|a)?|average|avg|mean|gesamt(ergebnis|summe)?|totale|totaal)\b"
_LAST_ROWS, _STRAY = 5, 0.1
_ID_REWRITES = {r"\p{Cf}": "", r"\s+": " ", r"^(\d+)[.,](0|00|0{4,})$": "${1}"}
"""Invisible marks go, any blank is a blank, and 1.0 is 1. But 1,000 and 1.000 may be thousands."""


def as_names(cells: pl.Series) -> pl.Series:
    text = as_text(cells)
    names = distinct = text.drop_nulls().unique()
    for pattern, replacement in _ID_REWRITES.items():
        names = names.str.replace_all(pattern, replacement)
    names = names.str.strip_chars().str.normalize("NFC")
    return text if names.equals(distinct) else text.replace(distinct, names)


def ids_in(table: Table, name: str) -> pl.Series:
    """A few rows whose id is another's but for its case or a mark at its end would become a unit of their own."""
    ids = as_names(table.filled(table.column(name)))
    loose = pl.col("id").str.normalize("NFKC").str.to_lowercase().str.replace(r"[.,;:\s\p{Cc}]+$", "")
    counts = ids.alias("id").value_counts().sort("count", "id", descending=True)
    strays = counts.with_columns(usual=pl.col("id").first().over(loose)).filter(
        pl.col("count") < _STRAY * pl.col("count").max().over(loose)
    )
    if len(strays):
        row = (ids == strays["id"][0]).arg_true()[0]
        raise UserError(
            f"{table.cell(ids, row)} is nearly '{strays['usual'][0]}', which has many more rows. "
            "Spell them alike, or make them clearly different."
        )
    return ids


def equal_to(cells: pl.Series, values: list[str]) -> pl.Series:
    """Whatever the letter case, and numbers by their value."""
    names, wanted = (as_names(each).fill_null("").str.to_lowercase() for each in (cells, pl.Series(values)))
    numbers = wanted.cast(pl.Float64, strict=False).drop_nulls()
    by_name = names.is_in(wanted.implode())
    # 007 and 7 are different names if the file has the one that is asked for.
    return by_name if by_name.any() else names.cast(pl.Float64, strict=False).is_in(numbers.implode()).fill_null(False)


def where(table: Table, conditions: Iterable[str], strict: bool) -> Table:
    wanted = defaultdict(list)
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise UserError(f"--where takes COLUMN=VALUE, not '{condition}'.")
        if strict or table.find(name):
            wanted[table.column(name).name].append(value.strip())
    for name, values in wanted.items():
        found = [equal_to(table.cells[name], [value]) for value in values]
        absent = [value for value, rows in zip(values, found, strict=True) if not rows.any()]
        if absent and (strict or absent == values):
            choices = ", ".join(as_names(table.cells[name]).drop_nulls().unique(maintain_order=True).head(20))
            raise UserError(f"{table.name} has no row where '{name}' is '{absent[0]}'. It has: {choices}.")
        table = table.only(
            pl.select(pl.any_horizontal(found)).to_series(), f"where {name} is not {' or '.join(values)}"
        )
    return table


def without_totals(table: Table, request: Request) -> Table:
    """One that has a unit of its own anywhere, and others at the file's end. A firm may be called Total."""

    def says_total(cells: pl.Series) -> pl.Series:
        return as_text(cells).str.contains(_TOTAL).fill_null(False)

    if not table.find(request.time[0]):
        return table
    last, time = table.cells.tail(_LAST_ROWS), table.column(request.time[0])
    at_end = says_total(last[time.name]) | (says_total(last[:, 0]) & last[time.name].is_null())
    totals = pl.repeat(False, len(time) - len(last), eager=True).append(at_end)
    if ids := request.unit or request.id:
        unit = as_text(table.column(ids))
        alone = unit.value_counts(name="").filter(pl.last() == 1)[:, 0].drop_nulls()
        totals |= unit.is_in(alone.filter(says_total(alone)).implode()).fill_null(False)
        # In any language, it is a last unit of one row whose time is the sum of all the others.
        if unit[-1] in alone and time.dtype in (pl.String, pl.Float64) and len(time) > 10:
            times = time.cast(pl.Float64, strict=False)
            totals[-1] = totals[-1] or bool(times[-1] and abs(times[:-1].sum() / times[-1] - 1) < 1e-6)
    return table.only(~totals, "of totals")


def table_of(file: File, request: Request, main: bool) -> Table:
    """Other files than the `main` one need not have its sheets."""
    if request.sheet and main and not file.is_workbook:
        raise UserError(f"{file.name} is no workbook, so it has no sheets. Leave out --sheet.")
    ids = request.unit or request.id
    wanted = [ids, *request.time, request.target, *(pair.partition("=")[0] for pair in request.rename)]
    table = read_table(file, wanted, request.sheet, main, ids)
    if not table.has_header and not any(map(table.find, wanted)):
        raise UserError(f"{table.name} has no header. Add one, or name its columns by place: column_1, column_2, ...")
    return table.renamed(request.rename)


def opened(given: Given, request: Request, main: bool) -> Numbers:
    """Other files than the `main` one need not have the columns of its --where."""
    table = where(table_of(one_file(given), request, main), request.where, main)
    return Numbers(without_totals(table, request), request.decimal, request.missing)
