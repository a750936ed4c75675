"""Applying a stored model to new records, with intervals calibrated on its held-out errors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray
from torch import Tensor

from rulloss.data import fleet, fleet_folds, series_inputs
from rulloss.errors import UserError
from rulloss.models.model import Model
from rulloss.parameters import Settings
from rulloss.training.applying import outputs_of

STEPS_PER_BAND, MOST_BANDS = 45, 4


@dataclass(frozen=True)
class Trained:
    model: Model
    settings: Settings
    seed: int
    scale: float
    cap: float | None
    preparations: list[dict[str, Any]]
    weights: list[dict[str, Tensor]]
    """Both by fold."""

    def predict(self, fold: int, inputs: ndarray, lengths: ndarray) -> ndarray:
        weights = self.weights[fold]
        output = outputs_of(self.model, self.settings, self.seed, weights, inputs, lengths)
        prediction = (
            weights["target.centre"].addcmul(output, weights["target.spread"]).numpy().astype(np.float64) * self.scale
        )
        return prediction if self.cap is None else prediction.clip(0, self.cap)


def predict_fleet(trained: Trained, rows: pl.DataFrame) -> pl.DataFrame:
    """The mean of the folds' predictions, at every step."""
    units, steps = fleet.steps_of(rows, fleet.Layout(**trained.preparations[0]["layout"]))
    by_fold = [
        trained.predict(fold, fleet_folds.inputs_of(units, fleet_folds.Scaler(**preparation["scaler"])), units.lengths)
        for fold, preparation in enumerate(trained.preparations)
    ]
    return steps.with_columns(prediction=np.mean(by_fold, 0))


def predict_series(trained: Trained, rows: pl.DataFrame) -> pl.DataFrame:
    """A forecast from every step, stamped with the time that it is for."""
    [preparation] = trained.preparations
    layout = series_inputs.Layout(**preparation["layout"])
    grid = series_inputs.on_grid(rows, layout.step)
    if len(grid) < (needed := layout.lead + 2 * max(layout.seasons, default=0)):
        raise UserError(
            f"This model looks {needed:,} steps back, and the file spans {len(grid):,}. Give it a longer history."
        )
    inputs = series_inputs.standardised(series_inputs.raw_inputs(grid, layout), preparation["scaler"])
    prediction = trained.predict(0, inputs, np.array([len(inputs)]))
    return pl.DataFrame({"time": grid["time"] + layout.lead * layout.step, "prediction": prediction})


def with_interval(predictions: pl.DataFrame, held_out: pl.DataFrame, level: float, cap: float | None) -> pl.DataFrame:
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
    return predictions.with_columns(
        low=low if cap is None else low.clip(0, cap), high=high if cap is None else high.clip(0, cap)
    )
