"""The inputs of a forecast. Row t holds what is known at step t, for the target at step t + lead."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.columns import encoded
from rulloss.data.steps import Cadence

SPANS = (1, 6, 24, 96)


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
    every: str = ""
    """As in `Cadence`."""


def on_grid(rows: pl.DataFrame, step: Cadence) -> pl.DataFrame:
    """One row for every step from the first to the last. `even` is its time if all steps were of one length."""
    stamps = step.stamps(times := rows["time"].to_numpy())
    row_at = pl.repeat(None, len(stamps), dtype=pl.Int64, eager=True).scatter(step.places(times), np.arange(len(rows)))
    even = step.even_start(times) + np.arange(len(stamps)) * step.size
    return rows.select(pl.all().gather(row_at)).with_columns(time=stamps, even=even)


def split_steps(steps: int) -> tuple[int, int]:
    """Where a user's series starts its validation and its test period: 70, 10 and 20%."""
    return int(0.7 * steps), int(0.8 * steps)


def seasons_back(season: int, lead: int) -> int:
    """How far before the forecast's origin the target's phase was last seen."""
    return -lead % season


def _inputs(layout: SeriesLayout) -> dict[tuple[Any, ...], pl.Expr]:
    target = pl.col("target").forward_fill()
    columns: dict[tuple[Any, ...], pl.Expr] = {}
    for name, categories in layout.inputs.items():
        for category, column in zip(categories or [""], encoded(name, categories), strict=True):
            for span in SPANS[::2] if categories else SPANS:
                columns["input", name, category, span] = column.forward_fill().ewm_mean(alpha=1 / span)
    columns |= {("target", span): target.ewm_mean(alpha=1 / span) for span in SPANS}
    smooth = target.rolling_mean(layout.smoothing, min_samples=1)
    for place, season in enumerate(layout.seasons):
        for back in (seasons_back(season, layout.lead), seasons_back(season, layout.lead) + season):
            for offset in layout.around:
                shifted = smooth.shift(max(0, back - offset - layout.smoothing // 2))
                columns["season", place, back, offset] = shifted
    for period in layout.calendar:
        angle = (pl.col("even") + layout.lead * layout.step) % period * (2 * np.pi / period)
        for place, wave in enumerate([angle.sin(), angle.cos(), (2 * angle).sin(), (2 * angle).cos()]):
            columns["calendar", period, place] = wave
    return columns


def expressions(layout: SeriesLayout) -> dict[str, pl.Expr]:
    """Each input, under a name that says how it is made."""
    return {repr(key): column for key, column in _inputs(layout).items()}


def history_needed(layout: SeriesLayout, varied: ndarray) -> int:
    """In steps. `varied` says of each input whether it did in training, which one from further back can't have."""
    backs = (key[2] for key, used in zip(_inputs(layout), varied, strict=True) if used and key[0] == "season")
    return layout.lead + max(backs, default=0) + 1


def raw_inputs(grid: pl.DataFrame, layout: SeriesLayout) -> ndarray:
    """NaN where nothing is known yet."""
    return grid.select(**expressions(layout)).to_numpy()
