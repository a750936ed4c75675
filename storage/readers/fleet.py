"""A user's fleet: units that run towards failure."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, SECONDS_IN, Dataset, Request, Shape
from rulloss.data.fleet import life_columns
from rulloss.data.fleet_folds import median_life
from rulloss.data.splitters import FOLDS
from rulloss.data.steps import Cadence, calendar_step, usual_gap
from rulloss.errors import UserError, option
from rulloss.storage.readers import failures, records
from rulloss.storage.readers.ages import age_column, holds_dates, time_per_age, with_ages
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.failures import SAME_UNIT
from rulloss.storage.readers.files import Files, Given, checksum, name_of
from rulloss.storage.readers.leaks import refuse_fleet_leaks, refuse_shared_units
from rulloss.storage.readers.lives import with_lives
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.repeats import shown
from rulloss.storage.readers.unit_ids import unit_column
from rulloss.storage.readers.unit_rows import log_of, opened_fleet, refuse_at_odds, unit_rows

CAP_SHARE = 0.6


@dataclass(frozen=True)
class _Units:
    """One file's rows, by unit and time."""

    file: str
    checksum: str
    rows: pl.DataFrame
    time_type: pl.DataType
    merged: int
    """How many repeated rows were merged."""
    notes: list[str]
    measure: str
    """The input by whose limit a unit fails, if there is one."""

    @property
    def dated(self) -> bool:
        return self.time_type == pl.Datetime

    @property
    def clocked(self) -> bool:
        """Its time is in seconds, from dates or elapsed times."""
        return self.time_type.is_temporal()

    @property
    def labelled(self) -> bool:
        return bool({"rul", "flag", "failure"} & set(self.rows.columns))


def _read(numbers: Numbers, request: Request, events: Given | None, inputs: list[pl.Series], with_rul: bool) -> _Units:
    table, failed = numbers.table, request.failed if events is None else ""
    measured = {request.rul: numbers.of(request.rul).alias("rul")} if with_rul else {}
    measured |= records.by_name(inputs)
    if limit := failures.limit_of(failed, table):
        is_input = key(limit.column) in measured
        measured[key(limit.column)] = numbers.of(limit.column).alias(INPUT + key(limit.column))
    units = None if request.unit_from == "reset" else table.column(unit_column(request))
    columns, notes = records.without_fills(measured, table.name, request, units)
    if limit:
        level = dict(zip(measured, columns, strict=True))[key(limit.column)]
        columns = [limit.beyond(level).alias("flag"), *(each for each in columns if is_input or each is not level)]
    elif failed:
        columns = [failures.flags_of(table, failed).alias("flag"), *columns]
    rows, time_type, merged = unit_rows(numbers, request, columns, events is not None)
    checksums, own_notes = [table.checksum], list[str]()
    if with_rul:
        rows, own_notes = failures.without_marks(rows, request, table.name)
    elif limit:
        rows, own_notes = failures.at_first_crossings(rows, limit)
    elif events is not None:
        log = log_of(events, numbers, request, rows, time_type)
        rows, own_notes = with_lives(rows, log, time_type == pl.Datetime)
        checksums.append(log.checksum)
        if not rows["failure"].count():
            raise UserError(f"No failure in {log.name} comes at or after the first row of its unit in {table.name}.")
    notes = [*table.notes, *notes, *own_notes]
    return _Units(table.name, checksum(*checksums), rows, time_type, merged, notes, key(limit.column) if limit else "")


def _counts(rows: pl.DataFrame, columns: list[str]) -> tuple[int, int]:
    return rows.select(columns).n_unique(), rows.drop_nulls("target").select(columns).n_unique()


def _summary(split: str, rows: pl.DataFrame, merged: int, labelled: bool) -> str:
    lives, failed = _counts(rows, life_columns(rows))
    ends = f"{failed:,} with a known failure, {lives - failed:,} censored"
    parts = [f"{split}: {rows['unit'].n_unique():,} units, {len(rows):,} rows"]
    parts += [
        f"{lives:,} lives, {ends}" if "life" in rows else ends if labelled else "each taken to fail at its last row"
    ]
    if merged:
        parts.append(f"{merged:,} repeated rows merged, of {len(rows) + merged:,}")
    if after := (rows["target"] < 0).sum():
        parts.append(f"{after:,} rows after a failure are not used")
    return "; ".join(parts)


def _median_life(rows: pl.DataFrame, time_per_unit: float) -> float:
    age = pl.col("age") if "age" in rows else (pl.col("time") - pl.col("time").min()) / time_per_unit
    ends = rows.group_by(life_columns(rows)).agg(entry=age.first(), age=age.last(), rul=pl.col("target").last())
    return median_life(*(ends[name].to_numpy() for name in ("entry", "age", "rul")))


def _input_columns(table: Table, request: Request, logged: bool) -> list[str]:
    """The reading that has a limit is known in time. So is a machine's age, of which its current life tells nothing."""
    flag = failures.flag_column(request.failed) if logged or not failures.limit_of(request.failed, table) else ""
    age = "" if logged and request.age and not holds_dates(table, request.age) else age_column(request.age)
    return records.other_columns(table, [unit_column(request), *request.time, request.rul, flag, age, *request.exclude])


def _training_units(request: Request, files: Files, tested: Numbers | None) -> _Units:
    numbers = opened_fleet(files.path, files, request, main=True)
    for name in request.exclude:
        (tested if tested and tested.table.find(name) else numbers).table.column(name)
    # Training units that run to failure need no RUL column, though test units that stop early do.
    only_tested_have_rul = tested and tested.table.find(request.rul) and not numbers.table.find(request.rul)
    inputs = records.inputs_of(numbers, _input_columns(numbers.table, request, files.events is not None))
    return _read(numbers, request, files.events, inputs, bool(request.rul) and not only_tested_have_rul)


def _step(train: _Units) -> tuple[float, str]:
    """The usual time between rows, and that in words."""
    gaps = train.rows.select(pl.col("time").diff().filter(SAME_UNIT)).to_series().to_numpy()
    if not len(gaps):
        raise UserError(
            f"{train.file}: no unit has more than one row, so the target is constant. Check --unit and --time."
        )
    step = usual_gap(gaps)
    if train.dated and (calendar := calendar_step(train.rows["time"].unique().sort().to_numpy(), gaps)):
        return step, calendar.spoken(dated=True)
    return step, Cadence(step).spoken(train.clocked) + (" (uneven)" if np.abs(gaps / step - 1).mean() > 0.01 else "")


def _chosen_inputs(train: _Units, request: Request) -> tuple[tuple[str, ...], list[str]]:
    inputs, notes = records.chosen_inputs(train.rows, train.rows.select(SAME_UNIT).to_series(), request.exclude)
    if not (request.rul or train.labelled):
        columns = records.by_name(column for column in train.rows if column.name.startswith(INPUT))
        failures.refuse_unnamed(train.rows, [n for n in columns if n not in map(key, request.keep)], train.file)
    if not inputs:
        raise UserError(f"{train.file} has no column that can serve as an input; {notes[-1]}.")
    return inputs, notes


def _test_units(
    tested: Numbers, request: Request, events: Given | None, train: _Units, inputs: tuple[str, ...]
) -> _Units:
    columns = records.known_inputs(tested, {name: train.rows[INPUT + name].dtype == pl.String for name in inputs})
    others = _input_columns(tested.table, request, events is not None)
    extra = [name for name in others if INPUT + key(name) not in train.rows.columns]
    test = _read(tested, request, events, columns + records.inputs_of(tested, extra), bool(request.rul))
    if (test.dated, test.clocked) != (train.dated, train.clocked):
        raise UserError(
            f"One of {train.file} and {test.file} has dates or clocks as its time, and the other not. Make them alike."
        )
    if not test.labelled and (like_rul := [name for name in failures.countdowns(test.rows) if name in map(key, extra)]):
        raise UserError(
            f"{test.file}: '{like_rul[0]}' counts down like a RUL. Name it with {option('rul', like_rul[0])}."
        )
    return test


def _training_time_unit(train: _Units, request: Request, step: float) -> str:
    """The unit of RUL: its column's own, or for dates the largest that fits in a step."""
    if "rul" in train.rows.columns:
        return failures.rul_unit(train.rows, request, train.clocked, train.file)
    return next((unit for unit, size in SECONDS_IN.items() if size <= step), "seconds") if train.clocked else ""


def _agreed_time_unit(time_unit: str, train: _Units, test: _Units, request: Request) -> str:
    both_have_rul = "rul" in train.rows.columns
    # A RUL on each unit's last row alone, as NASA gives it, can't be seen to count down.
    if not request.rul or (
        test.rows["rul"].count() <= test.rows["unit"].n_unique() and (both_have_rul or not test.clocked)
    ):
        return time_unit
    test_unit = failures.rul_unit(test.rows, request, test.clocked, test.file)
    if both_have_rul and test_unit != time_unit:
        raise UserError(f"{train.file} counts RUL in {time_unit}, and {test.file} in {test_unit}. Make them alike.")
    return test_unit


def _long(split: str, units: _Units, request: Request, shape: Shape) -> tuple[pl.DataFrame, str]:
    """The rows as they are stored, and a line about them."""
    per_unit = SECONDS_IN[shape.time_unit]
    rows = failures.with_target(units.rows, request, per_unit, units.file)
    rows = with_ages(rows, shape.time_per_age, per_unit, units.file)
    count, failed = _counts(rows, ["unit"])
    if failed < (fewest := FOLDS if split == "train" else 2):
        raise UserError(
            f"Too few failures: the {split} data has {count} units, of which {failed} failed, and at least {fewest} "
            "must have."
        )
    inputs = (rows[INPUT + name] for name in shape.inputs)
    kept = rows.select(pl.lit(split).alias("split"), "unit", "time", "target", "^(life|age)$", *inputs)
    return kept, _summary(split, rows, units.merged, units.labelled)


def _cap(alive: pl.DataFrame, life: float, request: Request, file: str) -> float:
    cap = request.cap or CAP_SHARE * life
    if not 0 < cap < np.inf or alive["target"].clip(upper_bound=cap).drop_nulls().n_unique() < 2:
        raise UserError(
            f"{file}: with a cap of {cap:g} the target is constant, so there is nothing to learn. "
            "Check --cap, --unit and --time."
        )
    return cap


def _origin(files: Files) -> str:
    return ", ".join(name_of(each) for each in vars(files).values() if each is not None)


def read_fleet(request: Request, files: Files) -> Dataset:
    refuse_at_odds(request, files)
    tested = None if files.test is None else opened_fleet(files.test, files, replace(request, rename=()), main=False)
    units = {"train": (train := _training_units(request, files, tested))}
    step, spoken = _step(train)
    time_unit = _training_time_unit(train, request, step)
    inputs, input_notes = _chosen_inputs(train, request)
    if tested:
        events = files.test if isinstance(files.events, Path) and files.events == files.path else files.events
        units["test"] = _test_units(tested, request, events, train, inputs)
        time_unit = _agreed_time_unit(time_unit, train, units["test"], request)
    per_unit, per_age = SECONDS_IN[time_unit], time_per_age(train.rows, request.age, train.clocked, train.file)
    shape = Shape(inputs, train.dated, step, time_unit, logged=files.events is not None, time_per_age=per_age)
    parts, notes = map(list, zip(*(_long(split, each, request, shape) for split, each in units.items()), strict=True))
    if tested:
        refuse_shared_units(parts[0], parts[1], tested.table.name, per_unit, request.unit_from == "reset")
    # With the columns that are no inputs, since a counter of age can show up one that is a leak.
    alive = train.rows.with_columns(parts[0].select("^(target|age)$")).filter(pl.col("target").fill_null(0) >= 0)
    cap = _cap(alive, life := _median_life(alive, per_unit), request, train.file)
    refuse_fleet_leaks(alive, inputs, train.file, (*request.keep, train.measure), per_unit)
    if train.dated:
        first, last = (shown(each, dated=True) for each in alive["time"].sort()[[0, -1]])
        spoken += f", from {first} to {last}"
    notes.append(f"step {spoken}; median life {life:.6g}, RUL capped at {cap:.6g} {time_unit}".strip())
    notes += [] if tested else [f"no test file: each run holds {FOLDS} fits, so that every failed unit is scored once"]
    for split, each in units.items():
        notes += [note if split == "train" else f"test file, {note}" for note in each.notes]
    own = {"RUL": alive["target"]} | ({"Age": alive["age"]} if "age" in alive else {})
    notes += records.ranges(own | {name: alive[INPUT + name] for name in inputs})
    whole, rows = checksum(*(each.checksum for each in units.values())), pl.concat(parts)
    notes += input_notes
    return Dataset(
        request.name, "records", "fleet", rows, request, _origin(files), whole, replace(shape, cap=cap), tuple(notes)
    )
