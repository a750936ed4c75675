"""Paired comparisons with a baseline, and their verdicts."""

import math
from dataclasses import dataclass

from rulloss.evaluation.trials import Arm, Arms, broken, finished, matrices
from rulloss.records import Comparison
from rulloss.scoring import inference
from rulloss.scoring.inference import ALPHA, FEWEST_SEEDS, Estimate
from rulloss.scoring.metrics import Metric
from rulloss.status import Verdict

UNKNOWN = Estimate(math.nan, math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Contrast:
    loss: str
    factor: str
    baseline: str
    arms: tuple[Arm, Arm]
    """Its own, and the baseline's."""


def _advice(baseline: Arm, difference: Estimate, seeds: int, margin: float) -> str:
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


def family(contrasts: list[Contrast], metric: Metric, margin: float, neighbours: bool) -> list[Comparison]:
    """With Holm's correction over them all."""
    pairs = [contrast.arms for contrast in contrasts]
    both = [matrices(pair, metric.name) for pair in pairs]
    estimates = [inference.estimate(each[0] - each[1], neighbours) if each else UNKNOWN for each in both]
    tested = [
        each is not None and len(each[0]) >= FEWEST_SEEDS and not any(map(broken, pair)) and metric.better != "neither"
        for each, pair in zip(both, pairs, strict=True)
    ]
    adjusted = inference.holm([e.p if ok else math.nan for e, ok in zip(estimates, tested, strict=True)])
    rows = []
    for contrast, each, difference, p in zip(contrasts, both, estimates, adjusted, strict=True):
        arm, baseline = contrast.arms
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
                notes.append(_advice(baseline, difference, seeds, margin * abs(base)))
            elif each and verdict != Verdict.SAME and (few := inference.carried_by_few(each[0] - each[1])):
                notes.append(f"{few} of {each[0].shape[1]} units carry most of the difference")
        rows.append(
            Comparison(
                loss=contrast.loss,
                factor=contrast.factor,
                baseline=contrast.baseline,
                metric=metric.name,
                value=value,
                baseline_value=base,
                difference=difference.mean,
                low=difference.low,
                high=difference.high,
                p_adjusted=p,
                verdict=verdict,
                seeds=seeds,
                note="; ".join(notes),
            )
        )
    return rows


def between_losses(
    arms: Arms, baseline: str, metrics: list[Metric], margin: float, neighbours: bool
) -> list[Comparison]:
    contrasts = [
        Contrast(loss, "loss", baseline, (arm, arms[baseline])) for loss, arm in arms.items() if loss != baseline
    ]
    return [row for metric in metrics for row in family(contrasts, metric, margin, neighbours)]
