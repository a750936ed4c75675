"""The rows of a study's views. Each annotated field is a column, with its comment.

A field annotated with `Columns` is a mapping that is spread over those columns.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from types import UnionType
from typing import Annotated, Any, ClassVar, dataclass_transform, get_args, get_origin, get_type_hints

from rulloss.data.sequences import Cells
from rulloss.parameters import Value
from rulloss.scoring.metrics import METRICS, Score
from rulloss.status import Scoring, Status, StudyStatus, Verdict

Columns = dict[str, tuple[str, str]]
"""Each column's SQL type and comment."""
_SQL_TYPES: dict[Any, str] = {
    float: "DOUBLE",
    int: "BIGINT",
    bool: "BOOLEAN",
    datetime: "TIMESTAMP",
    list[float]: "DOUBLE[]",
    list[str]: "VARCHAR[]",
}

CV = "cv_"
METRIC_COLUMNS: Columns = {name: ("DOUBLE", metric.description) for name, metric in METRICS.items()} | {
    CV + name: ("DOUBLE", f"{name} of single fits, over all that each did not train on. NULL with one fit.")
    for name in METRICS
}
COURSE_COLUMNS: Columns = {
    "spikes": ("DOUBLE", "Epochs whose loss was over 1.5 times the one before."),
    "epochs_to_converge": ("DOUBLE", "The first epoch within 5% of the final RMSE."),
    "bias_swing": ("DOUBLE", "SD of the bias over the last half of the epochs."),
    "train_seconds": ("DOUBLE", "Time spent on the run when it was trained; an equal share of its pack's."),
}
SETTINGS: Columns = {
    "model": ("VARCHAR", "The model's name."),
    "recipe": ("VARCHAR", "The model's named recipe, on which the other settings are based."),
    "epochs": ("BIGINT", "Passes over the training data."),
    "batch_size": ("BIGINT", "Units in a batch, or windows for a model that has one (then 256 by default)."),
    "learning_rate": ("DOUBLE", "Peak rate of AdamW; in results, the one chosen if it was tuned."),
    "weight_decay": ("DOUBLE", "AdamW's weight decay."),
    "beta2": ("DOUBLE", "AdamW's second beta. The first is 0.9."),
    "clip": ("DOUBLE", "Largest gradient norm; inf for no clipping."),
    "schedule": ("VARCHAR", "one_cycle, plateau (halved when validation stalls) or constant."),
    "warmup": ("DOUBLE", "Share of the steps over which the rate rises to its peak."),
    "ema": ("DOUBLE", "Decay of a running average of the weights, which is what is kept; 0 for none."),
    "keep": ("VARCHAR", "last, or the epoch that is best on validation in the run's own loss."),
    "windows_per_epoch": ("BIGINT", "Windows drawn for each epoch; 0 for all."),
    "outliers": ("DOUBLE", "Share of training targets moved by 6 SD."),
    "outlier_sides": ("BIGINT", "1 moves them up, 2 either way."),
    "tune": ("BIGINT", "Learning rates tried, half a decade apart; the best on validation is kept."),
    "aids": ("BOOLEAN", "False turns off EMA, warm-up, the schedule, clipping and weight decay."),
    "holdout": ("DOUBLE", "Share of a fleet's training units held out; 0.2 when another setting needs validation."),
    "lead": ("BIGINT", "Steps ahead that a series is forecast."),
    "splitter": ("VARCHAR", "What deals the units or steps into fits: given, unit_folds, rolling_origins or your own."),
    "folds": ("BIGINT", "Fits in a run. With 1, verdicts use the test set alone; a fleet without one always has more."),
    "sensors": ("VARCHAR", "How a fleet's model reads them: history, level, damped, near_age or none; or auto."),
    "cap": ("DOUBLE", "The largest RUL that is predicted. Variants with different caps are not compared."),
    "stride": ("BIGINT", "An epoch reads every so many steps, and a fleet's inputs are means over as many."),
    "jitter": ("DOUBLE", "SD of the random shifts of a unit's baselines in each epoch, in SDs of the input."),
    "censoring": (
        "VARCHAR",
        "Which targets are lower bounds to a loss that takes them: all, those at the cap, or none.",
    ),
}
_FIGURE_COLUMNS = METRIC_COLUMNS | COURSE_COLUMNS
_VALIDATION_COLUMN: Columns = {"validation_rmse": ("DOUBLE", "RMSE on validation data at the epoch kept.")}
_COUNT_COLUMNS: Columns = {
    status: ("BIGINT", f"Runs that ended {status}.") for status in ("ok", "diverged", "collapsed", "failed")
}
_MEAN_COLUMNS: Columns = {
    f"{name}_{suffix}": ("DOUBLE", f"{word} over seeds of {name}.")
    for name in _FIGURE_COLUMNS
    for suffix, word in (("mean", "Mean"), ("sd", "SD"))
}

StudyId = Annotated[str, "One execution of a study. Ids sort by starting time."]
RunId = Annotated[str, "A hash of all that decides the run's result."]
LossLabel = Annotated[str, "The loss, with any parameters that were given."]
Low = Annotated[float, "Lower end of its 95% interval."]
High = Annotated[float, "Upper end of its 95% interval."]
FitsAveraged = Annotated[int, "The metrics without cv_ are those of the mean prediction of this many fits."]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Record:
    annotated: ClassVar[dict[str, tuple[Any, str | Columns]]]
    """The type and the annotation of each field that has one."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        hints = get_type_hints(cls, include_extras=True)
        cls.annotated = {name: get_args(hint)[:2] for name, hint in hints.items() if get_origin(hint) is Annotated}

    def row(self) -> dict[str, Any]:
        """By column."""
        row = {}
        for name, (_, about) in self.annotated.items():
            value = getattr(self, name)
            if isinstance(about, str):
                row[name] = value
            elif strangers := value.keys() - about.keys():
                raise KeyError(f"{type(self).__name__}.{name} has no column {min(strangers)}")
            else:
                row |= value
        return row


def columns_of(record: type[Record]) -> Columns:
    columns: Columns = {}
    for name, (kind, about) in record.annotated.items():
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        columns |= {name: (_SQL_TYPES.get(kind, "VARCHAR"), about)} if isinstance(about, str) else about
    return columns


class StudyState(Record):
    """One row per execution of a study."""

    study_id: StudyId
    name: Annotated[str, "The study's name."]
    started_at: Annotated[datetime, "When it started (UTC)."]
    finished_at: Annotated[datetime | None, "When it ended (UTC)."] = None
    status: Annotated[StudyStatus, "running, completed, failed, cancelled or crashed."] = StudyStatus.RUNNING
    trained: Annotated[int | None, "Runs trained in this execution."] = None
    reused: Annotated[int | None, "Runs taken from the store."] = None
    failed: Annotated[int | None, "Runs that crashed on every try."] = None
    device: Annotated[str | None, "cpu or cuda."] = None
    simulated: Annotated[bool, "True if any of its data is simulated."] = False
    settings: Annotated[str, "The study, with the options applied and listed under options, as JSON."] = "{}"
    warnings: Annotated[list[str], "What a reader must know first, such as a source that was down."] = field(
        default_factory=list
    )
    notes: Annotated[list[str], "Lesser remarks, such as losses left out."] = field(default_factory=list)
    flow_run_id: Annotated[str | None, "Its flow run in Prefect; NULL if it was run from Python."] = None


class OfDataset(Record):
    dataset: Annotated[str | None, "The dataset's name."] = None


class OfVariant(OfDataset):
    variant: Annotated[str, "The swept settings, or 'default'."] = "default"


class Trial(OfVariant):
    """One row per run in a study."""

    run_id: RunId = ""
    loss: LossLabel
    seed: Annotated[int, "It sets the initial weights, the batches, a fleet's folds and any outliers."]
    status: Annotated[Status, "ok, diverged, collapsed or failed."]
    reused: Annotated[bool, "True if an earlier execution trained it."] = False
    fits_averaged: FitsAveraged = 1
    figures: Annotated[Mapping[str, float], _FIGURE_COLUMNS | _VALIDATION_COLUMN] = field(default_factory=dict)
    broke_at_epoch: Annotated[int | None, "When a diverged or collapsed run broke."] = None
    cause: Annotated[str | None, "What led up to that."] = None
    error: Annotated[str | None, "The last error of a failed run."] = None
    settings: Annotated[Mapping[str, Value | None], SETTINGS] = field(default_factory=dict)
    fits_sensors: Annotated[list[str] | None, "With sensors=auto, what each fit chose."] = None
    loss_parameters: Annotated[str, "The values used, in the target's unit, and any few that were learnt, as JSON."] = (
        "{}"
    )
    model_settings: Annotated[str, "The model's settings, as JSON."] = "{}"
    scores: Mapping[str, Score] = field(default_factory=dict)
    """The metrics that are compared, unit by unit. They are not stored, and a diverged or failed run has none."""
    cells: Cells | None = None
    """What the scores whose names start with cv_ are of."""
    curves: tuple[list[float], list[float]] = ([], [])
    """`below` and `by_tenth` of its `Assessment`, on the evidence of the verdicts."""

    def value(self, name: str) -> float:
        return self.scores[name].value if name in self.scores else self.figures.get(name, math.nan)


class Summary(OfVariant):
    """One row per study, dataset, variant and loss. A mean is NULL if a run diverged."""

    loss: LossLabel
    runs: Annotated[int, "Its runs, one per seed."]
    counts: Annotated[Mapping[Status, int], _COUNT_COLUMNS]
    fits_averaged: FitsAveraged
    means: Annotated[Mapping[str, float], _MEAN_COLUMNS]


class Judged(Record):
    low: Low
    high: High
    p_adjusted: Annotated[float, "The p-value after Holm's correction."]
    verdict: Annotated[Verdict | None, "better, worse, same, no_gain, undecided or unstable; NULL for bias."]
    seeds: Annotated[int, "Seeds that both sides finished."]
    note: Annotated[str, "What would decide it, how many runs broke, or that few units carry it."]
    scoring: Annotated[Scoring, "The evidence: cross (the cv_ metric, on all units) or test (the test set alone)."]


class _Contrasted(OfVariant):
    loss: LossLabel
    factor: Annotated[str, "What differs from the baseline: loss, or a setting."]
    baseline: Annotated[str, "The baseline loss or, for a setting, the baseline variant."]
    metric: Annotated[str, "A metric, or a loss used as one."]
    value: Annotated[float, "Its mean over the paired seeds."]
    baseline_value: Annotated[float, "The baseline's mean."]
    difference: Annotated[float, "Value minus baseline value, in the metric's unit."]


class Comparison(Judged, _Contrasted):
    """One row per contrast and metric."""

    seeds_worth: int = 0
    """As `Estimate.seeds_worth` gives them."""


class _OverDatasets(Record):
    pool: Annotated[str, "C-MAPSS, or the name that the study gives a group of datasets."]
    datasets: Annotated[list[str], "Those in the mean."]
    variant: Annotated[str, "The swept settings, or 'default'."]
    loss: LossLabel
    baseline: Annotated[str, "The baseline loss."]
    metric: Annotated[str, "A metric, or a loss used as one."]
    difference: Annotated[float, "The plain mean over the datasets of the difference, in per cent of the baseline."]


class Pooled(Judged, _OverDatasets):
    """One row per study, pool, variant, contrast and metric."""


class Recommendation(OfVariant):
    """One row per study, dataset, variant and metric."""

    metric: Annotated[str, "The metric."]
    title: Annotated[str, "The metric's name in print."]
    loss: Annotated[str | None, "The loss to train with; NULL if there is no skill to compare."]
    winning_baseline: Annotated[str | None, "A simple baseline that beats every loss, if one does."] = None
    advice: Annotated[str, "The recommendation in words."]
    gain: Annotated[float | None, "What that loss gains, in per cent of the baseline loss, if it is better."] = None
    most_gain: Annotated[float | None, "Else the most that any loss could gain, by its 95% interval."] = None
    command: Annotated[str | None, "What would narrow that, if it is above the margin."] = None


class Baseline(OfVariant):
    """One row per study, dataset, variant and simple baseline."""

    baseline: Annotated[str, "constant, age, persistence, recurrence or ridge."]
    metrics: Annotated[Mapping[str, float], METRIC_COLUMNS]


class Policy(OfVariant):
    """One row per study, dataset, variant, cost rate and way of replacing units."""

    metric: Annotated[str, "The cost rate, with its parameters."]
    policy: Annotated[str, "prediction, or one that needs no model: run to failure, fixed age or perfect."]
    loss: Annotated[str | None, "For a prediction, the loss of its model."] = None
    threshold: Annotated[float, "The prediction or the age to replace at, by all lives. NULL to run to failure."]
    cost_rate: Annotated[float, "Planned replacements' worth per unit of RUL, with thresholds chosen on other units."]
    failed_share: Annotated[float, "Share of lives that ended in a failure all the same."]
    saving: Annotated[float, "In per cent of the cost rate of the best fixed age."] = math.nan
    low: Low = math.nan
    high: High = math.nan
    rule: Annotated[str | None, "The rule and its saving in words."] = None


class CostPoint(OfVariant):
    """Points on each loss's curve of the cost rate against the threshold."""

    loss: LossLabel
    metric: Annotated[str, "The cost rate, with its parameters."]
    threshold: Annotated[float, "The prediction to replace at."]
    cost_rate: Annotated[float, "Over all lives and seeds."]


class CalibrationPoint(OfVariant):
    """Points of each loss's calibration, in a study with a metric or a loss of distributions."""

    loss: LossLabel
    by: Annotated[str, "level, or tenth of the predicted value."]
    at: Annotated[float, "A quantile's level, or the tenth from 1 to 10."]
    share: Annotated[float, "Of the truths: those below that quantile, or those within the 90% interval."]


class Grade(OfVariant):
    """One row per study, dataset, variant and loss, in a study with a stress map."""

    loss: LossLabel
    grade: Annotated[str, "excellent (at most 10% of cells break), good (30%) or poor."]
    cells: Annotated[int, "Cells of the map."]
    broken_share: Annotated[float, "Share of all cells that broke."]
    rate_broken_share: Annotated[float, "Share of the learning-rate cells that broke."]
    outlier_broken_share: Annotated[float, "Share of the outlier cells that broke."]
    diverged: Annotated[int, "Runs that diverged."]
    collapsed: Annotated[int, "Runs that collapsed."]
    unstressed_rmse: Annotated[float, "Mean RMSE without stress."]


class StressCell(OfVariant):
    """One row per loss and cell of a stress map."""

    loss: LossLabel
    base_variant: Annotated[str, "The variant that is stressed."]
    stress: Annotated[str, "none, rate or outliers."]
    rate_factor: Annotated[float, "The multiple of the recipe's learning rate."]
    clipped: Annotated[bool, "False if clipping was turned off."]
    outliers: Annotated[float, SETTINGS["outliers"][1]]
    outlier_sides: Annotated[int, SETTINGS["outlier_sides"][1]]
    rmse: Annotated[float, "Mean RMSE on clean test data."]
    rmse_ratio: Annotated[float, "That over the loss's unstressed RMSE."]
    bias: Annotated[float, "Mean bias on clean test data."]
    broken: Annotated[bool, "True if a seed diverged, collapsed or exceeded 1.5 times the unstressed RMSE."]
    outcome: Annotated[str, "The worst of its seeds: diverged, collapsed, degraded or ok."]


class ShapePoint(OfDataset):
    """Points on each loss's curves, for the target's range scaled to [-1, 1] and a mean over 300 samples."""

    loss: LossLabel
    error: Annotated[float, "Prediction minus truth, with the truth in the middle of the range."]
    contribution: Annotated[float, "One sample's part in the mean loss."]
    slope: Annotated[float, "Its first derivative."]
    curvature: Annotated[float, "Its second derivative."]
    rul: Annotated[float, "For a fleet, a true RUL between 0 and the cap."]
    weight: Annotated[float, "The cost of one late error at that RUL, over its cost at the cap."]


class Distribution(OfDataset):
    """One row per study and dataset: the distribution of the training targets."""

    mean: Annotated[float, "Their mean."]
    median: Annotated[float, "Their median."]
    skewness: Annotated[float, "Their skewness."]
    excess_kurtosis: Annotated[float, "Their excess kurtosis."]
    sd: Annotated[float, "Their standard deviation."]
    below: Annotated[float, "Share below mean ± SD."]
    within: Annotated[float, "Share within mean ± SD."]
    above: Annotated[float, "Share above mean ± SD."]
    bin_centres: Annotated[list[float], "The histogram's bins."]
    density: Annotated[list[float], "The density in each bin."]
    gaussian: Annotated[list[float], "The Gaussian of the same mean and SD."]
    two_gaussians: Annotated[list[float], "A fitted mixture of two Gaussians."]


class Lean(OfVariant):
    """One row per study, dataset, variant and loss: the lean that the target predicts, and the bias measured."""

    loss: LossLabel
    best_constant: Annotated[float, "The constant that minimises the loss on the training targets."]
    lean: Annotated[float, "That constant minus their mean."]
    expected: Annotated[str, "high, low, or none if within 2% of an SD."]
    bias: Annotated[float, "Mean bias on test data."]
    bias_low: Low
    bias_high: High


class JudgedClaim(OfVariant):
    """One row per study, claim, dataset and variant."""

    claim: Annotated[str, "The claim's id."]
    statement: Annotated[str, "The claim in words."]
    stated: Annotated[str, "The effect that it states."]
    measured: Annotated[float, "The effect measured, on the test set."]
    low: Low
    high: High
    unit: Annotated[str, "The unit of the measurement, if not the metric's own."]
    setting: Annotated[str, "The model, size, epochs and seeds behind the verdict."]
    verdict: Annotated[str, "holds, weaker, fails or undecided."]
    note: Annotated[str, "Further figures."]
    cv_measured: Annotated[float | None, "The effect on all units, across folds, where the runs have folds."] = None
    cv_low: Annotated[float | None, "Lower end of its 95% interval."] = None
    cv_high: Annotated[float | None, "Upper end of its 95% interval."] = None
    cv_verdict: Annotated[str | None, "The verdict on that evidence."] = None


class DatasetFacts(OfDataset):
    kind: Annotated[str, "fleet or series."]
    source: Annotated[str, "Where the rows were last read from."]
    simulated: Annotated[bool, "True if it is not real data."]


class StudyDataset(DatasetFacts):
    """One row per study and dataset: the data as that study saw it."""

    rows: Annotated[int, "Rows of a fleet, or steps of a series."]
    scored_units: Annotated[int, "Test units, or test blocks of a series."]
    content: Annotated[str, "A hash of the rows used."]
    target_unit: Annotated[str, "The unit of the target."]
    scale: Annotated[float, "The size of one C-MAPSS cycle in that unit."]
    cap: Annotated[float | None, "The cap on RUL."]


class Change(OfDataset):
    """One row per change since the last nightly execution of the same study."""

    kind: Annotated[str, "data, verdict, metric, recheck or none."]
    change: Annotated[str, "What changed, in words."]


class LiveError(OfDataset):
    """One row per nightly execution and dataset: how the logged forecasts have fared."""

    issued: Annotated[int, "Forecasts that this execution added to the log."]
    checked: Annotated[int, "Forecasts of the log whose truth is known."]
    rmse: Annotated[float, "Their RMSE."]
    expected: Annotated[float, "The RMSE that their models had on held-out data."]
    coverage: Annotated[float, "Share of their truths within the 90% interval."]
    recent_ratio: Annotated[float, "Their error over that expected, for the last ten nights or units checked."]
    drift: Annotated[bool, "True if that is too high to be chance."]


@dataclass
class Analysis:
    """Each field is a view."""

    summary: list[Summary] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    recommendations: list[Recommendation] = field(default_factory=list)
    pooled: list[Pooled] = field(default_factory=list)
    baselines: list[Baseline] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)
    cost_curves: list[CostPoint] = field(default_factory=list)
    calibration: list[CalibrationPoint] = field(default_factory=list)
    stability: list[Grade] = field(default_factory=list)
    stress_cells: list[StressCell] = field(default_factory=list)
    loss_shapes: list[ShapePoint] = field(default_factory=list)
    distributions: list[Distribution] = field(default_factory=list)
    leans: list[Lean] = field(default_factory=list)
    claims: list[JudgedClaim] = field(default_factory=list)
    study_datasets: list[StudyDataset] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    live_errors: list[LiveError] = field(default_factory=list)
