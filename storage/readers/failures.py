"""When each unit of a user's fleet fails: by a flag, a limit, a log, a column of remaining life, or at its last row."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, SECONDS_IN, Request
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import Table, has_more_values, key
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.records import is_kept, is_of_units
from rulloss.storage.readers.selection import as_names, equal_to

SAME_UNIT = pl.col("unit") == pl.col("unit").shift()
_SAMPLE, _FLAG_VALUES = 20_000, 6
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")
_FLAGS = dict.fromkeys((*_YES, "failed"), True) | dict.fromkeys((*_NO, "censored"), False)
_FLAG_NAME = re.compile(r"fail(ed|ure)?$|broke|censor|^event$")
_OUTCOME_NAME = re.compile(r"(.*_)?(status|outcome|state|result|label|target|fault|dead)|(event|fail(ure)?)_.*")
_SURVIVAL_NAME = re.compile(
    r"(?!un|not_?cens).*(cens(or|$|_)|suspen|surviv|alive|running|healthy|in_?service|\bactive|\bok$|not?_?fail)"
)
"""Of a flag that is set where a unit has not failed."""
_FAILURE_WORD, _SOUND_WORD = r"^(fail|broke|dead)", r"^(no[ _]|none$|ok$|normal$)"


def _inverted(name: str, cells: pl.Series) -> bool:
    return bool(_SURVIVAL_NAME.match(key(name))) and cells.drop_nulls().is_in(_YES + _NO).all()


@dataclass(frozen=True)
class Limit:
    """A unit fails when a reading first goes beyond it."""

    column: str
    sign: str
    value: float

    def beyond(self, readings: pl.Series) -> pl.Series:
        """1 or 0, and null without a reading."""
        # In single precision, 1.4 is a little less than that.
        at_it = readings.is_close(self.value, rel_tol=1e-7).fill_null(False)
        return _SIGNS[self.sign](readings.set(at_it, self.value), self.value).cast(pl.Float64)


def limit_of(failed: str, table: Table) -> Limit | None:
    """If that option is such as capacity<1.4, and no flag has that very name."""
    if not (parts := re.fullmatch(r"([^=]*?)\s*([<>]=?|=[<>](?=\s*[-+.\d]))([^=]*)", failed)) or table.find(failed):
        return None
    if not (number := re.fullmatch(r"\s*([-+]?\d*\.?\d+([eE][-+]?\d+)?)\s*", parts[3])):
        raise UserError(f"A limit is a column, a sign and one plain number, such as 'capacity<1.4', not '{failed}'.")
    return Limit(table.column(parts[1]).name, "".join(sorted(parts[2], key="<>=".index)), float(number[1]))


def flag_column(failed: str) -> str:
    return failed.partition("=")[0].removesuffix("!")


def flagged(flag: pl.Expr, failed: str) -> pl.Expr:
    """A flag of censoring speaks of the end of the record, and may be set on the last row alone."""
    at_the_end = re.search("cens|suspen", key(flag_column(failed))) and not re.search("[<>]", failed)
    return (flag.fill_null(0) > 0) & (pl.col("time") == pl.col("time").max().over("unit") if at_the_end else True)


def at_first_crossings(rows: pl.DataFrame, limit: Limit) -> tuple[pl.DataFrame, list[str]]:
    """With only those rows flagged, and without the units that are beyond the limit from their first reading."""
    flag, words = pl.col("flag").fill_null(0) > 0, f"{limit.column}{limit.sign}{limit.value:g}"
    spent = rows.select((pl.col("flag").drop_nulls().first() > 0).over("unit").fill_null(False)).to_series()
    notes = []
    if len(units := rows["unit"].filter(spent).unique(maintain_order=True)):
        notes.append(
            f"left out: {len(units):,} of {rows['unit'].n_unique():,} units and {spent.sum():,} of {len(rows):,} rows, "
            f"since {words} from their first reading: {', '.join(units.head(20))}{', ...' * (len(units) > 20)}"
        )
    if spent.all():
        raise UserError(f"Every unit has {words} from its first reading. Check the limit, and the side that fails.")
    return rows.filter(~spent).with_columns(flag=(flag & (flag.cum_sum().over("unit") == 1)).cast(pl.Float64)), notes


def flags_of(table: Table, failed: str) -> pl.Series:
    """1 on the rows of failure. `failed` is that option."""
    if limit := limit_of(failed, table):
        return limit.beyond(Numbers(table).of(limit.column)).fill_null(0)
    name, value = flag_column(failed), failed.partition("=")[2].strip().lower()
    given = as_names(table.column(name)).str.to_lowercase()
    flags = (cells := given.fill_null("0")).replace_strict(_FLAGS, default=None)
    if not value and _inverted(name, cells):
        raise UserError(
            f"{table.name}: by its name, '{name}' is set where a unit has not failed. "
            f"Say which value marks a failure, which is most likely {option('failed', f'{name}=0')}."
        )
    if value:
        flags = flags == _FLAGS[value] if value in _FLAGS and not flags.has_nulls() else equal_to(cells, [value])
    if flags.has_nulls():
        raise UserError(
            f"{table.name}: '{name}' holds '{cells.filter(flags.is_null())[0]}', not 0 and 1 or yes and no. "
            + _naming(name, given)
        )
    if failed.startswith(f"{name}!="):
        # An empty cell is no failure, unless the column marks the units that have not failed.
        flags = ~flags & (given.is_not_null() | bool(_SURVIVAL_NAME.match(key(name))))
    return flags.cast(pl.Float64)


def _naming(name: str, cells: pl.Series, mark: str = "") -> str:
    """How to name a column as the flag. `mark` is a value that only the last rows of some units have."""
    values = as_names(cells).drop_nulls().str.to_lowercase().unique().sort()
    failures, sound = (values.filter(values.str.contains(words)) for words in (_FAILURE_WORD, _SOUND_WORD))
    survives, flags = _SURVIVAL_NAME.match(key(name)), values.is_in(list(_FLAGS)).all()
    ways = [
        (_inverted(name, values), f"{name}=0"),
        (len(failures) == 1, f"{name}={''.join(failures)}"),
        (len(sound) == 1, f"{name}!={''.join(sound)}"),
        (len(values) == 1 and not flags, f"{name}{'!' if survives else ''}={''.join(values)}"),
        (mark and not survives, f"{name}={mark}"),
        (flags and (_FLAG_NAME.search(key(name)) or key(name).startswith("event")), name),
    ]
    if way := next((way for applies, way in ways if applies), ""):
        return f"Name it with {option('failed', way)}."
    return f"Say which of {', '.join(values.head(5))} marks a failure, with --failed '{name}=VALUE'."


def _looks_like_flag(rows: pl.DataFrame, name: str) -> tuple[bool, str]:
    """With the value that only the last rows of some units have, if there is one."""
    column, same_unit = as_names(rows[INPUT + name]), rows.select(SAME_UNIT.fill_null(False)).to_series()
    is_last = ~same_unit.shift(-1, fill_value=False)
    at_ends = column.filter(is_last).drop_nulls()
    marks = at_ends.filter(~at_ends.is_in(column.filter(~is_last).unique().implode()))
    mark = marks[0] if marks.n_unique() == 1 and 3 <= len(marks) < is_last.sum() else ""
    of_units = is_of_units(column, same_unit)
    named = _OUTCOME_NAME.fullmatch(name) or _SURVIVAL_NAME.match(name)
    says_failed = pl.concat([marks, *[at_ends] * of_units]).str.contains(_FAILURE_WORD).any()
    return bool(_FLAG_NAME.search(name) or (of_units and named) or says_failed or mark), mark


def refuse_unnamed(rows: pl.DataFrame, inputs: list[str], file: str) -> None:
    """A flag or a RUL among the inputs, when every unit would be taken to fail at its last row."""
    for name in inputs:
        if has_more_values(column := rows[INPUT + name], _FLAG_VALUES) or not has_more_values(column, 1):
            continue
        is_flag, mark = _looks_like_flag(rows, name)
        if is_flag and (column.n_unique() <= 3 or column.dtype == pl.String):
            raise UserError(
                f"{file}: '{name}' looks like a failure flag, but every unit would be taken to have failed. "
                f"{_naming(name, column, mark)} If every unit did fail at its last row, add {option('exclude', name)}."
            )
    sample = rows.head(_SAMPLE)
    for name in (name for name in countdowns(sample) if name in inputs):
        never_rises = not sample.select(((pl.col(INPUT + name).diff() > 0) & SAME_UNIT).any()).item()
        if never_rises and any(abs(countdown(sample, INPUT + name) / size - 1) < 1e-6 for size in SECONDS_IN.values()):
            raise UserError(
                f"{file}: '{name}' counts down like a RUL. Name it with {option('rul', name)}. "
                f"If it is known in time and says nothing certain of the failure, add {option('keep', name)}."
            )


def without_marks(rows: pl.DataFrame, request: Request, file: str) -> tuple[pl.DataFrame, list[str]]:
    """A RUL such as 9999 or −1 that stands still, far from all that count down, marks a unit that has not failed."""
    rul, name = pl.col("rul"), request.rul
    moves = rows.select(rul, fall=-rul.diff().over("unit"), still=(rul.min() == rul.max()).over("unit"))
    counting, stuck = moves.filter(pl.col("fall") > 0), moves.filter("still", fall=0)["rul"].unique()
    if counting.is_empty():
        return rows, []
    top = counting.select((rul + pl.col("fall")).max() + 3 * pl.col("fall").max()).item()
    if (stuck == 0).any() and (moves.filter("still", rul=0, fall=0).height > 2):
        unit = rows.filter(moves["still"] & (moves["fall"] == 0), rul=0)["unit"][0]
        raise UserError(
            f"{file}: '{name}' is 0 on every row of unit '{unit}'. If it has not failed, leave its RUL empty."
        )
    marks = [each for each in stuck.filter((stuck < 0) | (stuck > top)).sort() if not is_kept(name, each, request)]
    notes = [f"{name}: {mark:.7g} does not count down, so it is taken as a fill" for mark in marks]
    return rows.with_columns(pl.when(~rul.is_in(marks)).then(rul)), notes


def countdown(rows: pl.DataFrame, column: str) -> float:
    """How much of the time column passes for each 1 that the column falls, or NaN if it does not fall steadily."""
    moves = rows.select(passed=pl.col("time").diff(), fall=-pl.col(column).diff()).filter(
        rows.select(SAME_UNIT).to_series(), pl.col("fall") != 0
    )
    rates = (moves["passed"] / moves["fall"]).to_numpy()
    usual = np.median(rates) if len(rates) else np.nan
    if not (usual > 0 and np.mean(np.abs(rates / usual - 1) < 0.11) > 0.7):
        return np.nan
    over_weekends = usual == SECONDS_IN["days"] and np.mean(rates == 3 * usual) > 0.1
    return SECONDS_IN["business days"] if over_weekends else float(usual)


def countdowns(rows: pl.DataFrame) -> list[str]:
    numeric = [c.name for c in rows if c.name.startswith(INPUT) and c.dtype == pl.Float64]
    return [name.removeprefix(INPUT) for name in numeric if np.isfinite(countdown(rows.head(_SAMPLE), name))]


def rul_unit(rows: pl.DataFrame, request: Request, clocked: bool, file: str) -> str:
    """The unit in which the RUL column counts, checked against the times."""
    rate = countdown(rows, "rul")
    for unit in SECONDS_IN:
        if bool(unit) == clocked and abs(rate / SECONDS_IN[unit] - 1) < 0.05:
            return unit
    if rows["rul"].drop_nulls().n_unique() <= 1:
        raise UserError(
            f"{file}: '{request.rul}' is constant or empty, so there is nothing to learn. Name the RUL with --rul."
        )
    if np.isfinite(rate):
        raise UserError(
            f"{file}: '{request.rul}' falls by 1 while '{request.time[0]}' rises by "
            f"{rate:g}{' s' if clocked else ''}. RUL must "
            "be in the unit of the time column: convert it, or name the column that it counts in with --time."
        )
    others = countdowns(rows)
    mend = "Name the true RUL with --rul."
    if others:
        mend = (
            f"'{others[0]}' does. "
            f"If the two are swapped, add {option('rename', f'{request.rul}={others[0]}')} "
            + option("rename", f"{others[0]}={request.rul}")
        )
    raise UserError(f"{file}: '{request.rul}' does not count down as time passes. {mend}")


def with_target(rows: pl.DataFrame, request: Request, time_per_unit: float, file: str) -> pl.DataFrame:
    time = pl.col("time")
    if "rul" in rows.columns:
        last_known = (pl.col("rul") + time / time_per_unit).drop_nulls().last().over("unit")
        target = pl.col("rul").fill_null(last_known - time / time_per_unit)
    elif "failure" in rows.columns:
        target = (pl.col("failure") - time) / time_per_unit
    elif "flag" in rows.columns:
        fails = flagged(pl.col("flag"), request.failed)
        spells = (fails & ~fails.shift(fill_value=False)).sum().over("unit")
        if len(again := rows.filter(spells > 1)):
            raise UserError(
                f"{file}: unit '{again['unit'][0]}' fails more than once. Give each life its own id. Or if each "
                "flagged row is a failure after which the unit was repaired, name the file as their log too, with "
                "--events."
            )
        target = (time.filter(fails).max().over("unit") - time) / time_per_unit
    else:
        target = (time.max().over("unit") - time) / time_per_unit
    return rows.with_columns(target=target).drop("rul", "flag", "failure", strict=False)
