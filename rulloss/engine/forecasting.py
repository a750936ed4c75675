"""A night's forecasts: each dataset's recommended model predicts what is to come, and earlier ones get their truth."""

import warnings
from functools import partial

import polars as pl

from rulloss.data.dataset import SECONDS_IN, Dataset
from rulloss.data.fleet import life_columns
from rulloss.data.kinds import kind_of
from rulloss.data.series_forecasts import Unforecast
from rulloss.data.steps import as_stamps
from rulloss.engine.predictor import from_run
from rulloss.errors import UserError
from rulloss.evaluation.live import live_error
from rulloss.records import LiveError
from rulloss.storage import datasets, forecasts, parquet, studies
from rulloss.storage.sources.source import SOURCES
from rulloss.storage.store import Store
from rulloss.study.plan import Plan

ENDED_STEPS = 10


def _one_unit_each(rows: pl.DataFrame) -> pl.DataFrame:
    """A test file may number its units as the training file does."""
    return rows.filter(pl.col("split") == pl.col("split").first().over("unit"))


def _going_on(dataset: Dataset) -> pl.DataFrame:
    """The rows of the units in service, or of the series that have not ended."""
    rows, latest = dataset.rows, pl.col("time").filter(pl.col("target").is_not_null()).max()
    if kind_of(dataset).has_rul:
        return _one_unit_each(rows).filter(pl.col("target").count().over(life_columns(rows)) == 0)
    recent = latest - (dataset.shape.lead + ENDED_STEPS) * dataset.shape.step
    return rows.filter(pl.col("time").max().over("unit") >= recent) if "unit" in rows else rows


def _target(dataset: Dataset) -> str:
    request = dataset.request
    named = "RUL" if kind_of(dataset).has_rul else request.target.casefold() or dataset.target_unit
    return f"{named} by {request.id.casefold()}" if request.id else named


def _issued(store: Store, dataset: Dataset, name: str, run_id: str) -> pl.DataFrame:
    if (rows := _going_on(dataset)).is_empty():
        return parquet.frame("forecasts")
    model = from_run(store, run_id, [])
    steps = model.for_rows(rows.drop("split", strict=False), name).drop("step", "life", strict=False)
    valid = as_stamps(pl.col("time")) if dataset.shape.dated else None
    return steps.with_columns(
        dataset=pl.lit(name), issued=studies.now(), valid=valid, cap=model.cap, run_id=pl.lit(run_id)
    )


def _with_truth(dataset: Dataset, log: pl.DataFrame) -> pl.DataFrame:
    """A revised value replaces the truth, and one that has left the file stays."""
    rows, time = dataset.rows, pl.col("time")
    if kind_of(dataset).has_rul:
        survived = (time.max().over(life_columns(rows)) - time) / SECONDS_IN[dataset.shape.time_unit]
        known = _one_unit_each(rows).select("unit", "time", value="target", survived=survived)
        both = log.join(known, ["unit", "time"], "left", maintain_order="left")
        truth = pl.col("value").clip(0, "cap").fill_null(pl.when(pl.col("survived") >= pl.col("cap")).then("cap"))
    else:
        # A logger's stamp may be a little off the step that was forecast.
        known, by = (
            rows.drop_nulls("target").select("^unit$", "time", value="target").sort("time"),
            "unit" if "unit" in rows else None,
        )
        nearest = (
            log.with_row_index()
            .sort("time")
            .join_asof(
                known, on="time", by=by, strategy="nearest", tolerance=0.49 * dataset.shape.step, check_sortedness=False
            )
        )
        both, truth = nearest.sort("index"), pl.col("value")
    return both.with_columns(truth=pl.coalesce(truth, "truth")).select(log.columns)


def log_forecasts(store: Store, plan: Plan, models: dict[str, str]) -> tuple[list[LiveError], list[str]]:
    """`models` has the run for each dataset that has one. Returns how each log has fared, and warnings."""
    fared, warned = [], []
    for name, used in plan.datasets.items():
        if not used.dataset.conventions.live or used.dataset.simulated:
            continue
        source = SOURCES[used.dataset.request.kind]
        if (stored := datasets.load_if_whole(store, source.stored_name(name))) is None:
            continue
        dataset, new = source.for_study(stored, name), parquet.frame("forecasts")
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                new = _issued(store, dataset, name, models[name]) if name in models else new
            warned += [f"{name}: {each.message}" for each in caught if isinstance(each.message, Unforecast)]
        except UserError as error:
            warned.append(f"Nothing was forecast for {name}. {error}")
        log, count, damage = forecasts.extend(store, name, _target(dataset), new, partial(_with_truth, dataset))
        warned += damage
        if len(log):
            fared.append(own := live_error(log, name, count, by_unit=kind_of(dataset).has_rul))
            if own.drift:
                warned.append(
                    f"DRIFT: the recent errors of the forecasts of {name} are {own.recent_ratio:.1f} times those "
                    "expected, so its intervals are too narrow. Check what has changed in its data."
                )
    return fared, warned
