"""A user's series: one quantity over time."""

import polars as pl

from rulloss.data.dataset import INPUT, Dataset, Request, Shape
from rulloss.data.series_inputs import DAY, WEEK, YEAR, on_grid, split_steps
from rulloss.errors import UserError
from rulloss.storage.readers import records
from rulloss.storage.readers.files import Given, name_of
from rulloss.storage.readers.leaks import refuse_series_leaks
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.times import as_number, read_time

MAX_GRID, FEWEST_VALUES, FULLNESS = 2_000_000, 200, 0.1


def _step(times: pl.Series, dated: bool, file: str) -> float:
    gaps = times.unique().sort().diff().drop_nulls()
    if gaps.is_empty():
        raise UserError(f"{file}: every row has the same time. Check --time.")
    if dated:
        # Months differ in length, and a logger's clock jitters.
        usual = float(gaps.median())  # type: ignore[arg-type]
        for step in (60, 300, 600, 900, 1800, 3600, DAY, WEEK, YEAR / 12, YEAR / 4, YEAR):
            if abs(usual / step - 1) < 0.04:
                return step
        return records.usual_step(gaps)
    # A step such as 1/24 is written rounded, and its error must not add up along the grid.
    counts = (gaps / records.usual_step(gaps)).round()
    return float(gaps.sum()) / float(counts.sum())


def timed_rows(
    numbers: Numbers, request: Request, inputs: list[pl.Series], step: float = 0.0
) -> tuple[pl.DataFrame, bool, float, int]:
    """One row for each step that has any, whether times are dates, the step, and how many rows were merged."""
    file = numbers.table.name
    times = read_time(numbers, request.time, request.date_format)
    dated, time = times.dtype.is_temporal(), as_number(times).alias("time")
    step = step or _step(time, dated, file)
    first, last = time.sort()[[0, -1]]
    steps = round((last - first) / step) + 1
    if steps > min(MAX_GRID, time.n_unique() / FULLNESS):
        raise UserError(
            f"{file} runs from {records.shown(first, dated)} to {records.shown(last, dated)} in steps of "
            f"{records.spoken_step(step, dated)}: a grid of {steps:,} steps for {len(time):,} rows. "
            f"The limit is {MAX_GRID:,} "
            f"steps, at least {FULLNESS:.0%} of them filled. Remove stray times, or average to a longer step."
        )
    place = ((time - first) / step).round().alias("place")
    rows = pl.DataFrame([place, time, numbers.of(request.target).alias("target"), *inputs])
    rows, merged = records.without_repeats(
        rows,
        ["place"],
        lambda: ["target"],
        request.duplicates,
        lambda row: f"{file}: {records.shown(first + row['place'] * step, dated)}",
    )
    return rows.drop("place"), dated, step, merged


def _seasons(step: float) -> tuple[int, ...]:
    if step < DAY:
        return tuple(round(period / step) for period in (DAY, WEEK) if period % step == 0)
    return {DAY: (7, 365), WEEK: (52,), YEAR / 12: (12,), YEAR / 4: (4,)}.get(step, ())


def read_series(request: Request, given: Given) -> Dataset:
    numbers = records.opened(given, request, rename=True)
    table = numbers.table
    for name in request.exclude:
        table.column(name)
    others = records.other_columns(table, [*request.time, request.target, *request.exclude])
    rows, dated, step, merged = timed_rows(numbers, request, records.inputs_of(numbers, others))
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
    lead = request.lead or (24 if dated and step == 3600 else 1)
    seasons = request.season or (_seasons(step) if dated else ())
    if lead > len(grid) // 2:
        raise UserError(f"--lead counts steps, and must be under half of the {len(grid):,} steps.")
    refuse_series_leaks(grid, inputs, table.name, request.keep, lead)
    validation, test = (grid["time"][index] - step / 2 for index in split_steps(len(grid)))
    split = (
        pl.when(pl.col("time") >= test)
        .then(pl.lit("test"))
        .when(pl.col("time") >= validation)
        .then(pl.lit("validation"))
    )
    notes = (
        f"{len(rows):,} rows from {records.shown(rows['time'][0], dated)} to {records.shown(rows['time'][-1], dated)}"
        + (f"; {merged:,} repeated rows merged" if merged else ""),
        (
            f"step {records.spoken_step(step, dated)}; "
            f"{len(grid) - len(rows):,} absent steps, {rows['target'].null_count():,} empty targets"
        )
        + ("" if dated else "; the time is a plain number, so no calendar is used"),
        f"lead {lead} steps; seasons {', '.join(map(str, seasons)) or 'none'}; "
        f"test period from {records.shown(test + step / 2, dated)}",
        *input_notes,
    )
    rows = rows.with_columns(split=split.otherwise(pl.lit("train")))
    shape = Shape(inputs, dated, step, lead=lead, seasons=tuple(sorted(seasons)))
    return Dataset(request.name, "records", "series", rows, request, name_of(given), table.checksum, shape, notes)
