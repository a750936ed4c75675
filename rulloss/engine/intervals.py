"""The interval around a stored run's predictions."""

import warnings

import numpy as np
import polars as pl

from rulloss.data.sequences import CHANGES, KNOTS_COLUMN
from rulloss.scoring.calibration import Calibration, Forecasts, calibrate, fewest_observations


class Unsupported(RuntimeWarning):
    """The level of an interval is beyond what its held-out data can show."""


def from_errors(held_out: pl.DataFrame, cap: float | None, lead: int) -> Calibration:
    """For a run that stores none, from the unit, truth and prediction of its test steps."""
    unit, weight = held_out["unit"].rle_id().to_numpy(), held_out.select(1 / pl.len().over("unit"))[:, 0].to_numpy()
    return calibrate(
        Forecasts(held_out["prediction"].to_numpy()), held_out["truth"].to_numpy(), weight, unit, cap, lead
    )


def with_interval(
    steps: pl.DataFrame, calibration: Calibration, level: float, floor: float | None, cap: float | None
) -> pl.DataFrame:
    """It always holds the prediction. `expected` is the RMSE on like held-out steps."""
    point = steps["prediction"].to_numpy()
    knots = steps[KNOTS_COLUMN].to_numpy() if KNOTS_COLUMN in steps else None
    forecasts = Forecasts(point, knots, steps[CHANGES].to_numpy() if calibration.powers else None)
    low, high = calibration.quantiles(forecasts, np.array([1 - level, 1 + level]) / 2, floor, cap).T
    if calibration.observations < (needed := fewest_observations(level)):
        warnings.warn(
            f"A {100 * level:g}% interval needs {needed:,} held-out {'units' if cap else 'steps a lead apart'}, and "
            f"this model has {calibration.observations:,}. It is widened as if errors were normal, and may hold less.",
            Unsupported,
            stacklevel=4,
        )
    expected = calibration.expected(forecasts, many=cap is None and "unit" in steps)
    limits = {"low": np.minimum(low, point), "high": np.maximum(high, point), "expected": expected}
    return steps.drop(KNOTS_COLUMN, CHANGES, strict=False).with_columns(**limits).fill_nan(None)
