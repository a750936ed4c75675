"""Paired comparisons with a baseline, and their verdicts."""

import math
from typing import TYPE_CHECKING

from rulloss.evaluation.trials import Arm, Arms, Row, Trials, broken, finished, matrices
from rulloss.scoring import inference
from rulloss.scoring.inference import ALPHA, FEWEST_SEEDS, Estimate, Verdict
from rulloss.scoring.metrics import Metric

if TYPE_CHECKING:
    from rulloss.study.plan import Group

UNKNOWN = Estimate(math.nan, math.nan, math.nan, math.nan)


def _advice(arm: Arm, baseline: Arm, difference: Estimate, seeds: int, margin: float) -> str:
    if broken(baseline):
        return f"the baseline broke in {broken(baseline)} of {len(finished(baseline))} runs"
    if seeds < FEWEST_SEEDS:
        return f"a verdict needs at least {FEWEST_SEEDS} seeds"
    if difference.spread is None:
        return "this metric has no value for some runs"
    alone = "shown on its own, but not after correcting for the other contrasts; " if difference.p < ALPHA else ""
    needed = difference.seeds_for(margin)
    if needed is None:
        return f"{alone}only more units can narrow it to the margin"
    if needed <= seeds:
        return f"{alone}already as narrow as the margin, but it lies across the margin's edge"
    return f"{alone}about {needed} seeds would narrow it to the margin"


def family(pairs: list[tuple[Arm, Arm]], metric: Metric, margin: float, neighbours: bool) -> list[Row]:
    """One row for each (arm, baseline), with Holm's correction over them all."""
    both = [matrices(pair, metric.name) for pair in pairs]
    estimates = [inference.estimate(each[0] - each[1], neighbours) if each else UNKNOWN for each in both]
    tested = [
        each is not None and len(each[0]) >= FEWEST_SEEDS and not any(map(broken, pair)) and metric.better != "neither"
        for each, pair in zip(both, pairs, strict=True)
    ]
    adjusted = inference.holm([e.p if ok else math.nan for e, ok in zip(estimates, tested, strict=True)])
    rows = []
    for (arm, baseline), each, difference, p in zip(pairs, both, estimates, adjusted, strict=True):
        value, base = (float(matrix.mean()) for matrix in each) if each else (math.nan, math.nan)
        seeds = len(set(finished(arm)) & set(finished(baseline)))
        verdict: Verdict | None = None
        notes = []
        if metric.better == "neither":
            pass
        elif broken(arm):
            verdict = Verdict.UNSTABLE
            notes.append(f"{broken(arm)} of {len(finished(arm))} runs diverged or collapsed")
        else:
            verdict = inference.verdict(difference, p, margin * abs(base), metric.better == "lower")
            if broken(baseline) or verdict == Verdict.UNDECIDED:
                verdict = Verdict.UNDECIDED
                notes.append(_advice(arm, baseline, difference, seeds, margin * abs(base)))
            elif each and verdict != Verdict.SAME and (few := inference.carried_by_few(each[0] - each[1])):
                notes.append(f"{few} of {each[0].shape[1]} units carry most of the difference")
        rows.append(
            {
                "metric": metric.name,
                "value": value,
                "baseline_value": base,
                "difference": difference.mean,
                "low": difference.low,
                "high": difference.high,
                "p_adjusted": p,
                "verdict": verdict and verdict.value,
                "seeds": seeds,
                "note": "; ".join(notes),
            }
        )
    return rows


def between_losses(arms: Arms, baseline: str, metrics: list[Metric], margin: float, neighbours: bool) -> list[Row]:
    others = [loss for loss in arms if loss != baseline]
    pairs = [(arms[loss], arms[baseline]) for loss in others]
    return [
        {"loss": loss, "factor": "loss", "baseline": baseline} | row
        for metric in metrics
        for loss, row in zip(others, family(pairs, metric, margin, neighbours), strict=True)
    ]


def reference(group: "Group", factor: str, trials: Trials) -> "Group | None":
    """The first variant that differs from this one in nothing but that setting. Other leads have other targets."""

    def rest(each: "Group") -> object:
        return each.dataset, each.variant.cell, {k: v for k, v in each.variant.labels.items() if k != factor}

    if factor == "lead" or group.variant.stressed:
        return None
    alike = [each for each in trials if rest(each) == rest(group)]
    first = min(alike, key=lambda each: factor in each.variant.labels)
    return None if first is group else first


def between_variants(trials: Trials, metrics: dict["Group", list[Metric]], margin: float) -> list[Row]:
    """Holm's correction runs over all the variant contrasts of one dataset and metric."""
    families: dict[tuple[str, Metric], list[tuple[Group, str, Group, str]]] = {}
    for group, arms in trials.items():
        for factor in group.variant.labels:
            if other := reference(group, factor, trials):
                paired = [loss for loss in arms if arms[loss].keys() & trials[other].get(loss, {}).keys()]
                for metric in metrics[group]:
                    families.setdefault((group.dataset, metric), []).extend(
                        (group, factor, other, each) for each in paired
                    )
    rows = []
    for (_, metric), members in families.items():
        pairs = [(trials[group][loss], trials[other][loss]) for group, _, other, loss in members]
        neighbours = any(group.prepared.answers.kind == "series" for group, *_ in members)
        for (group, factor, other, loss), row in zip(members, family(pairs, metric, margin, neighbours), strict=True):
            rows.append(group.keys | {"loss": loss, "factor": factor, "baseline": other.variant.name} | row)
    return rows
