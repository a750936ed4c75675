"""Prediction intervals, calibrated on a run's held-out errors."""

import math

import numpy as np
import polars as pl
from numpy import ndarray

STEPS_PER_BAND, MOST_BANDS = 45, 4


def with_interval(
    predictions: pl.DataFrame, held_out: pl.DataFrame, level: float, floor: float | None, cap: float | None
) -> pl.DataFrame:
    """Split-conformal limits within bands of the predicted value, since errors shrink as a failure nears.

    `held_out` has unit, truth and prediction. Steps of one unit err together, so each unit counts as one observation.
    Its errors are multiplied by any `size` of the predictions. `expected` is the band's RMSE.
    """
    guess = held_out["prediction"].to_numpy()
    bands = int(np.clip(len(held_out) // STEPS_PER_BAND, 1, MOST_BANDS))
    edges = np.unique(np.quantile(guess, np.arange(1, bands) / bands, method="lower"))
    edges = edges[edges < guess.max()]
    errors = held_out.select(
        "unit",
        error=pl.col("truth") - pl.col("prediction"),
        weight=1 / pl.len().over("unit"),
        band=np.searchsorted(edges, guess),
    )

    def limits_of(band: pl.DataFrame) -> ndarray:
        units = band["unit"].n_unique()
        rank = math.floor((units + 1) * (1 - level) / 2 + 1e-9) - 1e-6
        # With few units the rank falls to 0. For units of many steps, the extremes of them all would be far too wide.
        tail = max(rank / units, (1 - level) / 5)
        limits = np.quantile(band["error"], [tail, 1 - tail], weights=band["weight"], method="inverted_cdf")
        return np.append(limits, np.sqrt(np.average(band["error"] ** 2, weights=band["weight"])))

    limits = np.array([limits_of(band) for band in errors.sort("band").partition_by("band")])
    value = predictions["prediction"].to_numpy()
    sizes = predictions["size"].to_numpy() if "size" in predictions else 1
    below, above, expected = limits[np.searchsorted(edges, value)].T * sizes
    low, high = value + np.minimum(below, 0), value + np.maximum(above, 0)
    return predictions.with_columns(low=low.clip(floor, cap), high=high.clip(floor, cap), expected=expected)


def in_own_sizes(held_out: pl.DataFrame, lead: int) -> pl.DataFrame:
    """The errors of many series, each over the root mean square of its changes, as one band of single observations."""
    size = (pl.col("truth").diff(lead) ** 2).mean().sqrt().over("unit")
    errors = held_out.select(truth=(pl.col("truth") - pl.col("prediction")) / size).filter(pl.col("truth").is_finite())
    return errors.with_columns(unit=pl.row_index(), prediction=0.0)
