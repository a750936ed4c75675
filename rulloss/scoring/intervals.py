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
        return np.quantile(band["error"], [tail, 1 - tail], weights=band["weight"], method="inverted_cdf")

    limits = np.array([limits_of(band) for band in errors.sort("band").partition_by("band")])
    value = predictions["prediction"].to_numpy()
    low, high = (value[:, None] + limits[np.searchsorted(edges, value)]).T
    low, high = np.minimum(low, value), np.maximum(high, value)
    return predictions.with_columns(low=low.clip(floor, cap), high=high.clip(floor, cap))
