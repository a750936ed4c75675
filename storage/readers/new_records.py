"""A new file for a stored model, read as that model's dataset was."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rulloss.datasets import INPUT, Dataset
from rulloss.errors import UserError
from rulloss.preparation.columns import cmapss_as_records, omni_as_records
from storage.readers import cmapss, omni, records
from storage.readers.files import one_file
from storage.readers.fleet import unit_rows
from storage.readers.series import timed_rows
from storage.readers.tables import read_table

LATE_STEPS = 5


def read_new_records(
    path: Path, dataset: Dataset, inputs: dict[str, list[str]], options: dict[str, Any]
) -> pl.DataFrame:
    """`inputs` are the model's, each with its categories. A fleet's RUL is not needed, and not read."""
    if dataset.table == "cmapss":
        return cmapss_as_records(cmapss.engine_rows(read_table(one_file(path))).with_columns(split=pl.lit("test")))
    if dataset.table == "omni":
        rows = omni.read_omni(omni.find_files(path), replace(dataset.source, speed_column=0), str(path), None).rows
        if missing := [name for name in omni.QUANTITIES if not rows[name].count()]:
            raise UserError(f"{path} has no {' or '.join(missing)}, which the model needs. Use a native OMNI file.")
        return omni_as_records(
            rows.filter(pl.col("time") <= pl.col("time").filter(pl.col("speed").is_not_null()).max())
        )
    source = replace(replace(dataset.source, rename=()), **{name: value for name, value in options.items() if value})
    if dataset.simulated:
        source = replace(source, unit="unit", time=("time",), target="target")
    numbers = records.opened(str(path), source, rename=True)
    if missing := [name for name in inputs if not numbers.table.find(name)]:
        raise UserError(f"{path} lacks columns that the model needs: {', '.join(missing)}. Add them, or use --rename.")
    columns = records.known_inputs(numbers, {name: bool(categories) for name, categories in inputs.items()})
    if dataset.kind == "fleet":
        rows, dated, _ = unit_rows(numbers, source, columns)
        rows = rows.with_columns(target=pl.lit(None, pl.Float64))
    else:
        rows, dated, _, _ = timed_rows(numbers, source, columns, dataset.shape.step)
    if dated != dataset.shape.dated:
        raise UserError(
            f"{dataset.name} was timed by {'dates' if dataset.shape.dated else 'numbers'}, and {path} is not. "
            "Make them alike."
        )
    return rows


def refuse_unlike(rows: pl.DataFrame, known: Dataset, file: Path) -> None:
    """A model answers as confidently for records that it can't judge, so those are refused."""
    old = cmapss_as_records(known.rows) if known.table == "cmapss" else known.rows
    for column in (rows[name] for name in rows.columns if name.startswith(INPUT) and name in old.columns):
        name, values, before = column.name.removeprefix(INPUT), column.drop_nulls(), old[column.name].drop_nulls()
        if values.is_empty() and len(before) > len(old) / 2:
            raise UserError(f"{file}: '{name}' is empty, and the model needs it.")
        if values.is_empty() or column.dtype != before.dtype:
            continue
        if column.dtype == pl.String:
            if len(new := values.filter(~values.is_in(before.unique().implode()))):
                raise UserError(
                    f"{file}: '{name}' is '{new[0]}', which {known.name} never had. Train with such rows first."
                )
            continue
        middle, (low, high) = np.median(values), np.quantile(before, [0, 1])
        if low < high and not low - (high - low) / 2 <= middle <= high + (high - low) / 2:
            raise UserError(
                f"{file}: '{name}' is typically {middle:.6g}, but ranged from {low:.6g} to {high:.6g} in "
                f"{known.name}. Is it in another unit?"
            )
    if known.kind == "fleet" and len(late := _late_starts(rows, old, known.shape.dated, LATE_STEPS * known.shape.step)):
        raise UserError(f"{file}: the rows of unit '{late[0]}' start late in its life. Give each unit's whole history.")


def _late_starts(rows: pl.DataFrame, old: pl.DataFrame, dated: bool, slack: float) -> pl.Series:
    """A unit's true start is known if all start at one reading of their clocks, or if this life is on record."""
    time, start, first = pl.col("time"), pl.col("start"), pl.col("first")
    new = rows.group_by("unit", maintain_order=True).agg(start=time.min())
    lives = old.group_by("split", "unit").agg(
        first=time.min(), end=pl.when(pl.col("target").count() > 0).then(time.max())
    )
    if not dated:
        starts = lives["first"].to_numpy()
        return new.filter((start > starts.max() + slack) & bool(np.ptp(starts) <= slack))["unit"]
    within_life = (start > first + slack) & (start <= pl.col("end").fill_null(np.inf))
    return new.join(lives, "unit", maintain_order="left").filter(within_life & ~(start == first).any().over("unit"))[
        "unit"
    ]
