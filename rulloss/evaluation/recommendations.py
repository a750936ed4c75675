"""Which loss to train with, in plain words. The answer depends on the metric, so there is one for each."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rulloss.evaluation.pairing import column_of
from rulloss.evaluation.trials import Arms, broken, finished, mean_of
from rulloss.records import Comparison, Recommendation
from rulloss.scoring.inference import FEWEST_SEEDS
from rulloss.scoring.metrics import Metric
from rulloss.status import Scoring, Verdict
from rulloss.wording import listed, number, p_value

SKILL = 0.99
"""Keeping the best of many epochs beats the constant by a hair even on noise."""


@dataclass(frozen=True)
class Choice:
    """The losses of one dataset and variant, and all that is known of them."""

    arms: Arms
    baseline: str
    metrics: Sequence[Metric]
    comparisons: list[Comparison]
    scoring: Scoring = Scoring.TEST
    simple: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The figures of each simple baseline."""
    no_skill_on: str = ""
    """The data on which no loss beats a constant, if none does."""
    remedy: Callable[[int], str] = lambda _: ""
    """From the seeds that would help, the command that gives more evidence, if there is one."""


def has_skill(arms: Arms, column: str, constant_rmse: float) -> bool:
    errors = [error for arm in arms.values() if math.isfinite(error := mean_of(arm, column))]
    return not errors or min(errors) < SKILL * constant_rmse


def _gains(row: Comparison, metric: Metric) -> tuple[float, float, float]:
    """In per cent of the baseline, with the ends of the interval."""
    per_cent = (-100 if metric.better == "lower" else 100) / abs(row.baseline_value or math.nan)
    low, high = sorted((per_cent * row.low, per_cent * row.high))
    return per_cent * row.difference, low, high


def _elsewhere(choice: Choice, loss: str, metric: Metric) -> str:
    """What the loss gains or costs on the study's other metrics."""
    words = []
    for other in choice.metrics:
        for row in choice.comparisons:
            if (row.loss, row.metric) != (loss, other.name) or other is metric or row.verdict is None:
                continue
            gain, low, _ = _gains(row, other)
            if math.isnan(row.p_adjusted) or math.isnan(gain):
                words.append(f"{other.title} has no verdict")
            elif row.verdict in (Verdict.BETTER, Verdict.WORSE):
                words.append(f"{other.title} is {abs(gain):.1f}% {row.verdict}")
            else:
                words.append(f"{other.title} is " + (f"at most {-low:.1f}% worse" if low < 0 else "no worse"))
    return f" With it, {listed(words)}." if words else ""


def _keep(choice: Choice, metric: Metric, rows: list[Comparison], advice: Recommendation) -> Recommendation:
    """No loss is shown to be better."""
    keep, sound = f"Keep {choice.baseline}", [row for row in rows if row.verdict != Verdict.UNSTABLE]
    if not sound:
        return replace(advice, advice=f"{keep}.")
    still_open = [row for row in sound if row.verdict == Verdict.UNDECIDED]
    seeds = len(finished(choice.arms[choice.baseline]))
    wanted = max([FEWEST_SEEDS, *(row.seeds_worth for row in still_open)])
    command = choice.remedy(wanted) if still_open else ""
    if untested := [row for row in sound if math.isnan(row.p_adjusted)]:
        remedy = f" To get one: {command}" if command else ""
        return replace(advice, advice=f"{keep} for now: {untested[0].note}.{remedy}", command=command or None)
    best = max(sound, key=lambda row: _gains(row, metric)[2])
    most = max(0.0, _gains(best, metric)[2])
    if math.isnan(most) or not most:
        return replace(advice, advice=f"{keep}: no loss beats it.", most_gain=most)
    if not still_open:
        return replace(advice, advice=f"{keep}: no other loss gains more than {most:.1f}%.", most_gain=most)
    remedy = (
        f"To narrow that: {command}" if command else f"More {'seeds' if wanted > seeds else 'data'} would narrow that."
    )
    bound = f"none gains more than {most:.1f}% ({best.loss} might)"
    if most >= 100 and metric.better == "lower":
        most, bound = 100.0, "no gain is ruled out"
    words = f"{keep}: no loss is shown to beat it, and {bound}. {remedy}"
    return replace(advice, advice=words, most_gain=most, command=command or None)


def _advice(choice: Choice, metric: Metric, rows: list[Comparison], ranked: list[str]) -> Recommendation:
    baseline, arms = choice.baseline, choice.arms
    advice = Recommendation(metric=metric.name, title=metric.title, loss=baseline, advice="")
    if not ranked:
        return replace(advice, loss=None, advice="No loss finished all its runs soundly.")
    if baseline not in ranked:
        what = "broke" if broken(arms[baseline]) else "has no result"
        words = f"{baseline} {what}, so nothing could be tested. {ranked[0]} has the best mean of the rest."
        return replace(advice, loss=ranked[0], advice=words)
    if not rows:
        value = mean_of(arms[baseline], column_of(metric.name, choice.scoring))
        return replace(advice, advice=f"Only {baseline} was trained ({number(value)}).")
    better = {row.loss: row for row in rows if row.verdict == Verdict.BETTER}
    if not better:
        return _keep(choice, metric, rows, advice)
    best, *others = (loss for loss in ranked if loss in better)
    gain, low, high = _gains(better[best], metric)
    words = (
        f"Train with {best}: {gain:.1f}% better than {baseline} (95% interval {low:.1f}% to {high:.1f}%, "
        f"{p_value(better[best].p_adjusted)}).{_elsewhere(choice, best, metric)}"
    )
    return replace(advice, loss=best, gain=gain, advice=words + (f" Also better: {listed(others)}." if others else ""))


def _with_losers(advice: Recommendation, rows: list[Comparison]) -> Recommendation:
    """They stand before a command, which ends the text so that it can be copied."""
    losers = "".join(
        f" {verdict.capitalize()}: {listed(names)}."
        for verdict in (Verdict.WORSE, Verdict.UNSTABLE)
        if (names := [row.loss for row in rows if row.verdict == verdict])
    )
    words, start, remedy = advice.advice.partition(" To ") if advice.command else (advice.advice, "", "")
    return replace(advice, advice=words + losers + start + remedy)


def _ranked(choice: Choice, metric: Metric, scoring: Scoring) -> dict[str, float]:
    """The means of the sound losses, the best first."""
    means = {
        loss: mean_of(arm, column_of(metric.name, scoring)) for loss, arm in choice.arms.items() if not broken(arm)
    }
    known = [(loss, mean) for loss, mean in means.items() if math.isfinite(mean)]
    return dict(sorted(known, key=lambda pair: pair[1], reverse=metric.better == "higher"))


def _winning_baseline(choice: Choice, metric: Metric) -> tuple[str | None, str]:
    """On the verdicts' evidence, or else on the test set, whose figures are of the model that `predict` uses."""
    sign = 1 if metric.better == "lower" else -1
    for scoring in dict.fromkeys([choice.scoring, Scoring.TEST]):
        best = next(iter(_ranked(choice, metric, scoring).values()), math.nan)
        simple = {name: own.get(column_of(metric.name, scoring), math.nan) for name, own in choice.simple.items()}
        if winners := [name for name in simple if sign * simple[name] < sign * best]:
            winner = min(winners, key=lambda name: sign * simple[name])
            where = "" if scoring == choice.scoring else " on the test set"
            figures = f"{number(simple[winner])}, against {number(best)} for the best loss"
            return winner, f"The {winner} baseline wins{where}: {figures}. "
    return None, ""


def recommend(choice: Choice, metric: Metric) -> Recommendation:
    winner, wins = _winning_baseline(choice, metric)
    if choice.no_skill_on:
        words = (
            f"No loss beats a constant on {choice.no_skill_on}: there is no skill to compare, and no loss to recommend."
        )
        return Recommendation(metric=metric.name, title=metric.title, loss=None, winning_baseline=winner, advice=words)
    rows = [row for row in choice.comparisons if row.metric == metric.name]
    advice = _with_losers(_advice(choice, metric, rows, list(_ranked(choice, metric, choice.scoring))), rows)
    return replace(advice, winning_baseline=winner, advice=wins + advice.advice)


def recommend_all(choice: Choice) -> list[Recommendation]:
    return [recommend(choice, metric) for metric in choice.metrics if metric.better != "neither"]
