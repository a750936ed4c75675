"""A user's series: one quantity over time."""

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, Dataset, Request, Shape
from rulloss.data.series_inputs import on_grid, split_steps
from rulloss.data.steps import DAY, MONTHS, WEEK, YEAR, Cadence, step_of
from rulloss.errors import UserError
from rulloss.storage.readers import records
from rulloss.storage.readers.files import Given, name_of
from rulloss.storage.readers.leaks import refuse_series_leaks
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.repeats import shown, without_repeats
from rulloss.storage.readers.selection import opened
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import as_number, refuse_midnight

MAX_GRID, FEWEST_VALUES, FULLNESS = 2_000_000, 200, 0.1


def _places(time: pl.Series, distinct: np.ndarray, step: Cadence, dated: bool, file: str) -> np.ndarray:
    if (steps := round(np.ptp(distinct) / step.size) + 1) > min(MAX_GRID, len(distinct) / FULLNESS):
        raise UserError(
            f"{file} runs from {shown(distinct[0], dated)} to {shown(distinct[-1], dated)} in steps of "
            f"{step.spoken(dated)}: a grid of {steps:,} steps for {len(time):,} rows. The limit is {MAX_GRID:,} "
            f"steps, at least {FULLNESS:.0%} of them filled. Remove stray times, or average to a longer step."
        )
    if len(off := step.days_off(distinct)):
        raise UserError(f"{file} has {shown(off[0], dated)}, but the model knows only {step.every}. Remove that row.")
    return step.places(distinct)[np.searchsorted(distinct, time.to_numpy())]


def timed_rows(
    numbers: Numbers, request: Request, columns: list[pl.Series], step: Cadence | None = None
) -> tuple[pl.DataFrame, bool, Cadence, int]:
    """One row for each step that has any, whether times are dates, the step, and how many rows were merged."""
    times, file = read_time(numbers, request.time, request.date_format), numbers.table.name
    dated, time = times.dtype == pl.Datetime, as_number(times).alias("time")
    distinct = time.sort().unique(maintain_order=True).to_numpy()
    if not step and len(distinct) == 1:
        raise UserError(f"{file}: every row has the same time. Check --time.")
    step = step or step_of(distinct, dated)

    def fault(rows: pl.DataFrame) -> str:
        first, *others = (shown(each, dated) for each in rows["time"].unique().sort())
        if others:
            return f"its steps are irregular, so that {first} and {others[0]} fall in one step of {step.spoken(dated)}"
        return f"{first} has repeated rows that disagree"

    rows = pl.DataFrame([pl.Series("place", _places(time, distinct, step, dated, file)), time, *columns])
    rows, merged = without_repeats(rows, ["place"], lambda: ["target"], numbers.table, request, fault)
    if times.dtype == pl.Duration:
        refuse_midnight(rows, request.time[0], file)
    return rows.drop("place"), dated, step, merged


def _seasons(step: Cadence) -> tuple[int, ...]:
    if step.weekdays:
        return len(step.weekdays), round(YEAR / step.size)
    if step.every == MONTHS:
        return (round(YEAR / step.size),) if step.size < YEAR else ()
    if step.size < DAY:
        return tuple(round(period / step.size) for period in (DAY, WEEK) if period % step.size == 0)
    return (7, 365) if step.size == DAY else (52,) if step.size == WEEK else ()


def _jitter(time: pl.Series, step: Cadence) -> str:
    gaps = np.diff(time.to_numpy()) / step.size
    most = np.abs(gaps - np.rint(gaps)).max()
    return f", with jitter of up to {most:.0%}" if most >= 0.01 and not step.every else ""


def read_series(request: Request, given: Given) -> Dataset:
    numbers = opened(given, request, main=True)
    table = numbers.table
    for name in request.exclude:
        table.column(name)
    others = records.other_columns(table, [*request.time, request.target, *request.exclude])
    columns = {request.target: numbers.of(request.target).alias("target")}
    columns |= records.by_name(records.inputs_of(numbers, others))
    measured, fill_notes = records.without_fills(columns, table.name, request)
    rows, dated, step, merged = timed_rows(numbers, request, measured)
    values = rows["target"].drop_nulls()
    if values.n_unique() <= 1:
        raise UserError(
            f"{table.name}: the target '{request.target}' is constant or empty, so there is nothing to learn."
        )
    if len(values) < FEWEST_VALUES:
        raise UserError(
            f"{table.name} has {len(values)} values of '{request.target}', and a study needs at least {FEWEST_VALUES}."
        )
    inputs, input_notes = records.chosen_inputs(rows, pl.Series([False, *[True] * (len(rows) - 1)]), request.exclude)
    rows = rows.select("time", "target", *(rows[INPUT + name] for name in inputs))
    grid = on_grid(rows, step)
    lead = request.lead or (24 if dated and step.size == 3600 else 1)
    seasons = request.season or (_seasons(step) if dated else ())
    if lead > len(grid) // 2:
        raise UserError(f"--lead counts steps, and must be under half of the {len(grid):,} steps.")
    refuse_series_leaks(grid, inputs, table.name, request.keep, lead)
    validation, test = (grid["time"][index] for index in split_steps(len(grid)))
    split = (
        pl.when(pl.col("time") >= test)
        .then(pl.lit("test"))
        .when(pl.col("time") >= validation)
        .then(pl.lit("validation"))
    )
    notes = (
        f"{len(rows):,} rows from {shown(rows['time'][0], dated)} to {shown(rows['time'][-1], dated)}"
        + (f"; {merged:,} rows merged with others of their step" if merged else ""),
        f"step {step.spoken(dated)}{_jitter(rows['time'], step)}; "
        f"{len(grid) - len(rows):,} absent steps, {rows['target'].null_count():,} empty targets"
        + ("" if dated else "; the time is a plain number, so no calendar is used"),
        f"lead {lead} steps; seasons {', '.join(map(str, seasons)) or 'none'}; test period from {shown(test, dated)}",
        *table.notes,
        *fill_notes,
        *records.ranges({request.target: rows["target"]} | {name: rows[INPUT + name] for name in inputs}),
        *input_notes,
    )
    rows = rows.with_columns(split=split.otherwise(pl.lit("train")))
    shape = Shape(inputs, dated, step.size, lead=lead, seasons=tuple(sorted(seasons)), every=step.every)
    return Dataset(request.name, "records", "series", rows, request, name_of(given), table.checksum, shape, notes)
