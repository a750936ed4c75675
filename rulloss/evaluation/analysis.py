"""The whole analysis of a study, as the rows of its views."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rulloss.data.sequences import LIVES, Prepared
from rulloss.evaluation import (
    claims,
    comparisons,
    distribution,
    policies,
    pooling,
    recommendations,
    remedies,
    settings,
    stability,
)
from rulloss.evaluation.calibration import calibration_points
from rulloss.evaluation.results import Trials, compared_metrics, score_both, stored_values
from rulloss.evaluation.shapes import shape_of
from rulloss.evaluation.trials import Arms, finished, summary
from rulloss.losses.loss import find_loss
from rulloss.records import CV, Analysis, Baseline, Comparison, StudyDataset
from rulloss.scoring.assessment import uncertainty_of
from rulloss.scoring.metrics import METRICS, Metric, Score
from rulloss.status import Scoring
from rulloss.study.definition import Claim, published_claims
from rulloss.study.plan import Group, Plan


def between_losses(plan: Plan, group: Group, arms: Arms) -> tuple[str, list[Comparison]]:
    """With the baseline."""
    baseline = plan.baseline if plan.baseline in arms else next(iter(arms))
    margin, neighbours = plan.study.margin, group.prepared.answers.neighbours
    return baseline, comparisons.between_losses(arms, baseline, _metrics(plan, group), margin, neighbours)


def _metrics(plan: Plan, group: Group) -> list[Metric]:
    with_bias = dict.fromkeys([*plan.metrics, METRICS["bias"]])
    return [each for each in with_bias if each.applies_to(group.prepared.answers)]


def _simple_baselines(plan: Plan, prepared: Prepared) -> dict[str, dict[str, Score]]:
    """Across folds, on those of seed 0."""
    both = [prepared.answers, *([prepared.cv(0)] if prepared.cv else [])]
    scores, calibrated = {}, any(each.calibrated for each in plan.metrics)
    for name in prepared.answers.baselines:
        predictions = [each.baselines[name] for each in both]
        uncertainty = uncertainty_of(prepared, 0, predictions) if calibrated else None
        scores[name] = score_both(prepared, 0, predictions, uncertainty, compared_metrics(plan))
    return scores


def _add_group(analysis: Analysis, plan: Plan, group: Group, arms: Arms) -> None:
    prepared, (baseline, compared) = group.prepared, between_losses(plan, group, arms)
    analysis.summary += group.placed(summary(loss, arm) for loss, arm in arms.items())
    analysis.comparisons += group.placed(compared)
    if group.variant.stressed:
        return
    simple, scoring = _simple_baselines(plan, prepared), Scoring.CROSS if prepared.cv else Scoring.TEST
    held_out, column, constant = "the test units", "rmse", simple["constant"]["rmse"].value
    if prepared.constant_validation_rmse is not None:
        held_out, column, constant = "the validation periods", "validation_rmse", prepared.constant_validation_rmse
    no_skill = "" if recommendations.has_skill(arms, column, constant) else held_out
    analysis.baselines += group.placed(Baseline(baseline=n, metrics=stored_values(s)) for n, s in simple.items())
    losses = [find_loss(label) for label in arms if finished(arms[label])]
    analysis.leans += group.placed(distribution.lean(loss, prepared, arms) for loss in losses if loss.outputs == 1)
    if any(each.calibrated for each in plan.metrics) or any(loss.outputs > 1 for loss in losses):
        analysis.calibration += group.placed(calibration_points(arms))
    figures = {name: {column: score.value for column, score in scores.items()} for name, scores in simple.items()}
    for metric in (each.name for each in _metrics(plan, group) if each.scope == LIVES):
        worth = policies.worth(prepared, arms, metric)
        analysis.policies += group.placed(worth.policies)
        analysis.cost_curves += group.placed(worth.curves)
        rates = {each.policy: each.cost_rate for each in worth.policies}
        for name, policy in policies.AS_BASELINES.items():
            figures[name][CV + metric] = rates[policy]
    remedy = partial(remedies.command, plan, group, arms)
    choice = recommendations.Choice(arms, baseline, _metrics(plan, group), compared, scoring, figures, no_skill, remedy)
    analysis.recommendations += group.placed(recommendations.recommend_all(choice))


def _add_dataset(analysis: Analysis, plan: Plan, name: str, trials: Trials) -> None:
    groups = [group for group in trials if group.dataset == name]
    prepared, used = groups[0].prepared, plan.datasets[name]
    targets, problem = prepared.training_targets, prepared.problem
    analysis.study_datasets.append(
        StudyDataset(
            dataset=name,
            kind=used.dataset.kind,
            source=used.dataset.origin,
            simulated=used.dataset.simulated,
            rows=prepared.rows,
            scored_units=len(prepared.answers.names),
            content=used.content,
            target_unit=prepared.target_unit,
            scale=problem.scale,
            cap=problem.cap,
        )
    )
    analysis.distributions.append(replace(distribution.described(targets), dataset=name))
    # A loss that crashed every run would crash here too.
    for label in dict.fromkeys(loss for group in groups for loss, arm in trials[group].items() if finished(arm)):
        # A user's loss may refuse errors larger than any that it met in training.
        with suppress(*[] if (loss := find_loss(label)).definition.built_in else [Exception]):
            points = shape_of(loss, problem.scale, float(targets.min()), float(targets.max()), problem.cap)
            analysis.loss_shapes += [replace(point, dataset=name) for point in points]


def _claims_to_judge(plan: Plan) -> list[Claim]:
    """A claim that names no dataset is about real data."""
    stated = {claim.id: claim for claim in (*published_claims(), *plan.study.claims)}
    real = [name for name, used in plan.datasets.items() if not used.dataset.simulated]
    return [claim.model_copy(update={"datasets": claim.datasets or real}) for claim in stated.values()]


def analyse(plan: Plan, trials: Trials) -> Analysis:
    analysis = Analysis()
    for group, arms in trials.items():
        _add_group(analysis, plan, group, arms)
    for dataset in dict.fromkeys(group.dataset for group in trials):
        _add_dataset(analysis, plan, dataset, trials)
    metrics = {group: _metrics(plan, group) for group in trials}
    analysis.comparisons += settings.between_variants(trials, metrics, plan.study.margin)
    analysis.pooled = pooling.pooled(plan, trials)
    analysis.stress_cells, analysis.stability = stability.stress_tables(trials)
    analysis.claims = claims.judge(_claims_to_judge(plan), claims.Evidence(trials, analysis.stability))
    return analysis
