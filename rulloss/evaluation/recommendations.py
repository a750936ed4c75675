"""Which loss to train with, in plain words. The answer depends on the metric, so there is one for each."""

import math

from rulloss.evaluation.trials import Arms, broken, finished, mean_of
from rulloss.records import Comparison, Recommendation
from rulloss.scoring.inference import FEWEST_SEEDS
from rulloss.scoring.metrics import Metric
from rulloss.status import Verdict
from rulloss.wording import listed, number, p_value

TEMPTING = 0.02
"""A lead in the mean of this size is mentioned even when it is not shown to be real."""
SKILL = 0.99
"""Keeping the best of many epochs beats the constant by a hair even on noise."""


def has_skill(arms: Arms, column: str, constant_rmse: float) -> bool:
    errors = [error for arm in arms.values() if math.isfinite(error := mean_of(arm, column))]
    return not errors or min(errors) < SKILL * constant_rmse


def _gain(row: Comparison) -> str:
    per_cent = math.copysign(100, row.difference) / abs(row.baseline_value or math.nan)
    gain, low, high = (per_cent * each for each in (row.difference, row.low, row.high))
    interval = f"95% interval {min(low, high):.1f}% to {max(low, high):.1f}%"
    return f"{gain:.1f}% better than {row.baseline} ({interval}, {p_value(row.p_adjusted)})"


def _advice(
    arms: Arms, baseline: str, metric: Metric, rows: list[Comparison], ranked: list[str]
) -> tuple[str | None, str]:
    with_verdict = {verdict: [row.loss for row in rows if row.verdict == verdict] for verdict in Verdict}
    rest = "".join(
        f" {verdict.capitalize()}: {listed(with_verdict[verdict])}."
        for verdict in (Verdict.WORSE, Verdict.UNSTABLE)
        if with_verdict[verdict]
    )
    if not ranked:
        return None, "No loss finished all its runs soundly."
    if baseline not in ranked:
        what = "broke" if broken(arms[baseline]) else "has no result"
        best = ranked[0]
        return best, f"{baseline} {what}, so nothing could be tested. {best} has the best mean of the rest.{rest}"
    by_loss = {row.loss: row for row in rows}
    if better := [loss for loss in ranked if loss in with_verdict[Verdict.BETTER]]:
        others = f" Also better: {listed(better[1:])}." if better[1:] else ""
        return better[0], f"Train with {better[0]}: {_gain(by_loss[better[0]])}.{others}{rest}"
    if not rows:
        return baseline, f"Only {baseline} was trained ({number(mean_of(arms[baseline], metric.name))})."
    if len(finished(arms[baseline])) < FEWEST_SEEDS:
        return baseline, f"Keep {baseline} for now: a verdict needs at least {FEWEST_SEEDS} seeds.{rest}"
    lead = by_loss.get(ranked[0])
    if lead and math.isfinite(lead.p_adjusted) and abs(lead.difference) >= TEMPTING * abs(lead.baseline_value):
        rest = f" {ranked[0]} looks {_gain(lead)}, which may be noise.{rest}"
    return baseline, f"Keep {baseline}: no loss is shown to beat it.{rest}"


def recommend(
    arms: Arms, baseline: str, metric: Metric, comparisons: list[Comparison], simple: dict[str, float], skill: bool
) -> Recommendation:
    """`simple` holds the simple baselines' values of the metric."""
    sign = 1 if metric.better == "lower" else -1
    means = {loss: sign * mean_of(arm, metric.name) for loss, arm in arms.items() if not broken(arm)}
    ranked = sorted((loss for loss in means if math.isfinite(means[loss])), key=means.__getitem__)
    loss, text = _advice(arms, baseline, metric, [row for row in comparisons if row.metric == metric.name], ranked)
    winners = [name for name, value in simple.items() if ranked and sign * value < means[ranked[0]]]
    winner = min(winners, key=lambda name: sign * simple[name], default=None)
    if not skill:
        loss, text = (
            None,
            "No loss beats a constant on held-out data: there is no skill to compare, and no loss to recommend.",
        )
    elif winner:
        text = (
            f"The {winner} baseline wins: "
            f"{number(simple[winner])}, against {number(sign * means[ranked[0]])} for the best loss. {text}"
        )
    return Recommendation(metric=metric.name, title=metric.title, loss=loss, winning_baseline=winner, advice=text)
