"""The whole analysis of a study, as the rows of its tables."""

from collections import defaultdict

from rulloss.evaluation import claims, comparisons, distribution, recommendations, stability
from rulloss.evaluation.changes import Tables
from rulloss.evaluation.results import compared_metrics, score_all
from rulloss.evaluation.shapes import shape_of
from rulloss.evaluation.trials import Arms, Trials, summary
from rulloss.fingerprint import digest
from rulloss.losses.loss import find_loss
from rulloss.scoring.metrics import METRICS, Metric
from rulloss.study.definition import published_claims
from rulloss.study.plan import Group, Plan


def _of_group(plan: Plan, group: Group, arms: Arms, metrics: list[Metric]) -> Tables:
    prepared, answers = group.prepared, group.prepared.answers
    baseline = plan.baseline if plan.baseline in arms else next(iter(arms))
    compared = comparisons.between_losses(arms, baseline, metrics, plan.study.margin, answers.kind == "series")
    tables = {"summary": [{"loss": loss} | summary(arm) for loss, arm in arms.items()], "comparisons": compared}
    if group.variant.stressed:
        return tables
    simple = {name: score_all(answers, values, compared_metrics(plan)) for name, values in answers.baselines.items()}
    if prepared.constant_validation_rmse is None:
        skill = recommendations.has_skill(arms, "rmse", simple["constant"]["rmse"].value)
    else:
        skill = recommendations.has_skill(arms, "validation_rmse", prepared.constant_validation_rmse)
    return tables | {
        "baselines": [{"baseline": name} | {k: s.value for k, s in scores.items()} for name, scores in simple.items()],
        "leans": [distribution.lean(find_loss(loss), prepared, arms) for loss in arms],
        "recommendations": [
            recommendations.recommend(
                arms, baseline, metric, compared, {n: s[metric.name].value for n, s in simple.items()}, skill
            )
            for metric in metrics
            if metric.better != "neither"
        ],
    }


def _of_dataset(plan: Plan, name: str, trials: Trials) -> Tables:
    groups = [group for group in trials if group.dataset == name]
    prepared, dataset = groups[0].prepared, plan.datasets[name]
    targets, problem = prepared.training_targets, prepared.problem
    losses = map(find_loss, dict.fromkeys(loss for group in groups for loss in trials[group]))
    span = float(targets.min()), float(targets.max())
    return {
        "study_datasets": [
            {
                "kind": dataset.kind,
                "simulated": dataset.simulated,
                "source": dataset.origin,
                "rows": prepared.rows,
                "scored_units": len(prepared.answers.names),
                "content": digest(sorted({group.prepared.problem.key for group in groups})),
                "target_unit": prepared.target_unit,
                "scale": problem.scale,
                "cap": problem.cap,
            }
        ],
        "distributions": [distribution.described(targets)],
        "loss_shapes": [
            {"loss": loss.label} | row for loss in losses for row in shape_of(loss, problem.scale, *span, problem.cap)
        ],
    }


def analyse(plan: Plan, trials: Trials) -> Tables:
    tables: Tables = defaultdict(list)
    with_bias = list(dict.fromkeys([*plan.metrics, METRICS["bias"]]))
    metrics = {group: [each for each in with_bias if each.applies_to(group.prepared.answers)] for group in trials}
    for group, arms in trials.items():
        for name, rows in _of_group(plan, group, arms, metrics[group]).items():
            tables[name] += [group.keys | row for row in rows]
    for dataset in dict.fromkeys(group.dataset for group in trials):
        for name, rows in _of_dataset(plan, dataset, trials).items():
            tables[name] += [{"dataset": dataset} | row for row in rows]
    tables["comparisons"] += comparisons.between_variants(trials, metrics, plan.study.margin)
    tables["stress_cells"], tables["stability"] = stability.stress_tables(trials)
    stated = {claim.id: claim for claim in (*published_claims(), *plan.study.claims)}
    # A claim that names no dataset is about real data.
    real = [name for name, dataset in plan.datasets.items() if not dataset.simulated]
    scoped = [
        c if c.datasets else c.model_copy(update={"datasets": real}) for c in stated.values() if c.datasets or real
    ]
    tables["claims"] = claims.judge(scoped, claims.Evidence(trials, tables["stability"]))
    return tables
