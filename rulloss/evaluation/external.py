"""Verdicts for predictions that were made elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.sequences import LIVES, Answers
from rulloss.errors import UserError, unknown
from rulloss.evaluation import comparisons, recommendations
from rulloss.evaluation.trials import Arms, summary
from rulloss.records import Analysis, Trial
from rulloss.scoring.metrics import METRICS, Metric
from rulloss.status import Status

COLUMNS = ("loss", "seed", "unit", "truth", "prediction")
_NEEDS_MORE = (
    "rmse_uncapped",
    "alpha_lambda",
    "prognostic_horizon",
    "skill_persistence",
    "skill_recurrence",
    "skill_ridge",
    "mase",
    *(name for name, metric in METRICS.items() if metric.calibrated),
)


def _checked(table: Any) -> pl.DataFrame:
    rows = pl.DataFrame(table).rename(lambda name: name.strip().lower())
    if missing := [name for name in COLUMNS if name not in rows.columns]:
        raise UserError(f"The table has no column {', '.join(missing)}. It needs {', '.join(COLUMNS)}.")
    for name in {"dataset", "variant", "study_id"} & set(rows.columns):
        if rows[name].n_unique() > 1:
            raise UserError(
                f"The table mixes several values of '{name}', which must not be pooled. Compare one at a time."
            )
    try:
        rows = rows.with_columns(pl.col("loss", "unit").cast(pl.String), pl.col("truth", "prediction").cast(pl.Float64))
    except pl.exceptions.InvalidOperationError:
        raise UserError("The columns truth and prediction must hold numbers.") from None
    rows = rows.filter(pl.col("truth").is_finite())
    if (
        rows["loss"].n_unique() < 2
        or rows["unit"].n_unique() < 2
        or any(rows[name].has_nulls() for name in COLUMNS[:3])
    ):
        raise UserError(
            "A comparison needs two or more losses and units, and a loss, seed, unit and truth on every row."
        )
    # The order of a series' blocks matters: that of their numbers, or else the one in which they come.
    first_seen = pl.int_range(pl.len()).alias("row")
    order = pl.col("unit").cast(pl.Float64, strict=False), pl.col("row").min().over("unit"), "truth"
    return rows.with_columns(first_seen).sort(order, maintain_order=True)


def metric_for(name: str, answers: Answers) -> Metric:
    """Of those that need nothing beyond these answers."""
    given = {f"skill_{baseline}" for baseline in answers.baselines} | (
        {"mase"} if answers.naive_error is not None else set()
    )
    usable = [
        key
        for key, metric in METRICS.items()
        if metric.applies_to(answers) and (key in given or key not in _NEEDS_MORE)
    ]
    if name in usable:
        return METRICS[name]
    from rulloss.scoring.costs import find_metric

    if name == "skill_persistence" and answers.naive_error is not None:
        raise UserError("skill_persistence needs --lead.")
    if name in METRICS:
        raise unknown(f"metric for a {answers.scopes[0]}'s predictions", name, usable)
    if (metric := find_metric(name)).scope == LIVES:
        raise UserError(f"{metric.name} needs whole lives across folds, so it is only for `rulloss run`.")
    return metric


def analyse(table: Any, baseline: str, metrics: Sequence[str], margin: float, series: bool, scale: float) -> Analysis:
    """It has comparisons, a summary and recommendations."""
    rows = _checked(table)
    runs = rows.partition_by("loss", "seed", as_dict=True)
    (first_name, first), seeds = (
        next(iter(runs.items())),
        {seed: i for i, seed in enumerate(rows["seed"].unique().sort())},
    )
    unit = first["unit"].rle_id().to_numpy().astype(np.int64)
    weight = np.ones(len(unit)) if series else 1 / np.bincount(unit)[unit]
    names, truth = first["unit"].unique(maintain_order=True).to_numpy(), first["truth"].to_numpy()
    answers = Answers(("series" if series else "fleet",), scale, None, names, unit, np.arange(len(unit)), truth, weight)
    judged = [metric_for(name, answers) for name in dict.fromkeys([*metrics, "bias"])]
    arms: Arms = {}
    for (loss, seed), run in runs.items():
        if not run["unit"].equals(first["unit"]) or not np.allclose(run["truth"], truth, rtol=1e-5):
            raise UserError(
                f"The run of {loss} with seed {seed} has other units or truths than that of {first_name[0]} with seed "
                f"{first_name[1]} ({len(run):,} rows against {len(first):,}). "
                "Every run must be scored on the same rows."
            )
        prediction = run["prediction"].to_numpy(writable=True)
        sound = bool(np.isfinite(prediction).all())
        scores = {m.name: m.function(answers, prediction) for m in (*judged, METRICS["rmse"])} if sound else {}
        status = Status.OK if sound else Status.DIVERGED
        arms.setdefault(loss, {})[seeds[seed]] = Trial(loss=loss, seed=seeds[seed], status=status, scores=scores)
    baseline = baseline or next((loss for loss in arms if loss.lower() == "mse"), "")
    if baseline not in arms:
        raise (
            unknown("baseline", baseline, arms)
            if baseline
            else UserError(f"No loss is called mse. Name the baseline, with --baseline: {', '.join(arms)}.")
        )
    for loss, arm in arms.items():
        if not arm.keys() & arms[baseline].keys():
            raise UserError(f"{loss} shares no seed with {baseline}, so no runs can be paired. Number the seeds alike.")
    compared = comparisons.between_losses(arms, baseline, judged, margin, series)
    advice = recommendations.recommend_all(recommendations.Choice(arms, baseline, judged, compared))
    return Analysis([summary(loss, arm) for loss, arm in arms.items()], compared, advice)
