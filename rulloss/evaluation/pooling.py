"""Each contrast over several datasets: the plain mean of its sizes in per cent."""

from collections import defaultdict
from collections.abc import Iterator

from rulloss.evaluation.comparisons import UNKNOWN, Measured, rulings
from rulloss.evaluation.pairing import paired, scoring_of
from rulloss.evaluation.results import Trials
from rulloss.records import Pooled
from rulloss.scoring import inference
from rulloss.scoring.metrics import Metric
from rulloss.status import Scoring
from rulloss.study.plan import Group, Plan


def _measured(members: Trials, loss: str, baseline: str, metric: Metric, margin: float) -> Measured:
    pairs = {group: (arms[loss], arms[baseline]) for group, arms in members.items()}
    scoring = Scoring.CROSS if all(scoring_of(pair) == Scoring.CROSS for pair in pairs.values()) else Scoring.TEST
    evidence = [
        paired(pair, metric.name, scoring, group.prepared.answers.neighbours, metric.heavy_tailed)
        for group, pair in pairs.items()
    ]
    difference = inference.pooled([each.percent() if each else UNKNOWN for each in evidence])
    return Measured(difference, 100 * margin, list(pairs.values()), scoring, sum(e.units for e in evidence if e))


def _of_variant(plan: Plan, pool: str, members: Trials) -> Iterator[Pooled]:
    """The losses and metrics that all of its datasets have."""
    first = next(iter(members))
    losses = [loss for loss in members[first] if all(loss in arms for arms in members.values())]
    baseline = plan.baseline if plan.baseline in losses else next(iter(losses), "")
    others = [loss for loss in losses if loss != baseline]
    for metric in plan.metrics:
        if metric.better == "neither" or not all(metric.applies_to(group.prepared.answers) for group in members):
            continue
        measured = [_measured(members, loss, baseline, metric, plan.study.margin) for loss in others]
        for loss, each, ruling in zip(others, measured, rulings(measured, metric), strict=True):
            yield Pooled(
                pool=pool,
                datasets=[group.dataset for group in members],
                variant=first.variant.name,
                loss=loss,
                baseline=baseline,
                metric=metric.name,
                difference=each.difference.mean,
                **vars(ruling),
            )


def pooled(plan: Plan, trials: Trials) -> list[Pooled]:
    rows: list[Pooled] = []
    for pool, datasets in plan.pools.items():
        by_variant: dict[str, list[Group]] = defaultdict(list)
        for group in trials:
            if group.dataset in datasets and not group.variant.stressed:
                by_variant[group.variant.name].append(group)
        for groups in by_variant.values():
            if len(groups) > 1:
                rows += _of_variant(plan, pool, {group: trials[group] for group in groups})
    return rows
