"""How the forecasts of the log have fared, beside what was expected of them."""

import math

import numpy as np
import polars as pl

from rulloss.records import LiveError

RECENT, FEWEST = 10, 3
SLOW_DRIFT, SUDDEN_DRIFT, CHANCE = 1.5, 2.5, 0.035
"""Errors over those expected: for most of the recent groups, beyond chance, or on average for the last few."""


def _drifts(ratios: np.ndarray) -> bool:
    count, over = len(ratios), int((ratios > 1).sum())
    by_chance = sum(math.comb(count, more) for more in range(over, count + 1)) / 2**count
    slowly = by_chance < CHANCE and np.median(ratios) > SLOW_DRIFT
    last = ratios[-FEWEST:]
    return bool(slowly or (count >= FEWEST and last.min() > SLOW_DRIFT and last.mean() > SUDDEN_DRIFT))


def live_error(log: pl.DataFrame, dataset: str, issued: int, by_unit: bool) -> LiveError:
    """The errors of one night, or of one unit that fails, go together. So each such group counts once."""
    checked, error = log.drop_nulls("truth"), pl.col("prediction") - pl.col("truth")
    ratio = ((error / pl.col("expected")) ** 2).filter(pl.col("expected") > 0).mean().sqrt()
    groups = checked.group_by("unit" if by_unit else "issued").agg(ratio=ratio, latest=pl.col("issued").max())
    recent = groups.drop_nulls("ratio").sort("latest", pl.first())["ratio"].tail(RECENT).to_numpy()
    figures = checked.select(
        rmse=(error**2).mean().sqrt(),
        expected=(pl.col("expected") ** 2).mean().sqrt(),
        coverage=pl.col("truth").is_between("low", "high").mean(),
    )
    return LiveError(
        dataset=dataset,
        issued=issued,
        checked=len(checked),
        recent_ratio=float(np.sqrt(np.mean(recent**2))) if len(recent) else math.nan,
        drift=bool(len(recent)) and _drifts(recent),
        **figures.fill_null(math.nan).row(0, named=True),
    )
