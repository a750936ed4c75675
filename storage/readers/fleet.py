"""A user's fleet: units that run towards failure."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, SECONDS_IN, Dataset, Request, Shape
from rulloss.data.fleet_folds import Fleet
from rulloss.data.splitters import FOLDS
from rulloss.errors import UserError
from rulloss.storage.readers import records
from rulloss.storage.readers.files import Given, checksum, name_of
from rulloss.storage.readers.leaks import refuse_fleet_leaks, refuse_shared_units
from rulloss.storage.readers.numbers import Numbers, filled
from rulloss.storage.readers.tables import key
from rulloss.storage.readers.times import as_number, read_time

CAP_SHARE = 0.6
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t", "failed"), 1.0) | dict.fromkeys(
    ("0", "false", "no", "n", "f", "censored"), 0.0
)
_FLAG_NAME = re.compile(r"fail(ed|ure)?$|broke|censor|^event$")
_SAME_UNIT = pl.col("unit") == pl.col("unit").shift()


def _whole(column: pl.Series) -> pl.Series:
    """1.0 is 1."""
    return column.cast(pl.String).str.replace(r"^(\d+)[.,]0+$", "${1}").str.normalize("NFC")


def _flags(numbers: Numbers, option: str) -> pl.Series:
    name, _, value = option.partition("=")
    cells = _whole(numbers.table.column(name)).str.to_lowercase().fill_null("0")
    flags = (cells == value.strip().lower()).cast(pl.Float64) if value else cells.replace_strict(_FLAGS, default=None)
    if flags.has_nulls():
        raise UserError(
            f"{numbers.table.name}: '{name}' holds '{cells.filter(flags.is_null())[0]}', not 0 and 1 or yes and no. "
            f"Say which value marks a failure, with --failed '{name}=VALUE'."
        )
    return flags


def unit_rows(numbers: Numbers, request: Request, columns: list[pl.Series]) -> tuple[pl.DataFrame, bool, int]:
    """The rows by unit and time, whether times are dates, and how many repeated rows were merged."""
    table = numbers.table
    times = read_time(numbers, request.time, request.date_format)
    unit, dated = _whole(filled(table.column(request.unit), table)), times.dtype.is_temporal()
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

    def where(row: dict) -> str:
        return f"{table.name}: unit '{row['unit']}' at {records.shown(row['time'], dated)}"

    rows, merged = records.without_repeats(rows, ["unit", "time"], must_agree, request.duplicates, where)
    return rows.sort(pl.col("unit").cast(pl.Float64, strict=False), "unit", "time"), dated, merged


@dataclass(frozen=True)
class _Units:
    """One file's rows, by unit and time."""

    file: str
    checksum: str
    rows: pl.DataFrame
    dated: bool
    merged: int
    """How many repeated rows were merged."""

    @property
    def labelled(self) -> bool:
        return bool({"rul", "flag"} & set(self.rows.columns))


def _read(numbers: Numbers, request: Request, inputs: list[pl.Series], with_rul: bool) -> _Units:
    labels = [numbers.of(request.rul).alias("rul")] if with_rul else []
    labels += [_flags(numbers, request.failed).alias("flag")] if request.failed else []
    return _Units(numbers.table.name, numbers.table.checksum, *unit_rows(numbers, request, labels + inputs))


def _countdown(rows: pl.DataFrame, column: str) -> float:
    """How much of the time column passes for each 1 that the column falls, or NaN if it does not fall steadily."""
    moves = rows.select(
        rate=(-pl.col("time").diff() / pl.col(column).diff()).filter(_SAME_UNIT & (pl.col(column).diff() != 0))
    )
    rates = moves["rate"].drop_nulls().to_numpy()
    usual = np.median(rates) if len(rates) else np.nan
    return float(usual) if usual > 0 and np.mean(np.abs(rates / usual - 1) < 0.1) > 0.8 else np.nan


def _countdowns(rows: pl.DataFrame) -> list[str]:
    numeric = [c.name for c in rows if c.name.startswith(INPUT) and c.dtype == pl.Float64]
    return [name.removeprefix(INPUT) for name in numeric if np.isfinite(_countdown(rows.head(20_000), name))]


def _rul_unit(rows: pl.DataFrame, request: Request, dated: bool, file: str) -> str:
    """The unit in which the RUL column counts, checked against the times."""
    rate = _countdown(rows, "rul")
    for unit in SECONDS_IN:
        if bool(unit) == dated and abs(rate / SECONDS_IN[unit] - 1) < 0.05:
            return unit
    if rows["rul"].drop_nulls().n_unique() <= 1:
        raise UserError(
            f"{file}: '{request.rul}' is constant or empty, so there is nothing to learn. Name the RUL with --rul."
        )
    if np.isfinite(rate):
        raise UserError(
            f"{file}: '{request.rul}' falls by 1 while '{request.time[0]}' rises by "
            f"{rate:g}{' s' if dated else ''}. RUL must "
            "be in the unit of the time column: convert it, or name the column that it counts in with --time."
        )
    others = _countdowns(rows)
    mend = "Name the true RUL with --rul."
    if others:
        mend = (
            f"'{others[0]}' does. "
            f"If the two are swapped, add --rename {request.rul}={others[0]} --rename {others[0]}={request.rul}"
        )
    raise UserError(f"{file}: '{request.rul}' does not count down as time passes. {mend}")


def _with_target(rows: pl.DataFrame, time_per_unit: float, file: str) -> pl.DataFrame:
    time = pl.col("time")
    if "rul" in rows.columns:
        last_known = (pl.col("rul") + time / time_per_unit).drop_nulls().last().over("unit")
        target = pl.col("rul").fill_null(last_known - time / time_per_unit)
    elif "flag" in rows.columns:
        flagged = pl.col("flag") > 0
        spells = (flagged & ~flagged.shift(fill_value=False)).sum().over("unit")
        if len(again := rows.filter(spells > 1)):
            raise UserError(
                f"{file}: unit '{again['unit'][0]}' fails more than once. "
                "Give each life, from one repair to the next failure, its own id."
            )
        target = (time.filter(flagged).max().over("unit") - time) / time_per_unit
    else:
        target = (time.max().over("unit") - time) / time_per_unit
    return rows.with_columns(target=target).drop("rul", "flag", strict=False)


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
    return [request.unit, *request.time, request.rul, request.failed.partition("=")[0], *request.exclude]


def _training_units(request: Request, given: Given, tested: Numbers | None) -> _Units:
    numbers = records.opened(given, request, rename=True)
    for name in request.exclude:
        (tested if tested and tested.table.find(name) else numbers).table.column(name)
    # Training units that run to failure need no RUL column, though test units that stop early do.
    only_tested_have_rul = tested and tested.table.find(request.rul) and not numbers.table.find(request.rul)
    inputs = records.inputs_of(numbers, records.other_columns(numbers.table, _named_columns(request)))
    return _read(numbers, request, inputs, bool(request.rul) and not only_tested_have_rul)


def _step(train: _Units) -> tuple[float, bool]:
    """The usual time between rows, and whether the others differ from it."""
    gaps = train.rows.select(pl.col("time").diff().filter(_SAME_UNIT)).to_series()
    if gaps.is_empty():
        raise UserError(
            f"{train.file}: no unit has more than one row, so the target is constant. Check --unit and --time."
        )
    step = records.usual_step(gaps)
    return step, bool(np.abs(gaps.to_numpy() / step - 1).mean() > 0.01)


def _chosen_inputs(train: _Units, request: Request) -> tuple[tuple[str, ...], list[str]]:
    inputs, notes = records.chosen_inputs(train.rows, train.rows.select(_SAME_UNIT).to_series(), request.exclude)
    unsure = (name for name in inputs if _FLAG_NAME.search(name) and name not in map(key, request.keep))
    flag = next((name for name in unsure if train.rows[INPUT + name].n_unique() <= 3), None)
    if flag and not (request.rul or request.failed):
        raise UserError(
            f"{train.file}: '{flag}' looks like a failure flag, but every unit would be taken to have failed. "
            f"Name it with --failed {flag}, or leave it out with --exclude {flag}."
        )
    if not inputs:
        raise UserError(f"{train.file} has no column that can serve as an input; {notes[-1]}.")
    return inputs, notes


def _test_units(tested: Numbers, request: Request, train: _Units, inputs: tuple[str, ...]) -> _Units:
    columns = records.known_inputs(tested, {name: train.rows[INPUT + name].dtype == pl.String for name in inputs})
    others = records.other_columns(tested.table, _named_columns(request))
    extra = [name for name in others if INPUT + key(name) not in train.rows.columns]
    test = _read(tested, request, columns + records.inputs_of(tested, extra), bool(request.rul))
    if test.dated != train.dated:
        raise UserError(
            f"One of {train.file} and {test.file} has dates as its time, and the other numbers. Make them alike."
        )
    if not test.labelled and (like_rul := [name for name in _countdowns(test.rows) if name in map(key, extra)]):
        raise UserError(f"{test.file}: '{like_rul[0]}' counts down like a RUL. Name it with --rul {like_rul[0]}.")
    return test


def _training_time_unit(train: _Units, request: Request, step: float) -> str:
    """The unit of RUL: its column's own, or for dates the largest that fits in a step."""
    if "rul" in train.rows.columns:
        return _rul_unit(train.rows, request, train.dated, train.file)
    return next((unit for unit, size in SECONDS_IN.items() if size <= step), "seconds") if train.dated else ""


def _agreed_time_unit(time_unit: str, train: _Units, test: _Units, request: Request) -> str:
    both_have_rul = "rul" in train.rows.columns
    # A RUL on each unit's last row alone, as NASA gives it, can't be seen to count down.
    if not request.rul or (
        test.rows["rul"].count() <= test.rows["unit"].n_unique() and (both_have_rul or not test.dated)
    ):
        return time_unit
    test_unit = _rul_unit(test.rows, request, test.dated, test.file)
    if both_have_rul and test_unit != time_unit:
        raise UserError(f"{train.file} counts RUL in {time_unit}, and {test.file} in {test_unit}. Make them alike.")
    return test_unit


def _long(split: str, units: _Units, inputs: tuple[str, ...], time_per_unit: float) -> tuple[pl.DataFrame, str]:
    """The rows as they are stored, and a line about them."""
    rows = _with_target(units.rows, time_per_unit, units.file)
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
    tested = None if test is None else records.opened(test, request, rename=False)
    units = {"train": (train := _training_units(request, given, tested))}
    step, uneven = _step(train)
    time_unit = _training_time_unit(train, request, step)
    inputs, input_notes = _chosen_inputs(train, request)
    if tested:
        units["test"] = _test_units(tested, request, train, inputs)
        time_unit = _agreed_time_unit(time_unit, train, units["test"], request)
    per_unit = SECONDS_IN[time_unit]
    parts, notes = map(list, zip(*(_long(split, each, inputs, per_unit) for split, each in units.items()), strict=True))
    if tested:
        refuse_shared_units(parts[0], parts[1], tested.table.name, per_unit)
    alive = parts[0].filter(pl.col("target").fill_null(0) >= 0)
    cap = _cap(alive, life := _median_life(alive, per_unit), request, train.file)
    refuse_fleet_leaks(alive, inputs, train.file, request.keep, per_unit)
    spoken = records.spoken_step(step, train.dated) + (" (uneven)" if uneven else "")
    notes.append(f"step {spoken}; median life {life:.6g}, RUL capped at {cap:.6g} {time_unit}".strip())
    notes += [] if tested else [f"no test file: each run holds {FOLDS} fits, so that every failed unit is scored once"]
    origin = ", ".join(name_of(each) for each in (given, test) if each is not None)
    checksums, shape = (each.checksum for each in units.values()), Shape(inputs, train.dated, step, time_unit, cap)
    rows = pl.concat(parts)
    return Dataset(
        request.name, "records", "fleet", rows, request, origin, checksum(*checksums), shape, (*notes, *input_notes)
    )
