"""From new rows of one series or many to their forecasts."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.columns import with_predictions
from rulloss.data.dataset import INPUT
from rulloss.data.sequences import CHANGES, KNOTS_COLUMN, Apply
from rulloss.data.series_folds import floored, model_inputs, near_last
from rulloss.data.series_grid import lengths_of, on_grid, recent_changes, within
from rulloss.data.series_inputs import Forecasting, SeriesLayout, values_of
from rulloss.data.steps import Cadence
from rulloss.errors import UserError
from rulloss.wording import counted

FEWEST_STEPS = 8
"""From fewer, the size of one of many series is too unsure for an interval."""


class Unforecast(RuntimeWarning):
    """Some rows or series got no forecast."""


def _warn(message: str) -> None:
    warnings.warn(message, Unforecast, stacklevel=6)


def _without(grid: pl.DataFrame, faulty: pl.Expr, why: str) -> pl.DataFrame:
    """One of many series that can't be forecast does not stop the others."""
    if not len(found := grid.filter(faulty)):
        return grid
    if "unit" not in grid or found["unit"].n_unique() == grid["unit"].n_unique():
        raise UserError(why)
    names = found["unit"].unique(maintain_order=True)
    _warn(f"{len(names):,} of the series, such as '{names[0]}', got no forecast. {why}")
    return grid.filter(~pl.col("unit").is_in(names.implode()))


def _with_coming_steps(rows: pl.DataFrame, layout: SeriesLayout) -> pl.DataFrame:
    """The grid up to a lead after each series' last value. `ahead` counts from that, and `asked` marks the rows due.

    Those are the file's last rows, if their target is blank, and else the steps after it.
    """
    step = Cadence(layout.step, layout.every)
    grid = on_grid(rows.with_columns(given=True), step, layout.lead)
    last = within(pl.col("place").filter(pl.col("target").is_not_null()).max(), layout.many)
    grid = grid.with_columns(pl.col("given").fill_null(False), ahead=pl.col("place") - last)
    if len(rows) > 10 * len(lengths_of(rows)) and not (grid["given"] & grid["given"].shift()).any():
        raise UserError("No two rows of the file are one step apart, so it has a longer step than this model.")
    grid = _without(grid, pl.col("ahead").is_null(), "A forecast needs at least one value of the target.")
    blank = pl.col("given") & pl.col("ahead").is_between(1, layout.lead)
    if beyond := len(grid.filter("given", pl.col("ahead") > layout.lead)):
        _warn(
            f"This model forecasts {counted(layout.lead, 'step')} ahead, so {counted(beyond, 'blank row')} got no "
            "forecast. For those, train with a longer lead."
        )
    asked = blank | ((pl.col("ahead") > 0) & ~within(blank.any(), layout.many))
    return grid.with_columns(asked=asked).filter(pl.col("ahead") <= layout.lead)


def _with_known(grid: pl.DataFrame, layout: SeriesLayout) -> pl.DataFrame:
    for name in layout.known:
        why = (
            f"This model reads '{name}' at the time that it forecasts. Add up to {counted(layout.lead, 'row')} at the "
            f"end, with a blank target and with {', '.join(layout.known)}."
        )
        grid = _without(grid, pl.col("asked") & pl.col(INPUT + name).is_null(), why)
    return grid


def predict_series(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """By the latest fit. Each forecast has the time that it is for, and one of many series its unit."""
    preparation = preparations[-1]
    layout, scaler = SeriesLayout(**preparation["layout"]), preparation["scaler"]
    maker, grid = Forecasting(layout), _with_coming_steps(rows, layout)
    needed = maker.history_needed(np.greater(scaler["high"], scaler["low"]))
    # Among many, a new series may be short. It is forecast from what it has, as such series were in training.
    if not layout.many and (span := len(grid) - layout.lead) < needed:
        raise UserError(
            f"This model looks {needed:,} steps back, and the file spans {span:,}. Give it a longer history."
        )
    if every_step and layout.known:
        grid = grid.filter(pl.col("given") | (pl.col("ahead") <= 0))
    grid, relative = maker.prepared(_with_known(grid, layout)), maker.relative()
    kept = grid["place"].to_numpy() >= layout.lead

    def values(expression: pl.Expr) -> np.ndarray:
        return values_of(grid, expression)[kept]

    steps = grid.filter(kept)
    sizes, raw = values(maker.size()) / preparation["size"], np.empty((len(steps), len(scaler["mean"])), order="F")
    for place, (key, column) in enumerate(maker.inputs().items()):
        raw[:, place] = values(column) / (np.where(sizes > 0, sizes, np.inf) if key in relative else 1)
    anchor = preparation["offset"]
    if layout.anchor != "none":
        anchor = near_last(values(maker.anchors()[layout.anchor]), values(maker.last), sizes * preparation["leash"])
    changes = apply(len(preparations) - 1, model_inputs(raw, preparation), lengths_of(steps), True)
    signed = values(maker.signed()) > 0
    columns = np.column_stack([floored(anchor + sizes * each, preparation["floor"], signed) for each in changes.T])
    recent = recent_changes(grid, layout.lead)[kept]
    recent[steps["place"].to_numpy() < 2 * layout.lead + FEWEST_STEPS * layout.many] = np.nan
    steps = with_predictions(steps, columns).with_columns(pl.Series(CHANGES, recent))
    steps = steps.filter(pl.col("prediction").is_not_nan(), every_step | pl.col("asked"))
    return steps.select(*["unit"] * layout.many, "time", "prediction", f"^{KNOTS_COLUMN}$", CHANGES)
