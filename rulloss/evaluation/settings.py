"""Comparing a study's variants, by the same test as its losses."""

from collections import defaultdict

from rulloss.evaluation.comparisons import Contrast, family
from rulloss.evaluation.results import Trials
from rulloss.records import Comparison
from rulloss.scoring.metrics import Metric
from rulloss.study.plan import Group

NOT_COMPARED = ("lead", "splitter", "cap")
"""Their variants are scored on different targets."""


def reference(group: Group, factor: str, trials: Trials) -> Group | None:
    """The first variant that differs from this one in nothing but that setting."""

    def rest(each: Group) -> object:
        return each.dataset, each.variant.cell, {k: v for k, v in each.variant.labels.items() if k != factor}

    if factor in NOT_COMPARED or group.variant.stressed:
        return None
    alike = [each for each in trials if rest(each) == rest(group)]
    first = min(alike, key=lambda each: factor in each.variant.labels)
    return None if first is group else first


def between_variants(trials: Trials, metrics: dict[Group, list[Metric]], margin: float) -> list[Comparison]:
    """Holm's correction runs over all the variant contrasts of one dataset and metric."""
    families: dict[tuple[str, Metric], list[tuple[Group, Contrast]]] = defaultdict(list)
    for group, arms in trials.items():
        for factor in group.variant.labels:
            if (other := reference(group, factor, trials)) is None:
                continue
            paired = [loss for loss in arms if arms[loss].keys() & trials[other].get(loss, {}).keys()]
            for metric in metrics[group]:
                families[group.dataset, metric] += [
                    (group, Contrast(loss, factor, other.variant.name, (arms[loss], trials[other][loss])))
                    for loss in paired
                ]
    rows = []
    for (_, metric), members in families.items():
        neighbours = any(group.prepared.answers.neighbours for group, _ in members)
        compared = family([contrast for _, contrast in members], metric, margin, neighbours)
        for (group, _), row in zip(members, compared, strict=True):
            rows += group.placed([row])
    return rows
