"""Paired comparisons with a baseline, and their verdicts."""

import math
from dataclasses import dataclass, replace

from rulloss.evaluation.pairing import paired, scoring_of, seeds_of, too_few_for_a_tail
from rulloss.evaluation.trials import Arm, Arms, broken, finished
from rulloss.records import Comparison, Judged
from rulloss.scoring import inference
from rulloss.scoring.inference import ALPHA, FEWEST_SEEDS, Estimate
from rulloss.scoring.metrics import Metric
from rulloss.status import Scoring, Verdict

UNKNOWN = Estimate(math.nan)


@dataclass(frozen=True)
class Contrast:
    loss: str
    factor: str
    baseline: str
    arms: tuple[Arm, Arm]
    """Its own, and the baseline's."""


@dataclass(frozen=True)
class Measured:
    """A difference that is yet to be judged."""

    difference: Estimate
    margin: float
    """In the difference's unit."""
    pairs: list[tuple[Arm, Arm]]
    """One for each dataset."""
    scoring: Scoring
    units: int

    @property
    def seeds(self) -> int:
        return min(len(seeds_of(pair)) for pair in self.pairs)

    def broken_runs(self, side: int) -> str:
        count, runs = (
            sum(each(pair[side]) for pair in self.pairs) for each in (broken, lambda arm: len(finished(arm)))
        )
        return f"{count} of {runs} runs" if count else ""

    def obstacle(self, metric: Metric) -> str:
        """Why it can't be tested, if it can't."""
        if runs := self.broken_runs(0):
            return f"{runs} diverged or collapsed"
        if runs := self.broken_runs(1):
            return f"the baseline broke in {runs}"
        if self.seeds < FEWEST_SEEDS:
            return f"a verdict needs at least {FEWEST_SEEDS} seeds"
        if self.difference.spread is None:
            return "this metric has no value for some runs"
        return too_few_for_a_tail(self.units, self.scoring) if metric.heavy_tailed else ""


def _what_would_decide(each: Measured) -> str:
    difference = each.difference
    alone = "shown on its own, but not after correcting for the other contrasts; " if difference.p < ALPHA else ""
    needed = difference.seeds_for(each.margin)
    if needed is None:
        return f"{alone}only more units can narrow it to the margin"
    if needed <= each.seeds:
        return f"{alone}already as narrow as the margin, but it lies across the margin's edge"
    return f"{alone}about {needed} seeds would narrow it to the margin"


def _judged(each: Measured, metric: Metric, p_adjusted: float) -> Judged:
    if metric.better == "neither":
        verdict, note = None, ""
    elif note := each.obstacle(metric):
        verdict = Verdict.UNSTABLE if each.broken_runs(0) else Verdict.UNDECIDED
    else:
        verdict = inference.verdict(each.difference, p_adjusted, each.margin, metric.better == "lower")
        note = _what_would_decide(each) if verdict == Verdict.UNDECIDED else ""
    return Judged(
        low=each.difference.low,
        high=each.difference.high,
        p_adjusted=p_adjusted,
        verdict=verdict,
        seeds=each.seeds,
        note=note,
        scoring=each.scoring,
    )


def rulings(measured: list[Measured], metric: Metric) -> list[Judged]:
    """With Holm's correction over them all."""
    p = [math.nan if metric.better == "neither" or each.obstacle(metric) else each.difference.p for each in measured]
    return [_judged(each, metric, adjusted) for each, adjusted in zip(measured, inference.holm(p), strict=True)]


def _unlike_means(arms: tuple[Arm, Arm]) -> str:
    own, other = (next(iter(arm.values())).fits_averaged for arm in arms)
    if max(own, other) == 1:
        return ""
    return " against ".join(f"the mean of {count} fits" if count > 1 else "one fit" for count in (own, other))


def family(contrasts: list[Contrast], metric: Metric, margin: float, neighbours: bool) -> list[Comparison]:
    evidence = [
        paired(each.arms, metric.name, scoring_of(each.arms), neighbours, metric.heavy_tailed) for each in contrasts
    ]
    values = [[float(matrix.mean()) for matrix in each.matrices] if each else [math.nan] * 2 for each in evidence]
    measured = [
        Measured(
            both.difference() if both else UNKNOWN,
            margin * abs(base),
            [contrast.arms],
            scoring_of(contrast.arms),
            both.units if both else 0,
        )
        for contrast, both, (_, base) in zip(contrasts, evidence, values, strict=True)
    ]
    rows = []
    for contrast, both, (value, base), each, ruling in zip(
        contrasts, evidence, values, measured, rulings(measured, metric), strict=True
    ):
        notes = [ruling.note, _unlike_means(contrast.arms) if each.scoring == Scoring.TEST else ""]
        shown = ruling.verdict in (Verdict.BETTER, Verdict.WORSE)
        if both and shown and (few := inference.carried_by_few(both.matrices[0] - both.matrices[1], both.cells)):
            notes.append(f"{few} of {both.units} units carry most of the difference")
        rows.append(
            Comparison(
                loss=contrast.loss,
                factor=contrast.factor,
                baseline=contrast.baseline,
                metric=metric.name,
                value=value,
                baseline_value=base,
                difference=each.difference.mean,
                **vars(replace(ruling, note="; ".join(filter(None, notes)))),
                seeds_worth=each.difference.seeds_worth(each.margin) if math.isfinite(ruling.p_adjusted) else 0,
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
