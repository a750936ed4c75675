"""A user's series: one quantity over time, or many of them."""

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, Dataset, Request, Shape
from rulloss.data.series_grid import lengths_of, moments, on_grid, split_steps, until_last_value, with_values
from rulloss.data.steps import DAY, MONTHS, WEEK, YEAR, Cadence, step_of
from rulloss.errors import UserError
from rulloss.storage.readers import records
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.files import Given, name_of
from rulloss.storage.readers.leaks import refuse_series_leaks
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.repeats import shown, without_repeats
from rulloss.storage.readers.selection import ids_in, opened
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import as_number, read_column, refuse_midnight
from rulloss.wording import counted

MAX_GRID, MAX_GRIDS, FULLNESS = 2_000_000, 2_500_000, 0.1
"""The most steps of one series, and of many together."""
FEWEST_VALUES, MOST_BLANKS, NO_EVENT = 100, 0.3, "(blank)"


def _places(by_series: list[np.ndarray], step: Cadence, dated: bool, file: str) -> np.ndarray:
    """From each series' distinct times."""
    steps, count = sum(round(np.ptp(times) / step.size) + 1 for times in by_series), sum(map(len, by_series))
    if steps > min(limit := MAX_GRID if len(by_series) == 1 else MAX_GRIDS, count / FULLNESS):
        first, last = (shown(time, dated) for time in max(by_series, key=np.ptp)[[0, -1]])
        raise UserError(
            f"{file} runs from {first} to {last} in steps of {step.spoken(dated)}: a grid of {steps:,} steps for "
            f"{count:,} rows. The limit is {limit:,} steps, at least {FULLNESS:.0%} of them filled. "
            "Remove stray times, or average to a longer step."
        )
    if len(off := np.concatenate(list(map(step.days_off, by_series)))):
        raise UserError(f"{file} has {shown(off[0], dated)}, but its steps are only {step.every}. Remove that row.")
    return np.concatenate(list(map(step.places, by_series)))


def timed_rows(
    numbers: Numbers, request: Request, columns: list[pl.Series], step: Cadence | None = None
) -> tuple[pl.DataFrame, bool, Cadence, int]:
    """One row for each step that has any, whether times are dates, the step, and how many rows were merged."""
    times, table = read_time(numbers, request.time, request.date_format), numbers.table
    dated, unit = times.dtype == pl.Datetime, ["unit"] * bool(request.id)
    keys = pl.DataFrame(
        [
            *(ids_in(table, request.id).alias(each) for each in unit),
            as_number(times).alias("time"),
        ]
    )
    ordered = keys.with_row_index().sort(*unit, "time")
    is_new = ordered.select(
        pl.any_horizontal(pl.col(*unit, "time").ne_missing(pl.col(*unit, "time").shift()))
    ).to_series()
    distinct = ordered.filter(is_new)
    by_series = np.split(distinct["time"].to_numpy(), np.cumsum(lengths_of(distinct))[:-1])
    if not step and max(map(len, by_series)) == 1:
        whose, options = (" of a series", "--time and --id") if unit else ("", "--time")
        raise UserError(f"{table.name}: every row{whose} has the same time. Check {options}.")
    step, place = step or step_of(max(by_series, key=len), dated), np.empty(len(keys), np.int64)
    place[ordered["index"].to_numpy()] = _places(by_series, step, dated, table.name)[is_new.cum_sum().to_numpy() - 1]

    def fault(rows: pl.DataFrame) -> str:
        first, *others = (shown(each, dated) for each in rows["time"].unique().sort())
        whose = f" of '{rows['unit'][0]}'" if unit else ""
        if others:
            both = f"{first} and {others[0]}"
            return f"the steps{whose} are irregular, so that {both} fall in one step of {step.spoken(dated)}"
        return f"{first}{whose} has repeated rows that disagree"

    # A blank among holidays is an ordinary day, and not the last holiday again.
    blanks = [
        c.fill_null(NO_EVENT)
        for c in columns
        if c.dtype == pl.String and c.name.removeprefix(INPUT) in map(key, request.known)
    ]
    rows = keys.with_columns(*columns, place=place).with_columns(blanks)
    agreeing = [column.name for column in columns if not column.name.startswith(INPUT)]
    rows, merged = without_repeats(rows, [*unit, "place"], lambda: agreeing, table, request, fault)
    if times.dtype == pl.Duration:
        refuse_midnight(rows, request.time[0], table.name)
    return rows.drop("place"), dated, step, merged


def seasons_of(step: Cadence) -> tuple[int, ...]:
    if step.weekdays:
        return len(step.weekdays), round(YEAR / step.size)
    if step.every == MONTHS:
        return (round(YEAR / step.size),) if step.size < YEAR else ()
    if step.size < DAY:
        return tuple(round(period / step.size) for period in (DAY, WEEK) if period % step.size == 0)
    return (7, 365) if step.size == DAY else (52,) if step.size == WEEK else ()


def _jitter(time: pl.Series, same: pl.Series, step: Cadence) -> str:
    gaps = time.diff().filter(same).to_numpy() / step.size
    most = np.abs(gaps - np.rint(gaps)).max()
    return f", with jitter of up to {most:.0%}" if most >= 0.01 and not step.every else ""


def _measured(numbers: Numbers, request: Request) -> tuple[list[pl.Series], list[str]]:
    """The target and all that may be an input, with the lines about their fills."""
    table, taken = numbers.table, [*request.time, request.target, request.id, *request.exclude]
    for name in (*request.exclude, *request.known):
        table.column(name)
    if no_input := [name for name in request.known if key(name) in map(key, taken)]:
        raise UserError(f"--known names inputs, and '{no_input[0]}' is none. The calendar is known without it.")
    columns = {request.target: numbers.of(request.target).alias("target")}
    columns |= records.by_name(records.inputs_of(numbers, records.other_columns(table, taken)))
    return records.without_fills(columns, table.name, request, table.column(request.id) if request.id else None)


def _refuse_too_little(values: pl.Series, request: Request, file: str) -> None:
    if values.n_unique() <= 1:
        raise UserError(f"{file}: the target '{request.target}' is constant or empty, so there is nothing to learn.")
    if len(values) < FEWEST_VALUES:
        raise UserError(
            f"{file} has {len(values)} values of '{request.target}', and a study needs at least {FEWEST_VALUES}."
        )


def _known(rows: pl.DataFrame, inputs: tuple[str, ...], request: Request, file: str) -> tuple[str, ...]:
    for name in map(key, request.known):
        column = rows[INPUT + name]
        if column.null_count() > MOST_BLANKS * len(column):
            raise UserError(
                f"{file}: '{name}' is known in advance, but {column.null_count() / len(column):.0%} of it is blank, "
                "and a gap takes the value before it. If blank means none, fill it with 0."
            )
        if name not in inputs and column.dtype == pl.String and column.n_unique() > 1:
            raise UserError(f"{file}: '{name}' has too many different words to be an input. Make it a 0 or 1.")
    return tuple(name for name in inputs if name in map(key, request.known))


def _test_from(request: Request, time: pl.Series, dated: bool) -> float | None:
    if not request.test_from:
        return None
    given = Numbers(Table("--test-from", pl.DataFrame({"time": [request.test_from]}), True))
    year_alone = dated and len(request.test_from) == 4 and request.test_from.isdecimal()
    try:
        start = read_column(given, "time", "%Y" if year_alone else "" if dated else "number")
    except UserError:
        start = pl.Series([None])
    first, last = time.sort()[[0, -1]]
    if start.has_nulls() or (start.dtype == pl.Datetime) != dated or not first < as_number(start)[0] <= last:
        raise UserError(
            f"--test-from takes a time after {shown(first, dated)} and up to {shown(last, dated)}, spelt like those. "
            f"'{request.test_from}' is not one."
        )
    return as_number(start)[0]


def _with_split(rows: pl.DataFrame, grid: pl.DataFrame, step: Cadence, test_from: float | None) -> pl.DataFrame:
    """Rows after a series' last value are in no period."""
    moment, keys = moments(grid, step, aligned=test_from is None), [n for n in ("unit", "time") if n in rows]
    period = np.searchsorted(split_steps(moment, grid["time"].to_numpy(), test_from), moment, "right")
    periods = grid.select(*keys, split=pl.Series(["train", "validation", "test"]).gather(period))
    return rows.join(periods, keys, how="left", maintain_order="left")


def read_series(request: Request, given: Given) -> Dataset:
    numbers = opened(given, request, main=True)
    table, (measured, fill_notes) = numbers.table, _measured(numbers, request)
    rows, dated, step, merged = timed_rows(numbers, request, measured)
    _refuse_too_little(rows["target"].drop_nulls(), request, table.name)
    same = rows.select(
        (pl.col("unit") == pl.col("unit").shift() if request.id else pl.row_index() > 0).fill_null(False)
    )[:, 0]
    inputs, input_notes = records.chosen_inputs(rows, same, request.exclude)
    known = _known(rows, inputs, request, table.name)
    rows = rows.select("^unit$", "time", "target", *(rows[INPUT + name] for name in inputs))
    grid = on_grid(past := with_values(rows), step)
    lead, longest = request.lead or (24 if dated and step.size == 3600 else 1), int(lengths_of(grid).max())
    seasons = request.season or (seasons_of(step) if dated else ())
    if lead > longest // 2:
        raise UserError(f"--lead counts steps, and must be under half of the {longest:,} steps.")
    refuse_series_leaks(grid, inputs, known, table.name, request.keep, lead)
    test_from = _test_from(request, past["time"], dated)
    rows = _with_split(rows, grid, step, test_from)
    first, last = (shown(each, dated) for each in past["time"].sort()[[0, -1]])
    tested = rows.filter(split="test")["time"].min()
    coming = len(rows) - len(until_last_value(rows))
    many = f"{rows['unit'].n_unique():,} series, " if request.id else ""
    notes = (
        f"{many}{len(past):,} rows from {first} to {last}"
        + f"; {merged:,} rows merged with others of their step" * bool(merged)
        + f"; {counted(coming, 'later row')} with a blank target" * bool(coming),
        f"step {step.spoken(dated)}{_jitter(rows['time'], same, step)}; "
        f"{len(grid) - len(past):,} absent steps, {past['target'].null_count():,} empty targets"
        + ("" if dated else "; the time is a plain number, so no calendar is used"),
        f"lead {lead} steps; seasons {', '.join(map(str, seasons)) or 'none'}; test period from {shown(tested, dated)}",  # type: ignore[arg-type]
        *table.notes,
        *fill_notes,
        *records.ranges({request.target: past["target"]} | {name: rows[INPUT + name] for name in inputs}),
        *[f"known in advance: {', '.join(known)}"] * bool(known),
        *input_notes,
    )
    shape = Shape(
        inputs,
        dated,
        step.size,
        lead=lead,
        seasons=tuple(sorted(seasons)),
        every=step.every,
        known=known,
        test_from=test_from,
    )
    return Dataset(request.name, "records", "series", rows, request, name_of(given), table.checksum, shape, notes)
