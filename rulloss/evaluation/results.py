"""Scoring one run."""

import json
from dataclasses import dataclass, field

import numpy as np

from rulloss.data.sequences import Answers
from rulloss.evaluation import courses
from rulloss.evaluation.trials import BROKEN, RUN_STATISTICS, Row, Trial
from rulloss.parameters import spell
from rulloss.scoring.metrics import METRICS, Metric, Score
from rulloss.study.plan import Plan, Planned, find_metric


@dataclass(frozen=True)
class Record:
    """What is kept of a run, apart from its weights. The lists go by fold."""

    status: str
    seconds: float = 0.0
    fold_statuses: list[str] = field(default_factory=list)
    learning_rates: list[float] = field(default_factory=list)
    losses_over_constant: list[float] = field(default_factory=list)
    epochs: list[courses.Epochs] = field(default_factory=list)
    prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    error: str = ""


def compared_metrics(plan: Plan) -> dict[str, Metric]:
    """Those whose values per unit are needed: for verdicts, and for claims."""
    claimed = {claim.metric for claim in plan.study.claims} - set(RUN_STATISTICS)
    return {m.name: m for m in (*plan.metrics, *map(find_metric, ("rmse", "mae", "bias", "nasa_score", *claimed)))}


def score_all(answers: Answers, prediction: np.ndarray, extra: dict[str, Metric]) -> dict[str, Score]:
    with np.errstate(all="ignore"):
        metrics = (METRICS | extra).values()
        return {each.name: each.function(answers, prediction) for each in metrics if each.applies_to(answers)}


def _as_json(settings: Row) -> str:
    """JSON has no infinity, so that is written as text."""
    return json.dumps({k: spell(v) if isinstance(v, float) and not np.isfinite(v) else v for k, v in settings.items()})


def trial_of(planned: Planned, record: Record, reused: bool, compared: dict[str, Metric]) -> Trial:
    group, run = planned.group, planned.run
    row: Row = {name: value for name, value in group.settings.items() if name not in group.model_settings}
    row |= {
        **group.keys,
        "run_id": planned.run_id,
        "loss": run.loss.label,
        "seed": run.seed,
        "status": record.status,
        "reused": reused,
        "train_seconds": record.seconds,
        "error": record.error or None,
        "lead": group.settings["lead"] or None,
        "loss_parameters": _as_json(run.loss.parameters(group.prepared.problem.scale)),
        "model_settings": _as_json(group.model_settings),
    }
    if record.status != "failed":
        row["learning_rate"] = float(np.median(record.learning_rates))
    if record.status in BROKEN:
        fold = record.fold_statuses.index(record.status)
        row |= courses.breakdown(record.epochs[fold], record.status, record.losses_over_constant[fold])
    scores: dict[str, Score] = {}
    if record.status in ("ok", "collapsed"):
        scores = score_all(group.prepared.answers, record.prediction, compared)
        statistics = courses.statistics(record.epochs)
        row |= {name: score.value for name, score in scores.items()} | statistics
        row["validation_rmse"] = courses.kept_validation_rmse(record.epochs, run.recipe.keep)
        scores = {name: score for name, score in scores.items() if name in compared}
        scores |= {name: Score(value, np.array([value])) for name, value in statistics.items()}
    return Trial(run.loss.label, run.seed, record.status, scores, row)
