"""From new rows of one series or many to their forecasts."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT
from rulloss.data.sequences import Apply
from rulloss.data.series_folds import model_inputs, near_last
from rulloss.data.series_grid import lengths_of, on_grid, within
from rulloss.data.series_inputs import Forecasting, SeriesLayout, values_of
from rulloss.data.steps import Cadence
from rulloss.errors import UserError
from rulloss.wording import counted


def _whose(rows: pl.DataFrame) -> str:
    return f"the series '{rows['unit'][0]}'" if "unit" in rows else "the file"


def _with_coming_steps(rows: pl.DataFrame, layout: SeriesLayout) -> pl.DataFrame:
    """The grid up to a lead after each series' last value. `ahead` counts from that, and `asked` marks the rows due.

    Those are the file's last rows, if their target is blank, and else the steps after it.
    """
    grid = on_grid(rows.with_columns(given=True), Cadence(layout.step, layout.every), layout.lead)
    last = within(pl.col("place").filter(pl.col("target").is_not_null()).max(), layout.many)
    grid = grid.with_columns(pl.col("given").fill_null(False), ahead=pl.col("place") - last)
    if len(empty := grid.filter(pl.col("ahead").is_null())):
        raise UserError(f"There is no value of the target in {_whose(empty)}, so nothing can be forecast from it.")
    coming, blank = pl.col("ahead") > 0, pl.col("given") & (pl.col("ahead") > 0)
    if beyond := len(grid.filter(blank, pl.col("ahead") > layout.lead)):
        warnings.warn(
            f"This model forecasts {counted(layout.lead, 'step')} ahead, so {counted(beyond, 'blank row')} got no "
            "forecast. For those, train with a longer lead.",
            RuntimeWarning,
            stacklevel=4,
        )
    asked = blank | (coming & ~within(blank.any(), layout.many))
    return grid.with_columns(asked=asked).filter(pl.col("ahead") <= layout.lead)


def _refuse_unknown(grid: pl.DataFrame, layout: SeriesLayout) -> None:
    for name in layout.known:
        if len(lacking := grid.filter("asked", pl.col(INPUT + name).is_null())):
            raise UserError(
                f"This model reads '{name}' at the time that it forecasts, and {_whose(lacking)} lacks that. "
                f"Add up to {counted(layout.lead, 'row')} at its end, with a blank target and with "
                f"{', '.join(layout.known)}."
            )


def predict_series(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """By the latest fit. Each forecast has the time that it is for, and one of many series its unit and size."""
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
    _refuse_unknown(grid, layout)
    grid, relative = maker.prepared(grid), maker.relative()
    kept = grid["place"].to_numpy() >= layout.lead

    def values(expression: pl.Expr) -> np.ndarray:
        return values_of(grid, expression)[kept]

    steps, size = grid.filter(kept), values(maker.size())
    sizes, raw = size / preparation["size"], np.empty((len(steps), len(scaler["mean"])), order="F")
    for place, (key, column) in enumerate(maker.inputs().items()):
        raw[:, place] = values(column) / (np.where(sizes > 0, sizes, np.inf) if key in relative else 1)
    anchor = preparation["offset"]
    if layout.anchor != "none":
        anchor = near_last(values(maker.anchors()[layout.anchor]), values(maker.last), sizes * preparation["leash"])
    changes = apply(len(preparations) - 1, model_inputs(raw, preparation), lengths_of(steps), True)
    steps = steps.with_columns(prediction=(anchor + sizes * changes).clip(preparation["floor"]), size=size)
    steps = steps.filter(pl.col("prediction").is_not_nan(), every_step | pl.col("asked"))
    return steps.select("unit", "time", "prediction", "size") if layout.many else steps.select("time", "prediction")
