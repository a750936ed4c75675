"""Verdicts on predictions that were made elsewhere."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from rulloss.evaluation import external
from rulloss.parameters import split_labels


def compare(
    table: Any,
    *,
    baseline: str = "",
    metrics: Sequence[str] = ("rmse", "mae"),
    margin: float = 0.02,
    series: bool = False,
    scale: float = 1.0,
    time: Any = (),
    truth: str = "",
    forecasts: Any = (),
    **reading: Any,
) -> pl.DataFrame:
    """One row for each loss or forecast and metric, with its difference from the baseline and a verdict.

    `table` is anything that Polars takes, with the columns loss, seed, unit, truth and prediction. The baseline is mse
    by default, and each unit weighs the same. With `series`, the units are consecutive blocks of one series and each
    row weighs the same. `scale` is the size of one C-MAPSS cycle in your unit, for the NASA score. A run with a
    missing prediction counts as diverged.

    Or `time`, `truth` and `forecasts` name the columns of a table or file with forecasts side by side, of which the
    first is the baseline. Then `lead` adds persistence, and the other options of a series' ingest apply.
    """
    metrics = split_labels(metrics) if isinstance(metrics, str) else metrics
    if time or truth or forecasts or reading:
        from rulloss.storage.external import Judging, of_forecasts

        how = Judging(baseline, metrics, margin, series, scale)
        analysis = of_forecasts(table, how, time, truth, forecasts, **reading).analysis
    else:
        analysis = external.analyse(table, baseline, metrics, margin, series, scale)
    return (
        pl.DataFrame([each.row() for each in analysis.comparisons], infer_schema_length=None)
        .drop("dataset", "variant", "factor")
        .with_columns(pl.col("verdict").cast(pl.String))
        .select("loss", "baseline", pl.exclude("loss", "baseline"))
        .fill_nan(None)
    )
