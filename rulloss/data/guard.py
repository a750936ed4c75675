"""What a model has seen. It answers as confidently for records that it can't judge, so those are refused."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from rulloss.data.columns import categories_in
from rulloss.data.dataset import INPUT, SECONDS_IN, Dataset
from rulloss.data.fleet import life_columns
from rulloss.data.kinds import kind_of
from rulloss.errors import UserError

LATE_STEPS, _START = 5, 20


@dataclass(frozen=True)
class Seen:
    """It is stored with each run, since the dataset may be replaced."""

    ranges: dict[str, list[float]] = field(default_factory=dict)
    """The lowest and highest value of each numeric input, and of a series' target."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    needed: list[str] = field(default_factory=list)
    """The columns that mostly had a value."""
    latest_start: float | None = None
    """For units whose clocks all start at one reading, the latest first time that still counts as that."""
    small: dict[str, float] = field(default_factory=dict)
    """For the columns of `ranges`, the size that three in four of their values exceed, zeros apart."""
    latest_entry: float | None = None
    """For units that are repaired, the highest age that still counts as a life's first row."""


def _sizes(values: pl.Series) -> pl.Series:
    return values.filter(values != 0).abs()


def _dwarfed(values: pl.Series, small: float) -> bool:
    """Whether values that vary are all under a twentieth of what was small, as in kW after W. No range would tell."""
    return float(values.abs().max() or 0) < small / 20 and _sizes(values).n_unique() >= 5  # type: ignore[arg-type]


def seen_in(dataset: Dataset) -> Seen:
    rows, kind = dataset.rows, kind_of(dataset)
    inputs = [c for c in rows if c.name.startswith(INPUT) or (c.name == "target" and not kind.has_rul)]
    columns = [each for each in inputs if each.count()]
    latest_start, slack = None, LATE_STEPS * dataset.shape.step
    if kind.has_rul and not dataset.shape.dated and "age" not in rows:
        starts = rows.group_by(kind.unit_columns).agg(pl.col("time").min())["time"].to_numpy()
        latest_start = float(starts.max() + slack) if np.ptp(starts) <= slack else None
    latest_entry = None
    if "life" in rows and (entry := _entries(rows.filter(pl.col("life") > 1))["age"].max()) is not None:
        latest_entry = float(entry) + slack / SECONDS_IN[dataset.shape.time_unit]  # type: ignore[arg-type]
    return Seen(
        {c.name: [c.min(), c.max()] for c in columns if c.dtype != pl.String},  # type: ignore[list-item]
        {c.name: categories_in(c).to_list() for c in columns if c.dtype == pl.String},
        [c.name for c in columns if c.count() > len(rows) / 2],
        latest_start,
        {
            c.name: _sizes(c.gather_every(len(c) // 50_000 + 1)).quantile(0.25) or 0.0
            for c in columns
            if c.dtype != pl.String
        },
        latest_entry,
    )


def column_name(column: str, dataset: Dataset) -> str:
    """As the user's file has it."""
    return column.removeprefix(INPUT) if column != "target" else dataset.request.target or dataset.request.rul or column


def far_outside(values: pl.Series, low: float, high: float) -> bool:
    """Whether the typical value is more than half the range beyond it, as after a change of unit."""
    middle, room = values.median(), (high - low) / 2
    return low < high and middle is not None and not low - room <= middle <= high + room  # type: ignore[operator]


def refuse_unlike(rows: pl.DataFrame, seen: Seen, dataset: Dataset, file: str) -> None:
    """`dataset` is the run's own description of it."""
    for column in rows:
        name, values = column_name(column.name, dataset), column.drop_nulls()
        if values.is_empty() and column.name in seen.needed:
            raise UserError(f"{file}: '{name}' is empty, and the model needs it.")
        if column.name in seen.categories and (new := set(categories_in(values)) - set(seen.categories[column.name])):
            raise UserError(f"{file}: '{name}' is '{min(new)}', which this run never had. Train with such rows first.")
        # Each of many series is on its own scale, whatever that is.
        if column.name not in seen.ranges or ("unit" in rows and not kind_of(dataset).has_rul):
            continue
        low, high = seen.ranges[column.name]
        # A series may drift out of its range, but then its file starts near it.
        ends = [values] if kind_of(dataset).has_rul else [values, values.head(_START)]
        if all(far_outside(each, low, high) for each in ends) or _dwarfed(values, seen.small.get(column.name, 0)):
            raise UserError(
                f"{file}: '{name}' is typically {np.median(values):.6g}, but ranged from {low:.6g} to {high:.6g} in "
                f"{dataset.name} when this run was trained. Is it in another unit?"
            )
    if seen.latest_start is not None:
        _refuse_late(_starts(rows).filter(pl.col("start") > seen.latest_start), file)
    if seen.latest_entry is not None:
        current = _entries(rows).unique("unit", keep="last", maintain_order=True)
        _refuse_late(current.filter(pl.col("life") > 1, pl.col("age") > seen.latest_entry), file)


def starts_on_record(dataset: Dataset) -> bool:
    """Whether only the record can tell when a life began. With a column of ages, a history may start at any."""
    return kind_of(dataset).has_rul and (dataset.shape.dated or dataset.shape.logged) and not dataset.request.age


def lives_in(dataset: Dataset) -> pl.DataFrame:
    """When each life on record began, and when it ended if it has."""
    time = pl.col("time")
    return dataset.rows.group_by("split", *life_columns(dataset.rows)).agg(
        first=time.min(), end=pl.when(pl.col("target").count() > 0).then(time.max())
    )


def refuse_cut_lives(rows: pl.DataFrame, lives: pl.DataFrame, step: float, file: str) -> None:
    """Of a unit that is repaired, the current life must be whole."""
    if "life" in rows:
        rows = rows.filter(pl.col("life") == pl.col("life").max().over("unit"))
    start, first = pl.col("start"), pl.col("first")
    within = (start > first + LATE_STEPS * step) & (start <= pl.col("end").fill_null(np.inf))
    both = _starts(rows).join(lives, "unit", maintain_order="left")
    _refuse_late(both.filter(within & ~(start == first).any().over("unit")), file)


def _entries(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("unit", "life", maintain_order=True).agg(pl.col("age").first())


def _starts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("unit", maintain_order=True).agg(start=pl.col("time").min())


def _refuse_late(late: pl.DataFrame, file: str) -> None:
    if len(late):
        raise UserError(
            f"{file}: the rows of unit '{late['unit'][0]}' start late in its life. Give each unit's whole history."
        )
