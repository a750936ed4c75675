"""Every view and column of the store, with its type and comment. The tables, catalog and docs are made from this."""

from dataclasses import dataclass
from typing import get_args, get_type_hints

from rulloss.records import (
    Analysis,
    Columns,
    DatasetFacts,
    OfDataset,
    Record,
    RunId,
    StudyId,
    StudyState,
    Trial,
    columns_of,
)


@dataclass(frozen=True)
class View:
    description: str
    files: str
    """A pattern, from the store's root."""
    columns: Columns
    where: str = ""


def _text(comment: str) -> tuple[str, str]:
    return "VARCHAR", comment


def _number(comment: str) -> tuple[str, str]:
    return "DOUBLE", comment


def _count(comment: str) -> tuple[str, str]:
    return "BIGINT", comment


_STUDY = {"study_id": _text(get_args(StudyId)[1])}
_DATASET = columns_of(OfDataset)
_RUN = {"run_id": _text(get_args(RunId)[1])}
_FOLD = {"fold": _count("The run's fit, from 0.")}
_STEPS: Columns = _RUN | {
    "unit": _text("The id of the unit, or of one of many series. For a single series, the number of its block."),
    "step": _count(
        "The row's number in its unit, over all its lives (the cycle), or the target's place on the series' grid."
    ),
    "timestamp": ("TIMESTAMP", "The target's time, for a dated series."),
    "truth": _number("The true value; RUL is capped."),
    "prediction": _number("The prediction; RUL is held between 0 and the cap."),
}
QUANTILES = {f"q{percent:02}": percent / 100 for percent in (5, 10, 25, 50, 75, 90, 95)}
_IN_A_STUDY = "run_id IN (SELECT run_id FROM results)"


def _of_study(record: type[Record], files: str) -> View:
    return View(record.__doc__ or "", f"studies/*/{files}.parquet", _STUDY | columns_of(record))


ANALYSIS: dict[str, type[Record]] = {name: get_args(rows)[0] for name, rows in get_type_hints(Analysis).items()}
VIEWS: dict[str, View] = {
    "datasets": View(
        "One row per stored dataset.",
        "data/*/*.parquet",
        columns_of(DatasetFacts) | {
            "units": _count("Units of a fleet, over all splits, or the number of series."),
            "rows": _count("Stored rows."),
            "checksum": _text("SHA-256 of the file read last, or of several files' checksums."),
            "ingested_at": ("TIMESTAMP", "When it was stored (UTC)."),
        },
    ),
    "cmapss": View(
        "One row per cycle of a C-MAPSS engine.",
        "data/cmapss/*.parquet",
        {
            "subset": _text("FD001 to FD004, or the name given to a part or an altered copy."),
            "split": _text("train or test."),
            "unit": _count("The engine's number within its subset and split."),
            "cycle": _count("The cycle, from 1."),
            **{f"setting_{n}": _number(f"Operating setting {n}.") for n in (1, 2, 3)},
            **{f"sensor_{n}": _number(f"Sensor {n}, as NASA numbers them.") for n in range(1, 22)},
            "rul": _count("Cycles left, uncapped. NULL for a test split without its RUL file."),
        },
    ),
    "omni": View(
        "One row per hour of OMNI solar-wind data. Fills are NULL.",
        "data/omni/*.parquet",
        {
            "time": ("TIMESTAMP", "Start of the hour (UTC)."),
            "speed": _number("Flow speed, km/s."),
            "density": _number("Proton density, per cubic cm."),
            "temperature": _number("Proton temperature, K."),
            "field": _number("Mean magnetic field strength, nT."),
            "by": _number("The field's y component (GSM), nT."),
            "bz": _number("The field's z component (GSM), nT."),
            "pressure": _number("Flow pressure, nPa."),
            "electric_field": _number("The electric field, mV/m."),
            "kp": _number("The Kp index times ten."),
            "dst": _number("The Dst index, nT."),
            "ae": _number("The AE index, nT."),
        },
    ),
    "records": View(
        "One row per row of a user's or a simulated dataset, without its inputs.",
        "data/records/*.parquet",
        _DATASET | {
            "split": _text("train, validation or test."),
            "unit": _text("The id of the unit, or of one of many series; NULL for a single series."),
            "time": _number("The time column's value; for dates, seconds since 1970."),
            "timestamp": ("TIMESTAMP", "The time, if it is a date."),
            "target": _number("The series' value, or the uncapped RUL. NULL if missing or censored."),
            "life": _count("For a fleet with a log of failures, 1 more than the unit's failures before this row."),
            "age": _number("With a log or --age, the time since the life began, in the unit of RUL."),
        },
    ),
    "studies": _of_study(StudyState, "study"),
    "results": _of_study(Trial, "results-*"),
    "epochs": View(
        "One row per run, fold and epoch.",
        "runs/*/epochs.parquet",
        _RUN | _FOLD | {
            "epoch": _count("From 1."),
            "loss": _number("Mean training loss. Losses differ in scale, so compare only ratios."),
            "rmse": _number("Training RMSE over the epoch's steps."),
            "bias": _number("Training bias over the epoch's steps."),
            "validation_loss": _number("The loss on validation data, if there is any."),
            "validation_rmse": _number("RMSE on validation data."),
            "validation_bias": _number("Bias on validation data."),
            "gradient_median": _number("Median gradient norm, before clipping."),
            "gradient_peak": _number("Largest gradient norm, before clipping."),
            "clipped_share": _number("Share of steps that were clipped."),
            "zero_gradient_share": _number("Share of samples with an error but no gradient."),
            "worst_gradient_share": _number("Share of the loss's gradient that comes from the worst 1% of samples."),
        },
        _IN_A_STUDY,
    ),
    "predictions": View(
        "One row per scored step of a run: for C-MAPSS, each test engine's last cycle. With a test set and "
        "several folds, a fleet's prediction is the mean of the fits, and a series' is its last origin's.",
        "runs/*/predictions.parquet",
        _STEPS,
        f"scored AND {_IN_A_STUDY}",
    ),
    "trajectories": View(
        "One row per test step of a run, scored or not.", "runs/*/predictions.parquet", _STEPS, _IN_A_STUDY
    ),
    "cv_predictions": View(
        "One row per fit and step that the cv_ metrics count, for runs of several fits.",
        "runs/*/cv_predictions.parquet",
        _RUN | _FOLD | {"split": _text("Where the dataset has the unit: train, validation or test.")} | _STEPS,
        _IN_A_STUDY,
    ),
    "quantiles": View(
        "The rows of predictions with their calibrated quantiles. Of over 20,000 steps of a fleet or 100,000 of a "
        "series, it has every so many, and with one fit it lacks the first tenth of a series' test period.",
        "runs/*/quantiles.parquet",
        _STEPS | {name: _number(f"The {level:.0%} quantile.") for name, level in QUANTILES.items()},
        _IN_A_STUDY,
    ),
    "tuning": View(
        "One row per learning rate that a tuned run tried.",
        "runs/*/tuning.parquet",
        _RUN | _FOLD | {
            "learning_rate": _number("The rate tried."),
            "validation_loss": _number("The run's own loss on validation data."),
            "chosen": ("BOOLEAN", "True for the fit that was kept."),
        },
        _IN_A_STUDY,
    ),
    "forecasts": View(
        "The nightly log: one row per forecast of a series' step, or of the RUL of a unit in service.",
        "forecasts/*.parquet",
        _DATASET | {
            "target": _text("What is forecast. Rows of an earlier target under this name stay as they were."),
            "unit": _text("The id of the unit, or of one of many series."),
            "issued": ("TIMESTAMP", "When it was made (UTC). Only its truth changes afterwards."),
            "valid": ("TIMESTAMP", "The step that it is for, or the unit's last row then; NULL if times are no dates."),
            "time": _number("The same as a number; for dates, seconds since 1970."),
            "prediction": _number("The forecast; RUL is held between 0 and the cap."),
            "low": _number("Lower end of its 90% interval."),
            "high": _number("Upper end of its 90% interval."),
            "truth": _number("NULL until the value has come, or the unit has failed or outlived the cap."),
            "expected": _number("The model's RMSE on held-out steps like this one."),
            "cap": _number("The cap on its RUL and its truth."),
        } | _RUN,
    ),
    **{name: _of_study(record, f"analysis/{name}") for name, record in ANALYSIS.items()},
}  # fmt: skip
