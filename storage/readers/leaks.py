"""Inputs that are the target in disguise. A model given one looks perfect and predicts nothing."""

import math

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import has_more_values, key
from rulloss.storage.readers.failures import countdown
from rulloss.storage.readers.numbers import MAX_CATEGORIES
from rulloss.storage.readers.records import is_of_units

SAME, _ROWS, _LEADS = 0.999, 200_000, 200
FEWEST_MARKS, FEWEST_RANKS, CHANCE = 3, 8, 0.02


def _alike(x: np.ndarray, y: np.ndarray) -> bool:
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    return len(x) >= 20 and np.ptp(x) > 0 and np.ptp(y) > 0 and abs(np.corrcoef(x, y)[0, 1]) > SAME


def _follows_from(values: np.ndarray, rul: np.ndarray) -> bool:
    """Is it a function of RUL that moves one way, as a capped RUL or a 'fails soon' label is?"""
    known = np.isfinite(values)
    order = np.argsort(rul[known], kind="stable")
    change, further = np.diff(values[known][order]), np.diff(rul[known][order]) > 0
    return bool(change.any() and not change[~further].any() and ((change >= 0).all() or (change <= 0).all()))


def _refuse(found: dict[str, str], file: str, keep: tuple[str, ...], hint: str = "") -> None:
    if found := {name: why for name, why in found.items() if why and name not in map(key, keep)}:
        what = "; ".join(f"'{name}' {why}" for name, why in found.items())
        raise UserError(
            f"{file} has inputs that give the target away: {what}. "
            f"Leave them out with {option('exclude', ','.join(found))}{hint}. "
            "If they really are known at the time of each row, say so with --keep."
        )


def _tells_outcome(values: pl.Series, failed: pl.Series) -> bool:
    """For one value of each unit: do all on one side share one that the other side lacks, beyond chance?"""
    sides = values.filter(failed).unique(), values.filter(~failed).unique()
    apart = pl.concat(sides).n_unique() == sum(map(len, sides)) and 1 in map(len, sides)
    return apart and math.comb(len(failed), min(3, int(failed.sum()), int((~failed).sum()))) > 1 / CHANCE


def _ages(failed: pl.DataFrame, time_per_unit: float) -> list[tuple[np.ndarray, float]]:
    """The time, and each column that counts up with it. Each comes with what it rises by as the RUL falls by 1."""
    names = [column.name for column in failed if column.name.startswith(INPUT) and column.dtype == pl.Float64]
    sample = failed.head(2000).with_columns(-pl.col(names))
    rates = {name: countdown(sample, name) for name in names}
    own = [(failed[name].to_numpy(), time_per_unit / rate) for name, rate in rates.items() if np.isfinite(rate)]
    return [(failed["time"].to_numpy(), time_per_unit), *own]


def refuse_fleet_leaks(
    rows: pl.DataFrame, inputs: tuple[str, ...], file: str, keep: tuple[str, ...], time_per_unit: float
) -> None:
    if "life" in rows:
        rows = rows.with_columns(unit=pl.format("{} {}", "unit", "life"))
    age = (pl.col("time") - pl.col("time").first().over("unit")) / time_per_unit
    failed = rows.with_columns(age=age).drop_nulls("target").head(_ROWS)
    rul, life = failed["target"].to_numpy(), (failed["target"] + failed["age"]).to_numpy()
    first, units = (
        failed["unit"].is_first_distinct().to_numpy(),
        rows.filter(pl.col("unit") != pl.col("unit").shift(-1, fill_value="")),
    )

    ages = _ages(failed, time_per_unit)

    def is_age_at_failure(values: np.ndarray) -> bool:
        """Where records start at different ages. It must follow the end of life more closely than their start."""
        for age, rise in ages:
            known = first & np.isfinite(values + age)
            if _alike(values, end := age + rise * rul):
                with np.errstate(all="ignore"):
                    to_start, to_end = np.abs(np.corrcoef([values[known], age[known], end[known]])[0, 1:])
                if not to_start >= to_end:
                    return True
        return False

    def why(column: pl.Series) -> str:
        of_units = is_of_units(column, pl.Series(~first))
        if of_units and _tells_outcome(units[column.name], units["target"].is_not_null()):
            return "says whether each unit failed"
        if not has_more_values(column, MAX_CATEGORIES):
            levels = failed.group_by(column.name).agg(pl.col("target").max(), pl.len())
            if len(levels.filter(pl.col("target") == 0, pl.col("len") >= FEWEST_MARKS).drop_nulls()):
                return "has a value that only the rows of failure have"
        if column.dtype == pl.String:
            means = failed.select(pl.col("target").mean().over(column.name).round_sig_figs(9)).to_series()
            return "is a label made from the RUL" if _follows_from(means.to_numpy(), rul) else ""
        values = column.to_numpy()
        if _alike(values, rul) or _follows_from(values, rul):
            return "follows from the RUL"
        if _alike(values, rul / np.maximum(life, 1e-300)):
            return "is the share of life used"
        if _alike(values, life) or (of_units and is_age_at_failure(values)):
            return "is each unit's length of life"
        by_rank = of_units and column.n_unique() >= FEWEST_RANKS and _follows_from(values, life.round(6))
        return "follows from each unit's length of life" if by_rank else ""

    _refuse({name: why(failed[INPUT + name]) for name in inputs}, file, keep, ", or name the true RUL with --rul")


def refuse_series_leaks(
    grid: pl.DataFrame, inputs: tuple[str, ...], known: tuple[str, ...], file: str, keep: tuple[str, ...], lead: int
) -> None:
    """Changes are compared, since any smooth series is much like its own future."""
    sample = grid.filter(pl.col("unit") == pl.col("unit").mode().min()) if "unit" in grid else grid
    sample = sample.tail(3000 + lead)
    target = sample["target"].diff().to_numpy()

    def why(column: pl.Series) -> str:
        change = column.diff().to_numpy()
        if _alike(change, target):
            return ""
        for ahead in {1, lead}:
            if _alike(column.to_numpy(), (sample["target"].shift(-ahead) - sample["target"]).to_numpy()):
                return f"is the target's change over the next {ahead} steps"
        ahead = next((k for k in [lead, *range(1, min(_LEADS, len(target)))] if _alike(change[:-k], target[k:])), 0)
        return f"is the target {ahead} steps later" if ahead else ""

    numeric = [name for name in inputs if sample[INPUT + name].dtype != pl.String]
    found = {name: why(sample[INPUT + name]) for name in numeric}
    parts = _adding_up(sample, [name for name in numeric if name in known])
    _refuse(found | dict.fromkeys(parts, "adds up to the target, so it can't be known in advance"), file, keep)


def _adding_up(sample: pl.DataFrame, names: list[str]) -> list[str]:
    """Those of the inputs from which the target's changes follow by a weighted sum."""
    changes = sample.select("target", *(INPUT + name for name in names)).select(pl.all().diff()).drop_nulls().to_numpy()
    if not names or len(changes) < 5 * len(names):
        return []
    parts = changes[:, 1:] * np.linalg.lstsq(changes[:, 1:], changes[:, 0])[0]
    if not _alike(parts.sum(1), changes[:, 0]):
        return []
    return [name for name, part in zip(names, parts.T, strict=True) if part.std() > 0.01 * changes[:, 0].std()]


def refuse_shared_units(
    train: pl.DataFrame, test: pl.DataFrame, file: str, time_per_unit: float, numbered: bool
) -> None:
    """Ids alone prove nothing, since many files number their units from 1. The same id and the same failure do.

    Units that ingest has `numbered` must also start with the same reading.
    """
    if "life" in train and len(both := test.join(train.select("unit").unique(), "unit")):
        raise UserError(
            f"{file} holds the training unit '{both['unit'][0]}'. All lives of a unit belong on one side, so give it "
            "other units, or leave out --test."
        )
    failure = (pl.col("time") + pl.col("target") * time_per_unit).last().round_sig_figs(9)
    start = pl.col(train.columns[-1]).first()
    ends = [rows.drop_nulls("target").group_by("unit").agg(failure=failure, start=start) for rows in (train, test)]
    shared = ends[1].join(ends[0], ["unit", "failure", *["start"] * numbered], nulls_equal=True)
    if len(shared) > len(ends[1]) / 2 and shared["failure"].n_unique() > 1:
        raise UserError(
            f"{file} holds {len(shared)} of the training units, such as '{shared['unit'].sort()[0]}', so a model would "
            "be tested on what it has learnt. Give it other units, or leave out --test."
        )
