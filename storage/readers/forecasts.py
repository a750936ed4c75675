"""Forecasts that were made elsewhere: a time, the truth, and one column for each."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rulloss.data.dataset import Request
from rulloss.data.sequences import Answers
from rulloss.data.series_grid import moments, on_grid, within
from rulloss.errors import UserError
from rulloss.evaluation.forecasts import FEWEST_BLOCKS, block_length
from rulloss.storage.readers import records
from rulloss.storage.readers.files import Given
from rulloss.storage.readers.selection import opened
from rulloss.storage.readers.series import seasons_of, timed_rows
from rulloss.wording import counted

PERSISTENCE = "persistence"


@dataclass(frozen=True)
class GivenForecasts:
    file: str
    answers: Answers
    columns: dict[str, np.ndarray]
    notes: list[str]


def read_forecasts(given: Given, request: Request, names: tuple[str, ...], scale: float) -> GivenForecasts:
    """The request's target is the truth. Only rows that have it and every forecast count."""
    numbers = opened(given, request, main=True)
    table, many = numbers.table, bool(request.id)
    names = tuple(dict.fromkeys(table.column(name).name for name in names))
    if table.column(request.target).name in names:
        raise UserError(f"'{request.target}' is the truth, so it can't be one of the forecasts.")
    columns = {request.target: numbers.of(request.target).alias("target")}
    columns |= {name: numbers.of(name).alias(f"forecast:{name}") for name in names}
    measured, notes = records.without_fills(columns, table.name, request, table.column(request.id) if many else None)
    rows, dated, step, _ = timed_rows(numbers, request, measured)
    grid, truth = on_grid(rows, step), pl.col("target")
    season = next((each for each in (seasons_of(step) if dated else ()) if 2 * each < grid["place"].max()), 1)  # type: ignore[operator]
    naive = within(truth.diff(season).abs().mean(), many)
    grid = grid.with_columns(moment=moments(grid, step, aligned=False), naive=pl.when(naive > 0).then(naive))
    if request.lead:
        names += (PERSISTENCE,) * (PERSISTENCE not in names)
        last = within(truth.forward_fill().shift(request.lead), many)
        grid = grid if f"forecast:{PERSISTENCE}" in grid else grid.with_columns(last.alias(f"forecast:{PERSISTENCE}"))
    used = grid.drop_nulls(["target", *(f"forecast:{name}" for name in names)]).sort("moment", maintain_order=True)
    if len(names) < 2 or len(used) < FEWEST_BLOCKS:
        raise UserError(
            f"A comparison needs two forecasts, or one and --lead, and {FEWEST_BLOCKS} rows that have all of them and "
            f"the truth. {table.name} has {counted(len(names), 'forecast')} and {counted(len(used), 'such row')}."
        )
    moment = used["moment"].rank("dense").to_numpy().astype(np.int64) - 1
    length = block_length(moment[-1] + 1, request.lead or 1, season)
    unit = np.minimum(moment // length, (moment[-1] + 1) // length - 1)
    forecasts = {name: used[f"forecast:{name}"].to_numpy(writable=True) for name in names}
    answers = Answers(
        ("series",),
        scale,
        None,
        np.arange(unit[-1] + 1).astype(str),
        unit,
        moment,
        used["target"].to_numpy(),
        np.ones(len(used)),
        {name: own for name, own in forecasts.items() if name == PERSISTENCE},
        neighbours=True,
        naive_error=used["naive"].to_numpy(),
    )
    left_out = f"; {counted(len(rows) - len(used), 'row')} that lack the truth or a forecast are left out"
    counts = f"{len(used):,} rows in {unit[-1] + 1} blocks of {counted(length, 'step')}" + left_out * (
        len(rows) > len(used)
    )
    return GivenForecasts(table.name, answers, forecasts, [f"{each}." for each in (counts, *table.notes, *notes)])
