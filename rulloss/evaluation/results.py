"""Scoring one run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rulloss.data.sequences import LIVES, Answers, Prepared
from rulloss.evaluation import courses
from rulloss.evaluation.trials import Arms
from rulloss.parameters import Settings, Value, spell
from rulloss.records import CV, METRIC_COLUMNS, Trial
from rulloss.scoring.assessment import Assessment, Uncertainty, uncertainty_of
from rulloss.scoring.costs import find_metric
from rulloss.scoring.metrics import METRICS, RUN_STATISTICS, Metric, Score
from rulloss.status import Status
from rulloss.study.plan import Group, Plan, Planned
from rulloss.training.runs import RunResult

Trials = dict[Group, Arms]


def compared_metrics(plan: Plan) -> dict[str, Metric]:
    """Those whose values per unit are needed: for verdicts, and for claims."""
    claimed = {claim.metric for claim in plan.study.claims} - set(RUN_STATISTICS)
    return {m.name: m for m in (*plan.metrics, *map(find_metric, ("rmse", "mae", "bias", "nasa_score", *claimed)))}


def score_all(
    answers: Answers, prediction: np.ndarray, assessment: Assessment | None, extra: dict[str, Metric]
) -> dict[str, Score]:
    given = {False: prediction} | ({True: assessment.sums} if assessment else {})
    metrics = [each for each in (METRICS | extra).values() if each.scope != LIVES and each.calibrated in given]
    with np.errstate(all="ignore"):
        return {
            each.name: each.function(answers, given[each.calibrated]) for each in metrics if each.applies_to(answers)
        }


def score_both(
    prepared: Prepared,
    seed: int,
    predictions: Sequence[np.ndarray],
    uncertainty: Uncertainty | None,
    extra: dict[str, Metric],
) -> dict[str, Score]:
    """On the test set and, under names that start with cv_, across folds."""
    assessments: Sequence[Assessment | None] = uncertainty.assessments if uncertainty else [None]
    scores = score_all(prepared.answers, predictions[0], assessments[0], extra)
    across = score_all(prepared.cv(seed), predictions[1], assessments[-1], extra) if prepared.cv else {}
    return scores | {CV + name: score for name, score in across.items()}


def score_lives(prepared: Prepared, seed: int, lowest: np.ndarray, metrics: Iterable[Metric]) -> dict[str, Score]:
    """They exist only across folds."""
    if not (prepared.lives and (own := [each for each in metrics if each.scope == LIVES])):
        return {}
    lives = prepared.lives(seed)
    return {CV + each.name: each.function(lives, lowest) for each in own}


def stored_values(scores: Mapping[str, Score]) -> dict[str, float]:
    """A loss that serves as a metric has no column."""
    return {name: score.value for name, score in scores.items() if name in METRIC_COLUMNS}


def _as_json(settings: Settings) -> str:
    """JSON has no infinity, so that is written as text."""
    return json.dumps({k: spell(v) if isinstance(v, float) and not np.isfinite(v) else v for k, v in settings.items()})


def _settings(group: Group, result: RunResult) -> dict[str, Value | None]:
    settings: dict[str, Value | None] = {k: v for k, v in group.settings.items() if k not in group.model_settings}
    if result.fits:
        settings["learning_rate"] = float(np.median([fit.learning_rate for fit in result.fits]))
    of_fleets = {} if group.prepared.problem.cap else {"cap": None, "sensors": None}
    return settings | {"lead": group.settings["lead"] or None} | of_fleets


def arranged(planned: Planned, result: RunResult) -> RunResult:
    """A worker's result, with its fits' predictions put in the order of the answers."""
    prepared, seed, by_fit = planned.group.prepared, planned.run.seed, [fit.prediction for fit in result.fits]
    test, cv = prepared.predictions(seed, by_fit)
    bare, uncertainty = [replace(fit, prediction=np.empty(0), knots=None) for fit in result.fits], None
    if result.status != Status.DIVERGED:
        knots = [fit.knots for fit in result.fits if fit.knots is not None]
        uncertainty = uncertainty_of(prepared, seed, (test, cv), prepared.knots(seed, knots) if knots else (None, None))
    lowest = prepared.over_lives(seed, by_fit)
    return replace(result, fits=bare, prediction=test, cv_prediction=cv, lowest=lowest, uncertainty=uncertainty)


def trial_of(planned: Planned, result: RunResult, reused: bool, compared: dict[str, Metric]) -> Trial:
    group, run, status = planned.group, planned.run, result.status
    figures, scores = {"train_seconds": result.seconds}, {}
    if status in (Status.OK, Status.COLLAPSED):
        epochs = [fit.epochs for fit in result.fits]
        predictions = result.prediction, result.cv_prediction
        every = score_both(group.prepared, run.seed, predictions, result.uncertainty, compared)
        every |= score_lives(group.prepared, run.seed, result.lowest, compared.values())
        statistics = courses.statistics(epochs)
        figures |= stored_values(every) | statistics
        figures["validation_rmse"] = courses.kept_validation_rmse(epochs, run.recipe.keep)
        scores = {name: score for name, score in every.items() if name.removeprefix(CV) in compared}
        scores |= {name: Score(value, np.array([value])) for name, value in statistics.items()}
    broke_at_epoch, cause = None, None
    if status.broken:
        worst = next(fit for fit in result.fits if fit.status == status)
        broke_at_epoch, cause = courses.breakdown(worst.epochs, status, worst.loss_over_constant)
    return Trial(
        dataset=group.dataset,
        variant=group.variant.name,
        run_id=planned.run_id,
        loss=run.loss.label,
        seed=run.seed,
        status=status,
        reused=reused,
        fits_averaged=group.prepared.fits_averaged,
        figures=figures,
        broke_at_epoch=broke_at_epoch,
        cause=cause,
        error=result.error or None,
        settings=_settings(group, result),
        fits_sensors=[each["sensors"] for each in result.preparations] if group.prepared.problem.choose else None,
        loss_parameters=_as_json(run.loss.parameters(group.prepared.problem.scale) | result.learnt),
        model_settings=_as_json(group.model_settings),
        scores=scores,
        curves=(own.below, own.by_tenth)
        if (own := result.uncertainty and result.uncertainty.assessments[-1])
        else ([], []),
        cells=group.prepared.cv(run.seed).cells if group.prepared.cv else None,
    )
