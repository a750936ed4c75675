"""A user's fleet: units that run towards failure."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, SECONDS_IN, Dataset, Request, Shape
from rulloss.data.fleet_folds import Fleet
from rulloss.data.splitters import FOLDS
from rulloss.data.steps import Cadence, calendar_step, usual_gap
from rulloss.errors import UserError, option
from rulloss.storage.readers import failures, records
from rulloss.storage.readers.cells import key
from rulloss.storage.readers.failures import SAME_UNIT
from rulloss.storage.readers.files import Given, checksum, name_of
from rulloss.storage.readers.leaks import refuse_fleet_leaks, refuse_shared_units
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.repeats import shown, without_repeats
from rulloss.storage.readers.selection import ids_in, opened
from rulloss.storage.readers.time_parts import read_time
from rulloss.storage.readers.times import as_number, refuse_midnight

CAP_SHARE = 0.6


def unit_rows(numbers: Numbers, request: Request, columns: list[pl.Series]) -> tuple[pl.DataFrame, pl.DataType, int]:
    """The rows by unit and time, the type that the time had, and how many repeated rows were merged."""
    table = numbers.table
    times, unit = read_time(numbers, request.time, request.date_format), ids_in(table, request.unit)
    rows = pl.DataFrame([unit.alias("unit"), as_number(times).alias("time"), *columns])

    def must_agree() -> list[str]:
        """With no column for the target, two rows for one moment can only be judged by their readings."""
        if "rul" in rows.columns:
            return ["rul"]
        readings = (
            c.name
            for c in columns
            if (c.name.startswith(INPUT) and c.n_unique() < len(c)) or (c.dtype == pl.Float64 and (c % 1 != 0).any())
        )
        return [*dict.fromkeys([*readings, *({"flag"} & set(rows.columns))])]

    def fault(same: pl.DataFrame) -> str:
        time = shown(same["time"][0], times.dtype == pl.Datetime)
        return f"unit '{same['unit'][0]}' at {time} has repeated rows that disagree"

    rows, merged = without_repeats(rows, ["unit", "time"], must_agree, table, request, fault)
    if times.dtype == pl.Duration:
        refuse_midnight(rows, request.time[0], table.name)
    return rows, times.dtype, merged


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

    @property
    def dated(self) -> bool:
        return self.time_type == pl.Datetime

    @property
    def clocked(self) -> bool:
        """Its time is in seconds, from dates or elapsed times."""
        return self.time_type.is_temporal()

    @property
    def labelled(self) -> bool:
        return bool({"rul", "flag"} & set(self.rows.columns))


def _read(numbers: Numbers, request: Request, inputs: list[pl.Series], with_rul: bool) -> _Units:
    table = numbers.table
    measured = {request.rul: numbers.of(request.rul).alias("rul")} if with_rul else {}
    measured |= records.by_name(inputs)
    columns, notes = records.without_fills(measured, table.name, request, table.column(request.unit))
    if request.failed:
        columns = [failures.flags_of(table, request.failed).alias("flag"), *columns]
    rows, time_type, merged = unit_rows(numbers, request, columns)
    if with_rul:
        rows, own_notes = failures.without_marks(rows, request, table.name)
        notes += own_notes
    return _Units(table.name, table.checksum, rows, time_type, merged, [*table.notes, *notes])


def _counts(rows: pl.DataFrame) -> tuple[int, int]:
    return rows["unit"].n_unique(), rows.drop_nulls("target")["unit"].n_unique()


def _summary(split: str, rows: pl.DataFrame, merged: int, labelled: bool) -> str:
    units, failed = _counts(rows)
    ends = (
        f"{failed:,} with a known failure, {units - failed:,} censored"
        if labelled
        else "each taken to fail at its last row"
    )
    after = (rows["target"] < 0).sum()
    extras = [f"{merged:,} repeated rows merged"] * bool(merged) + [
        f"{after:,} rows after a failure are not used"
    ] * bool(after)
    return "; ".join([f"{split}: {units:,} units, {len(rows):,} rows", ends, *extras])


def _median_life(rows: pl.DataFrame, time_per_unit: float) -> float:
    age = (pl.col("time").max() - pl.col("time").min()) / time_per_unit
    ends = rows.group_by("unit", maintain_order=True).agg(age=age, rul=pl.col("target").last())
    return Fleet(
        np.empty((len(ends), 0)), ends["age"].to_numpy(), ends["rul"].to_numpy(), np.ones(len(ends), int)
    ).median_life()


def _named_columns(request: Request) -> list[str]:
    return [request.unit, *request.time, request.rul, failures.flag_column(request.failed), *request.exclude]


def _training_units(request: Request, given: Given, tested: Numbers | None) -> _Units:
    numbers = opened(given, request, main=True)
    for name in request.exclude:
        (tested if tested and tested.table.find(name) else numbers).table.column(name)
    # Training units that run to failure need no RUL column, though test units that stop early do.
    only_tested_have_rul = tested and tested.table.find(request.rul) and not numbers.table.find(request.rul)
    inputs = records.inputs_of(numbers, records.other_columns(numbers.table, _named_columns(request)))
    return _read(numbers, request, inputs, bool(request.rul) and not only_tested_have_rul)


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
    if not (request.rul or request.failed):
        columns = records.by_name(column for column in train.rows if column.name.startswith(INPUT))
        failures.refuse_unnamed(train.rows, [n for n in columns if n not in map(key, request.keep)], train.file)
    if not inputs:
        raise UserError(f"{train.file} has no column that can serve as an input; {notes[-1]}.")
    return inputs, notes


def _test_units(tested: Numbers, request: Request, train: _Units, inputs: tuple[str, ...]) -> _Units:
    columns = records.known_inputs(tested, {name: train.rows[INPUT + name].dtype == pl.String for name in inputs})
    others = records.other_columns(tested.table, _named_columns(request))
    extra = [name for name in others if INPUT + key(name) not in train.rows.columns]
    test = _read(tested, request, columns + records.inputs_of(tested, extra), bool(request.rul))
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


def _long(
    split: str, units: _Units, request: Request, inputs: tuple[str, ...], time_per_unit: float
) -> tuple[pl.DataFrame, str]:
    """The rows as they are stored, and a line about them."""
    rows = failures.with_target(units.rows, request, time_per_unit, units.file)
    count, failed = _counts(rows)
    if failed < (fewest := FOLDS if split == "train" else 2):
        raise UserError(
            f"Too few failures: the {split} data has {count} units, of which {failed} failed, and at least {fewest} "
            "must have."
        )
    kept = rows.select(pl.lit(split).alias("split"), "unit", "time", "target", *(rows[INPUT + n] for n in inputs))
    return kept, _summary(split, rows, units.merged, units.labelled)


def _cap(alive: pl.DataFrame, life: float, request: Request, file: str) -> float:
    cap = request.cap or CAP_SHARE * life
    if not 0 < cap < np.inf or alive["target"].clip(upper_bound=cap).drop_nulls().n_unique() < 2:
        raise UserError(
            f"{file}: with a cap of {cap:g} the target is constant, so there is nothing to learn. "
            "Check --cap, --unit and --time."
        )
    return cap


def read_fleet(request: Request, given: Given, test: Given | None) -> Dataset:
    if request.rul and request.failed:
        raise UserError("Give either --rul or --failed, not both.")
    tested = None if test is None else opened(test, replace(request, rename=()), main=False)
    units = {"train": (train := _training_units(request, given, tested))}
    step, spoken = _step(train)
    time_unit = _training_time_unit(train, request, step)
    inputs, input_notes = _chosen_inputs(train, request)
    if tested:
        units["test"] = _test_units(tested, request, train, inputs)
        time_unit = _agreed_time_unit(time_unit, train, units["test"], request)
    per_unit = SECONDS_IN[time_unit]
    parts, notes = map(
        list, zip(*(_long(split, each, request, inputs, per_unit) for split, each in units.items()), strict=True)
    )
    if tested:
        refuse_shared_units(parts[0], parts[1], tested.table.name, per_unit)
    # With the columns that are no inputs, since a counter of age can show up one that is a leak.
    alive = train.rows.with_columns(parts[0]["target"]).filter(pl.col("target").fill_null(0) >= 0)
    cap = _cap(alive, life := _median_life(alive, per_unit), request, train.file)
    refuse_fleet_leaks(alive, inputs, train.file, request.keep, per_unit)
    if train.dated:
        first, last = (shown(each, dated=True) for each in alive["time"].sort()[[0, -1]])
        spoken += f", from {first} to {last}"
    notes.append(f"step {spoken}; median life {life:.6g}, RUL capped at {cap:.6g} {time_unit}".strip())
    notes += [] if tested else [f"no test file: each run holds {FOLDS} fits, so that every failed unit is scored once"]
    for split, each in units.items():
        notes += [note if split == "train" else f"test file, {note}" for note in each.notes]
    notes += records.ranges({"RUL": alive["target"]} | {name: alive[INPUT + name] for name in inputs})
    origin = ", ".join(name_of(each) for each in (given, test) if each is not None)
    checksums, shape = (each.checksum for each in units.values()), Shape(inputs, train.dated, step, time_unit, cap)
    rows = pl.concat(parts)
    return Dataset(
        request.name, "records", "fleet", rows, request, origin, checksum(*checksums), shape, (*notes, *input_notes)
    )
