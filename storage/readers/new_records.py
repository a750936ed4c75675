"""A new file for a stored model, read as that model's dataset was."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.columns import cmapss_as_records, omni_as_records
from rulloss.data.dataset import Dataset
from rulloss.errors import UserError
from rulloss.storage.readers import cmapss, omni, records
from rulloss.storage.readers.files import one_file
from rulloss.storage.readers.fleet import unit_rows
from rulloss.storage.readers.series import timed_rows
from rulloss.storage.readers.tables import read_table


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
