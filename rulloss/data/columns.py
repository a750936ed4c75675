"""A dataset's input columns as numbers."""

import polars as pl

from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.fleet_folds import CMAPSS_SENSORS

CMAPSS_INPUTS = ("setting_1", "setting_2", "setting_3", *(f"sensor_{number}" for number in CMAPSS_SENSORS))


def encoded(name: str, categories: list[str]) -> list[pl.Expr]:
    """A number as it is, and text as one column for each category."""
    column = pl.col(INPUT + name)
    if not categories:
        return [column.cast(pl.Float64)]
    return [(column == each).cast(pl.Float64).alias(f"category:{name}={each}") for each in categories]


def categories_of(rows: pl.DataFrame, inputs: tuple[str, ...]) -> dict[str, list[str]]:
    columns = {name: rows[INPUT + name] for name in inputs}
    return {
        name: c.drop_nulls().unique().sort().to_list() if c.dtype == pl.String else [] for name, c in columns.items()
    }


def cmapss_as_records(rows: pl.DataFrame) -> pl.DataFrame:
    """C-MAPSS in the columns of any other fleet."""
    inputs = [pl.col(name).alias(INPUT + name) for name in CMAPSS_INPUTS]
    own = [pl.col("unit").cast(pl.String), pl.col("cycle").cast(pl.Float64).alias("time")]
    return rows.select("split", *own, pl.col("rul").cast(pl.Float64).alias("target"), *inputs)


def as_records(dataset: Dataset) -> pl.DataFrame:
    """The rows of a fleet or of a user's series."""
    return cmapss_as_records(dataset.rows) if dataset.table == "cmapss" else dataset.rows


def omni_as_records(rows: pl.DataFrame) -> pl.DataFrame:
    """OMNI in the columns of any other series. The positive quantities span decades, so their logarithms serve."""
    inputs = [
        pl.col(name).clip(lower_bound=0.01).log().alias(INPUT + name) for name in ("field", "temperature", "density")
    ]
    return rows.select(pl.col("time").dt.epoch("s").cast(pl.Float64), pl.col("speed").alias("target"), *inputs)
