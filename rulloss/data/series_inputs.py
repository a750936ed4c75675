"""The inputs of a forecast. Row t holds what is known at step t, for the target at step t + lead."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.columns import encoded

SPANS = (1, 6, 24, 96)
DAY, WEEK, YEAR = 86_400, 7 * 86_400, 365.2425 * 86_400


@dataclass(frozen=True)
class SeriesLayout:
    inputs: dict[str, list[str]]
    """Each input column, with its categories if it is text."""
    step: float
    lead: int
    seasons: list[int]
    around: list[int]
    """Where to look about the target's phase in earlier seasons, in steps."""
    smoothing: int
    """The steps averaged at each of those places."""
    calendar: list[float]
    """The periods, in seconds, that get two harmonics."""
    block: int


def on_grid(rows: pl.DataFrame, step: float) -> pl.DataFrame:
    """One row for every step from the first to the last."""
    start = rows["time"][0]
    placed = rows.with_columns(((pl.col("time") - start) / step).round().cast(pl.Int64).alias("place")).drop("time")
    grid = pl.DataFrame({"place": np.arange(placed["place"][-1] + 1)})
    return grid.join(placed, on="place", how="left", maintain_order="left").with_columns(
        time=start + pl.col("place") * step
    )


def split_steps(steps: int) -> tuple[int, int]:
    """Where a user's series starts its validation and its test period: 70, 10 and 20%."""
    return int(0.7 * steps), int(0.8 * steps)


def seasons_back(season: int, lead: int) -> int:
    """How far before the forecast's origin the target's phase was last seen."""
    return -lead % season


def raw_inputs(grid: pl.DataFrame, layout: SeriesLayout) -> ndarray:
    """NaN where nothing is known yet."""
    target = pl.col("target").forward_fill()
    columns = []
    for name, categories in layout.inputs.items():
        for column in encoded(name, categories):
            columns += [
                column.forward_fill().ewm_mean(alpha=1 / span) for span in (SPANS[::2] if categories else SPANS)
            ]
    columns += [target.ewm_mean(alpha=1 / span) for span in SPANS]
    smooth = target.rolling_mean(layout.smoothing, min_samples=1)
    for season in layout.seasons:
        for back in (seasons_back(season, layout.lead), seasons_back(season, layout.lead) + season):
            columns += [smooth.shift(max(0, back - offset - layout.smoothing // 2)) for offset in layout.around]
    for period in layout.calendar:
        angle = (pl.col("time") + layout.lead * layout.step) % period * (2 * np.pi / period)
        columns += [angle.sin(), angle.cos(), (2 * angle).sin(), (2 * angle).cos()]
    return grid.select(column.alias(str(index)) for index, column in enumerate(columns)).to_numpy()


def fit_scaler(raw: ndarray) -> dict[str, list[float]]:
    known = np.ma.masked_invalid(raw)
    parts = {"mean": known.mean(0), "sd": known.std(0), "low": known.min(0), "high": known.max(0)}
    return {name: part.filled(0).tolist() for name, part in parts.items()}


def standardised(raw: ndarray, scaler: dict[str, list[float]]) -> ndarray:
    """Held to the training range, so that a value never seen can't throw a forecast far off."""
    sd = np.where(np.array(scaler["high"]) > scaler["low"], scaler["sd"], np.inf)
    return np.nan_to_num((raw.clip(scaler["low"], scaler["high"]) - scaler["mean"]) / sd).astype(np.float32, order="C")


def blocks(steps: int, block: int) -> ndarray:
    """The lengths of blocks that cover `steps`. A short remainder joins the last one."""
    lengths = np.full(max(1, round(steps / block)), block)
    lengths[-1] += steps - lengths.sum()
    return lengths
