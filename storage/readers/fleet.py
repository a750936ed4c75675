"""A user's fleet: units that run towards failure."""

import re

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, SECONDS_IN, Dataset, Shape, Source
from rulloss.data.fleet_folds import FOLDS, Fleet
from rulloss.errors import UserError
from rulloss.storage.readers import records
from rulloss.storage.readers.files import checksum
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


def unit_rows(numbers: Numbers, source: Source, columns: list[pl.Series]) -> tuple[pl.DataFrame, bool, int]:
    """The rows by unit and time, whether times are dates, and how many repeated rows were merged."""
    table = numbers.table
    times = read_time(numbers, source.time, source.date_format)
    unit, dated = _whole(filled(table.column(source.unit), table)), times.dtype.is_temporal()
    rows = pl.DataFrame([unit.alias("unit"), as_number(times).alias("time"), *columns])
    # With no column for the target, two rows for one moment can only be judged by their readings.
    readings = [
        c.name
        for c in columns
        if (c.name.startswith(INPUT) and c.n_unique() < len(c)) or (c.dtype == pl.Float64 and (c % 1 != 0).any())
    ]
    must_agree = ["rul"] if "rul" in rows.columns else [*dict.fromkeys([*readings, *({"flag"} & set(rows.columns))])]

    def where(row: dict) -> str:
        return f"{table.name}: unit '{row['unit']}' at {records.shown(row['time'], dated)}"

    rows, merged = records.without_repeats(rows, ["unit", "time"], must_agree, source.duplicates, where)
    return rows.sort(pl.col("unit").cast(pl.Float64, strict=False), "unit", "time"), dated, merged


def _read(numbers: Numbers, source: Source, inputs: list[pl.Series], with_rul: bool) -> tuple[pl.DataFrame, bool, int]:
    labels = [numbers.of(source.rul).alias("rul")] if with_rul else []
    labels += [_flags(numbers, source.failed).alias("flag")] if source.failed else []
    return unit_rows(numbers, source, labels + inputs)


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


def _rul_unit(rows: pl.DataFrame, source: Source, dated: bool, file: str) -> str:
    """The unit in which the RUL column counts, checked against the times."""
    rate = _countdown(rows, "rul")
    for unit in SECONDS_IN:
        if bool(unit) == dated and abs(rate / SECONDS_IN[unit] - 1) < 0.05:
            return unit
    if rows["rul"].drop_nulls().n_unique() <= 1:
        raise UserError(
            f"{file}: '{source.rul}' is constant or empty, so there is nothing to learn. Name the RUL with --rul."
        )
    if np.isfinite(rate):
        raise UserError(
            f"{file}: '{source.rul}' falls by 1 while '{source.time[0]}' rises by "
            f"{rate:g}{' s' if dated else ''}. RUL must "
            "be in the unit of the time column: convert it, or name the column that it counts in with --time."
        )
    others = _countdowns(rows)
    mend = "Name the true RUL with --rul."
    if others:
        mend = (
            f"'{others[0]}' does. "
            f"If the two are swapped, add --rename {source.rul}={others[0]} --rename {others[0]}={source.rul}"
        )
    raise UserError(f"{file}: '{source.rul}' does not count down as time passes. {mend}")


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


def read_fleet(source: Source) -> Dataset:
    numbers = records.opened(source.path, source, rename=True)
    tested = records.opened(source.test, source, rename=False) if source.test else None
    file, checksums = numbers.table.name, [each.table.checksum for each in (numbers, tested) if each]
    for name in source.exclude:
        (tested if tested and tested.table.find(name) else numbers).table.column(name)
    taken = [source.unit, *source.time, source.rul, source.failed.partition("=")[0], *source.exclude]
    # Training units that run to failure need no RUL column, though test units that stop early do.
    with_rul = bool(source.rul) and bool(
        numbers.table.find(source.rul) or not (tested and tested.table.find(source.rul))
    )
    train, dated, merged = _read(
        numbers, source, records.inputs_of(numbers, records.other_columns(numbers.table, taken)), with_rul
    )
    del numbers
    gaps = train.select(pl.col("time").diff().filter(_SAME_UNIT)).to_series()
    if gaps.is_empty():
        raise UserError(f"{file}: no unit has more than one row, so the target is constant. Check --unit and --time.")
    step = records.usual_step(gaps)
    time_unit = next((unit for unit, size in SECONDS_IN.items() if size <= step), "seconds") if dated else ""
    if with_rul:
        time_unit = _rul_unit(train, source, dated, file)
    inputs, input_notes = records.chosen_inputs(train, train.select(_SAME_UNIT).to_series(), source.exclude)
    flags = [
        n
        for n in inputs
        if _FLAG_NAME.search(n) and train[INPUT + n].n_unique() <= 3 and n not in map(key, source.keep)
    ]
    if flags and not (source.rul or source.failed):
        raise UserError(
            f"{file}: '{flags[0]}' looks like a failure flag, but every unit would be taken to have failed. "
            f"Name it with --failed {flags[0]}, or leave it out with --exclude {flags[0]}."
        )
    if not inputs:
        raise UserError(f"{file} has no column that can serve as an input; {input_notes[-1]}.")

    splits = {"train": (train, merged, with_rul or bool(source.failed))}
    if tested:
        columns = records.known_inputs(tested, {name: train[INPUT + name].dtype == pl.String for name in inputs})
        extra = [name for name in records.other_columns(tested.table, taken) if INPUT + key(name) not in train.columns]
        test, test_dated, test_merged = _read(
            tested, source, columns + records.inputs_of(tested, extra), bool(source.rul)
        )
        if test_dated != dated:
            raise UserError(
                f"One of {file} and {tested.table.name} has dates as its time, and the other numbers. Make them alike."
            )
        # A RUL on each unit's last row alone, as NASA gives it, can't be seen to count down.
        if source.rul and (test["rul"].count() > test["unit"].n_unique() or (dated and not with_rul)):
            test_unit = _rul_unit(test, source, dated, tested.table.name)
            if with_rul and test_unit != time_unit:
                raise UserError(
                    f"{file} counts RUL in {time_unit}, and {tested.table.name} in {test_unit}. Make them alike."
                )
            time_unit = test_unit
        elif not (source.rul or source.failed) and (
            others := [name for name in _countdowns(test) if name in map(key, extra)]
        ):
            raise UserError(
                f"{tested.table.name}: '{others[0]}' counts down like a RUL. Name it with --rul {others[0]}."
            )
        splits["test"] = (test, test_merged, bool(source.rul or source.failed))
    del train

    notes, parts, per_unit = [], [], SECONDS_IN[time_unit]
    for split, (rows, merged, labelled) in splits.items():
        rows = _with_target(rows, per_unit, file)
        notes.append(_summary(split, rows, merged, labelled))
        parts.append(
            rows.select(
                pl.lit(split).alias("split"), "unit", "time", "target", *(pl.col(rows[INPUT + n].name) for n in inputs)
            )
        )
        units, failed = _counts(rows)
        if failed < (fewest := FOLDS if split == "train" else 2):
            raise UserError(
                "Too few failures: "
                f"the {split} data has {units} units, of which {failed} failed, and at least {fewest} must have."
            )
    if tested:
        refuse_shared_units(parts[0], parts[1], tested.table.name, per_unit)
    alive = parts[0].filter(pl.col("target").fill_null(0) >= 0)
    life = _median_life(alive, per_unit)
    cap = source.cap or CAP_SHARE * life
    if not 0 < cap < np.inf or alive["target"].clip(upper_bound=cap).drop_nulls().n_unique() < 2:
        raise UserError(
            f"{file}: with a cap of {cap:g} the target is constant, so there is nothing to learn. "
            "Check --cap, --unit and --time."
        )
    refuse_fleet_leaks(alive, inputs, file, source.keep, per_unit)
    uneven = " (uneven)" if (gaps / step - 1).abs().mean() > 0.01 else ""  # type: ignore[operator]
    notes.append(
        (
            f"step {records.spoken_step(step, dated)}{uneven}; "
            f"median life {life:.6g}, RUL capped at {cap:.6g} {time_unit}"
        ).strip()
    )
    notes += [] if tested else [f"no test file: each run holds {FOLDS} fits, so that every failed unit is scored once"]
    origin = ", ".join(filter(None, (source.path, source.test)))
    shape = Shape(inputs, dated, step, time_unit, cap)
    return Dataset(
        source.name,
        "records",
        "fleet",
        pl.concat(parts),
        source,
        origin,
        checksum(*checksums),
        shape,
        (*notes, *input_notes),
    )
