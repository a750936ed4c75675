"""Every view and column of the store, with its type and comment. The tables, catalog and docs are made from this."""

from dataclasses import dataclass
from typing import Literal

from rulloss.scoring.metrics import METRICS

Type = Literal["VARCHAR", "DOUBLE", "BIGINT", "BOOLEAN", "TIMESTAMP", "DOUBLE[]", "VARCHAR[]"]
Columns = dict[str, tuple[Type, str]]


@dataclass(frozen=True)
class View:
    description: str
    files: str
    """A pattern, from the store's root."""
    columns: Columns
    where: str = ""


def _text(comment: str) -> tuple[Type, str]:
    return "VARCHAR", comment


def _number(comment: str) -> tuple[Type, str]:
    return "DOUBLE", comment


def _count(comment: str) -> tuple[Type, str]:
    return "BIGINT", comment


_STUDY = {"study_id": _text("One execution of a study. Ids sort by starting time.")}
_DATASET = {"dataset": _text("The dataset's name.")}
_GROUP = _STUDY | _DATASET | {"variant": _text("The swept settings, or 'default'.")}
_LOSS = {"loss": _text("The loss, with any parameters that were given.")}
_RUN = {"run_id": _text("A hash of all that decides the run's result.")}
_FOLD = {"fold": _count("0, or 0 to 4 for a fleet without a test file.")}
_INTERVAL = {"low": _number("Lower end of its 95% interval."), "high": _number("Upper end of its 95% interval.")}
_KIND = {"kind": _text("fleet or series.")}
_SOURCE = {
    "source": _text("Where the rows were last read from."),
    "simulated": ("BOOLEAN", "True if it is not real data."),
}
_METRICS = {name: _number(metric.description) for name, metric in METRICS.items()}
_COURSE = {
    "spikes": _number("Epochs whose loss was over 1.5 times the one before."),
    "epochs_to_converge": _number("The first epoch within 5% of the final RMSE."),
    "bias_swing": _number("SD of the bias over the last half of the epochs."),
    "train_seconds": _number("Time spent on the run when it was trained; an equal share of its pack's."),
}
SETTINGS: Columns = {
    "model": _text("The model's name."),
    "recipe": _text("The model's named recipe, on which the other settings are based."),
    "epochs": _count("Passes over the training data."),
    "batch_size": _count("Units in a batch, or windows for a model that has one (then 256 by default)."),
    "learning_rate": _number("Peak rate of AdamW; in results, the one chosen if it was tuned."),
    "weight_decay": _number("AdamW's weight decay."),
    "beta2": _number("AdamW's second beta. The first is 0.9."),
    "clip": _number("Largest gradient norm; inf for no clipping."),
    "schedule": _text("one_cycle, plateau (halved when validation stalls) or constant."),
    "warmup": _number("Share of the steps over which the rate rises to its peak."),
    "ema": _number("Decay of a running average of the weights, which is what is kept; 0 for none."),
    "keep": _text("last, or the epoch that is best on validation in the run's own loss."),
    "windows_per_epoch": _count("Windows drawn for each epoch; 0 for all."),
    "outliers": _number("Share of training targets moved by 6 SD."),
    "outlier_sides": _count("1 moves them up, 2 either way."),
    "tune": _count("Learning rates tried, half a decade apart; the best on validation is kept."),
    "aids": ("BOOLEAN", "False turns off EMA, warm-up, the schedule, clipping and weight decay."),
    "holdout": _number("Share of a fleet's training units held out; 0.2 when another setting needs validation."),
    "lead": _count("Steps ahead that a series is forecast."),
}
_STEPS: Columns = _RUN | {
    "unit": _text("The unit's id, or the number of a series' block."),
    "step": _count("The row's number in its unit (the cycle), or the target's place on the series' grid."),
    "timestamp": ("TIMESTAMP", "The target's time, for a dated series."),
    "truth": _number("The true value; RUL is capped."),
    "prediction": _number("The prediction; RUL is held between 0 and the cap."),
}
_IN_A_STUDY = "run_id IN (SELECT run_id FROM results)"


def _analysis(name: str, description: str, columns: Columns) -> dict[str, View]:
    return {name: View(description, f"studies/*/analysis/{name}.parquet", columns)}


VIEWS: dict[str, View] = {
    "datasets": View(
        "One row per stored dataset.",
        "data/*/*.parquet",
        _DATASET | _KIND | _SOURCE | {
            "units": _count("Units of a fleet, over all splits; 1 for a series."),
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
        },
    ),
    "records": View(
        "One row per row of a user's or a simulated dataset, without its inputs.",
        "data/records/*.parquet",
        _DATASET | {
            "split": _text("train, validation or test."),
            "unit": _text("The unit's id; NULL for a series."),
            "time": _number("The time column's value; for dates, seconds since 1970."),
            "timestamp": ("TIMESTAMP", "The time, if it is a date."),
            "target": _number("The series' value, or the uncapped RUL. NULL if missing or censored."),
        },
    ),
    "studies": View(
        "One row per execution of a study.",
        "studies/*/study.parquet",
        _STUDY | {
            "name": _text("The study's name."),
            "started_at": ("TIMESTAMP", "When it started (UTC)."),
            "finished_at": ("TIMESTAMP", "When it ended (UTC)."),
            "status": _text("running, completed, failed, cancelled or crashed."),
            "trained": _count("Runs trained in this execution."),
            "reused": _count("Runs taken from the store."),
            "failed": _count("Runs that crashed on every try."),
            "device": _text("cpu or cuda."),
            "simulated": ("BOOLEAN", "True if any of its data is simulated."),
            "settings": _text("The study, with the options applied and listed under options, as JSON."),
            "warnings": ("VARCHAR[]", "What a reader must know first, such as a source that was down."),
            "notes": ("VARCHAR[]", "Lesser remarks, such as losses left out."),
            "flow_run_id": _text("Its flow run in Prefect."),
        },
    ),
    "results": View(
        "One row per run in a study.",
        "studies/*/results-*.parquet",
        _GROUP | _RUN | _LOSS | {
            "seed": _count("It sets the initial weights, the batches and any outliers."),
            "status": _text("ok, diverged, collapsed or failed."),
            "reused": ("BOOLEAN", "True if an earlier execution trained it."),
        } | _METRICS | _COURSE | {
            "validation_rmse": _number("RMSE on validation data at the epoch kept."),
            "broke_at_epoch": _count("When a diverged or collapsed run broke."),
            "cause": _text("What led up to that."),
            "error": _text("The last error of a failed run."),
        } | SETTINGS | {
            "loss_parameters": _text("The values used, in the target's unit, as JSON."),
            "model_settings": _text("The model's settings, as JSON."),
        },
    ),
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
        "One row per scored step of a run: for C-MAPSS, each test engine's last cycle.",
        "runs/*/predictions.parquet",
        _STEPS,
        f"scored AND {_IN_A_STUDY}",
    ),
    "trajectories": View(
        "One row per test step of a run, scored or not.", "runs/*/predictions.parquet", _STEPS, _IN_A_STUDY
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
    **_analysis(
        "summary",
        "One row per study, dataset, variant and loss. A mean is NULL if a run diverged.",
        _GROUP | _LOSS | {"runs": _count("Its runs, one per seed.")}
        | {status: _count(f"Runs that ended {status}.") for status in ("ok", "diverged", "collapsed", "failed")}
        | {
            f"{name}_{suffix}": _number(f"{word} over seeds of {name}.")
            for name in _METRICS | _COURSE
            for suffix, word in (("mean", "Mean"), ("sd", "SD"))
        },
    ),
    **_analysis(
        "comparisons",
        "One row per contrast and metric.",
        _GROUP | _LOSS | {
            "factor": _text("What differs from the baseline: loss, or a setting."),
            "baseline": _text("The baseline loss or, for a setting, the baseline variant."),
            "metric": _text("A metric, or a loss used as one."),
            "value": _number("Its mean over the paired seeds."),
            "baseline_value": _number("The baseline's mean."),
            "difference": _number("Value minus baseline value, in the metric's unit."),
        } | _INTERVAL | {
            "p_adjusted": _number("The p-value after Holm's correction."),
            "verdict": _text("better, worse, same, undecided or unstable; NULL for bias."),
            "seeds": _count("Seeds that both sides finished."),
            "note": _text("What would decide it, how many runs broke, or that few units carry it."),
        },
    ),
    **_analysis(
        "recommendations",
        "One row per study, dataset, variant and metric.",
        _GROUP | {
            "metric": _text("The metric."),
            "title": _text("The metric's name in print."),
            "loss": _text("The loss to train with; NULL if there is no skill to compare."),
            "winning_baseline": _text("A simple baseline that beats every loss, if one does."),
            "advice": _text("The recommendation in words."),
        },
    ),
    **_analysis(
        "baselines",
        "One row per study, dataset, variant and simple baseline.",
        _GROUP | {"baseline": _text("constant, age, persistence, recurrence or ridge.")} | _METRICS,
    ),
    **_analysis(
        "stability",
        "One row per study, dataset, variant and loss, in a study with a stress map.",
        _GROUP | _LOSS | {
            "grade": _text("excellent (at most 10% of cells break), good (30%) or poor."),
            "cells": _count("Cells of the map."),
            "broken_share": _number("Share of all cells that broke."),
            "rate_broken_share": _number("Share of the learning-rate cells that broke."),
            "outlier_broken_share": _number("Share of the outlier cells that broke."),
            "diverged": _count("Runs that diverged."),
            "collapsed": _count("Runs that collapsed."),
            "unstressed_rmse": _number("Mean RMSE without stress."),
        },
    ),
    **_analysis(
        "stress_cells",
        "One row per loss and cell of a stress map.",
        _GROUP | _LOSS | {
            "base_variant": _text("The variant that is stressed."),
            "stress": _text("none, rate or outliers."),
            "rate_factor": _number("The multiple of the recipe's learning rate."),
            "clipped": ("BOOLEAN", "False if clipping was turned off."),
            "outliers": SETTINGS["outliers"],
            "outlier_sides": SETTINGS["outlier_sides"],
            "rmse": _number("Mean RMSE on clean test data."),
            "rmse_ratio": _number("That over the loss's unstressed RMSE."),
            "bias": _number("Mean bias on clean test data."),
            "broken": ("BOOLEAN", "True if a seed diverged, collapsed or exceeded 1.5 times the unstressed RMSE."),
            "outcome": _text("The worst of its seeds: diverged, collapsed, degraded or ok."),
        },
    ),
    **_analysis(
        "loss_shapes",
        "Points on each loss's curves, for the target's range scaled to [-1, 1] and a mean over 300 samples.",
        _STUDY | _DATASET | _LOSS | {
            "error": _number("Prediction minus truth, with the truth in the middle of the range."),
            "contribution": _number("One sample's part in the mean loss."),
            "slope": _number("Its first derivative."),
            "curvature": _number("Its second derivative."),
            "rul": _number("For a fleet, a true RUL between 0 and the cap."),
            "weight": _number("The cost of one late error at that RUL, over its cost at the cap."),
        },
    ),
    **_analysis(
        "distributions",
        "One row per study and dataset: the distribution of the training targets.",
        _STUDY | _DATASET
        | {name: _number(f"Their {name}.") for name in ("mean", "median", "skewness")}
        | {"excess_kurtosis": _number("Their excess kurtosis."), "sd": _number("Their standard deviation.")}
        | {name: _number(f"Share {name} mean ± SD.") for name in ("below", "within", "above")}
        | {
            "bin_centres": ("DOUBLE[]", "The histogram's bins."),
            "density": ("DOUBLE[]", "The density in each bin."),
            "gaussian": ("DOUBLE[]", "The Gaussian of the same mean and SD."),
            "two_gaussians": ("DOUBLE[]", "A fitted mixture of two Gaussians."),
        },
    ),
    **_analysis(
        "leans",
        "One row per study, dataset, variant and loss: the lean that the target predicts, and the bias measured.",
        _GROUP | _LOSS | {
            "best_constant": _number("The constant that minimises the loss on the training targets."),
            "lean": _number("That constant minus their mean."),
            "expected": _text("high, low, or none if within 2% of an SD."),
            "bias": _number("Mean bias on test data."),
            "bias_low": _INTERVAL["low"],
            "bias_high": _INTERVAL["high"],
        },
    ),
    **_analysis(
        "claims",
        "One row per study, claim, dataset and variant.",
        _GROUP | {
            "claim": _text("The claim's id."),
            "statement": _text("The claim in words."),
            "stated": _text("The effect that it states."),
            "measured": _number("The effect measured."),
        } | _INTERVAL | {
            "unit": _text("The unit of the measurement, if not the metric's own."),
            "setting": _text("The model, size, epochs and seeds behind the verdict."),
            "verdict": _text("holds, weaker, fails or undecided."),
            "note": _text("Further figures."),
        },
    ),
    **_analysis(
        "study_datasets",
        "One row per study and dataset: the data as that study saw it.",
        _STUDY | _DATASET | _KIND | _SOURCE | {
            "rows": _count("Rows of a fleet, or steps of a series."),
            "scored_units": _count("Test units, or test blocks of a series."),
            "content": _text("A hash of the rows used."),
            "target_unit": _text("The unit of the target."),
            "scale": _number("The size of one C-MAPSS cycle in that unit."),
            "cap": _number("The cap on RUL."),
        },
    ),
    **_analysis(
        "changes",
        "One row per change since the last nightly execution of the same study.",
        _STUDY | _DATASET | {
            "kind": _text("data, verdict, metric, recheck or none."),
            "change": _text("What changed, in words."),
        },
    ),
}  # fmt: skip
ANALYSIS = [name for name, view in VIEWS.items() if "/analysis/" in view.files]
