"""Which unit each of a fleet's rows is of, and the other tables that speak of those units."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from rulloss.data.dataset import Request
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.files import Given, checksum, one_file
from rulloss.storage.readers.selection import as_names, ids_in
from rulloss.storage.readers.tables import read_table
from rulloss.storage.readers.unit_files import UNIT_COLUMN
from rulloss.wording import counted, listed

_NAMES_UNITS = re.compile(r"unit|machine|asset|engine|device|equipment|serial|(^|_)id$")
FEWEST_ROWS = 3
"""Of a usual unit that is told by its time starting again. With fewer, the rows are more likely out of order."""


def _by_resets(table: Table, time: np.ndarray) -> pl.Series:
    change = np.diff(time, prepend=time[0])
    time, change = (-time, -change) if np.median(change) < 0 else (time, change)
    first = np.append(0, np.flatnonzero(change < 0))
    # A row that is merely out of order goes back a little way, and a new unit most of the way.
    slips = np.flatnonzero(-change[first[1:]] < (time[first[1:] - 1] - time[first[:-1]]) / 2)
    if len(slips) or np.median(np.diff(first, append=len(time))) < FEWEST_ROWS:
        row = first[1 + slips[0]] if len(slips) else first[:2][-1]
        raise UserError(
            f"{table.row(int(row))}: the time goes back, but not as if a new unit began. "
            "Put each unit's rows together and in order, or name their column with --unit."
        )
    return pl.Series(1 + np.cumsum(change < 0)).cast(pl.String)


def units_in(table: Table, request: Request, time: pl.Series) -> pl.Series:
    return _by_resets(table, time.to_numpy()) if request.unit_from == "reset" else ids_in(table, unit_column(request))


def unit_column(request: Request) -> str:
    return request.unit or UNIT_COLUMN


def _spelt_as(known: pl.Series, cells: pl.Series) -> pl.Series:
    """A spreadsheet drops the zeros of 007."""
    names, bare = as_names(cells), known.str.strip_chars_start("0")
    if bare.n_unique() < len(known):
        return names
    matched = names.str.strip_chars_start("0").replace_strict(bare, known, default=None)
    return matched.fill_null(names).alias(cells.name)


def ids_of(other: Table, request: Request, units: pl.Series) -> pl.Series:
    """Another table's column of the fleet's ids: the one named as in the fleet, or else the one that holds most."""
    known, names = units.unique(), other.cells.columns
    if named := other.find(request.unit):
        return other.filled(_spelt_as(known, other.cells[named]))
    if known.str.contains(r"^\d+$").all():
        # Any count or grade might hold such numbers.
        names = [name for name in names if _NAMES_UNITS.search(key(name))] or names[:1]
    columns = [_spelt_as(known, other.cells[name]) for name in names]
    shared = [each.unique().is_in(known.implode()).sum() for each in columns]
    best = [each for each, count in zip(columns, shared, strict=True) if count == max(shared)]
    if not max(shared):
        raise UserError(f"No column of {other.name} has the units' ids, such as '{units[0]}'. Spell them alike.")
    if len(best) > 1:
        raise UserError(f"{other.name}: the units' ids could be in {listed([c.name for c in best])}. Keep one of them.")
    return other.filled(best[0])


def with_facts(table: Table, given: Given, request: Request, strict: bool) -> Table:
    """With the columns of a table that has a row for each unit. Unless `strict`, those that it has already stay."""
    facts = read_table(one_file(given), [request.unit], ids=request.unit)
    units = as_names(table.filled(table.column(unit_column(request))))
    ids = ids_of(facts, request, units)
    twice = [name for name in facts.cells.columns if name != ids.name and table.find(name)]
    if strict and (clashes := [name for name in twice if key(name) not in map(key, request.exclude)]):
        raise UserError(
            f"Both {table.name} and {facts.name} have a column '{clashes[0]}'. Give the first another name, with "
            f"{option('rename', f'{clashes[0]}={clashes[0]}_2')}."
        )
    rows = facts.cells.drop(twice).with_columns(ids).filter(ids.is_in(units.unique().implode()))
    rows = rows.unique(maintain_order=True)
    if len(repeated := rows.filter(pl.col(ids.name).is_duplicated())):
        raise UserError(
            f"{facts.name} has different rows for unit '{repeated[ids.name][0]}'. --join takes one row for each unit, "
            "and a log of failures goes to --events."
        )
    own = units.alias(ids.name).to_frame().join(rows, ids.name, "left", maintain_order="left").drop(ids.name)
    notes = [f"facts from {facts.name}, by its '{ids.name}': {', '.join(own.columns) or 'none'}"]
    if len(lacking := units.filter(~units.is_in(rows[ids.name].implode())).unique(maintain_order=True)):
        if rows.is_empty() or not strict:
            raise UserError(f"{facts.name} has no row for unit '{lacking[0]}'. Add one, and spell the ids alike.")
        notes.append(f"{facts.name} has no facts of {counted(len(lacking), 'unit')}, such as '{lacking[0]}'")
    return replace(
        table,
        cells=table.cells.hstack(own),
        checksum=checksum(table.checksum, facts.checksum),
        notes=(*table.notes, *notes),
        joined=dict.fromkeys(own.columns, facts.name),
    )
