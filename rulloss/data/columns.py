"""A dataset's columns as numbers."""

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT
from rulloss.data.sequences import KNOTS_COLUMN
from rulloss.fingerprint import digest

TOGETHER = "\x1f"
"""Parts the categories of a row that has several."""


def categories_in(column: pl.Series) -> pl.Series:
    return column.drop_nulls().unique().str.split(TOGETHER).explode().unique().sort()


def encoded(name: str, categories: list[str]) -> list[pl.Expr]:
    """A number as it is, and text as one column for each category."""
    column = pl.col(INPUT + name)
    if not categories:
        return [column.cast(pl.Float64)]
    marked = TOGETHER + column + TOGETHER
    return [
        marked.str.contains(TOGETHER + each + TOGETHER, literal=True).cast(pl.Float64).alias(f"category:{name}={each}")
        for each in categories
    ]


def categories_of(rows: pl.DataFrame, inputs: tuple[str, ...]) -> dict[str, list[str]]:
    columns = {name: rows[INPUT + name] for name in inputs}
    return {name: categories_in(c).to_list() if c.dtype == pl.String else [] for name, c in columns.items()}


def with_predictions(steps: pl.DataFrame, columns: np.ndarray) -> pl.DataFrame:
    """The columns are those that `Apply` gives."""
    knots = [pl.Series(KNOTS_COLUMN, columns[:, 1:])] if columns.shape[1] > 1 else []
    return steps.with_columns(*knots, prediction=columns[:, 0])


def content_of(rows: pl.DataFrame) -> str:
    """A hash of the rows, whatever the order of their columns."""
    rows = rows.select(sorted(rows.columns))
    text = pl.col(pl.String).fill_null("").str.join("\0")
    numbers = (column.to_numpy() for column in rows.select(pl.exclude(pl.String)))
    return "rows:" + digest(rows.columns, rows.select(text).rows(), *numbers)
