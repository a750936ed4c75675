"""Verdicts on forecasts that were made elsewhere, one column each. They are about these, not about training again."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Answers
from rulloss.evaluation.trials import summary
from rulloss.records import Analysis, Comparison, Recommendation, Trial
from rulloss.scoring import inference
from rulloss.scoring.inference import Estimate
from rulloss.scoring.metrics import METRICS, Metric, Score
from rulloss.scoring.spread import spread_over_blocks
from rulloss.status import Scoring, Status, Verdict
from rulloss.wording import listed, number, p_value

ABOUT = "The verdicts are about these forecasts, over a period like this one. They say nothing of training again."
BLOCKS, FEWEST_BLOCKS = 100, 8


def block_length(steps: int, lead: int, season: int) -> int:
    """A hundredth of the period, but several leads and whole seasons if that leaves enough blocks."""
    length = max(steps // BLOCKS, 4 * lead)
    in_seasons = math.ceil(length / season) * season
    return in_seasons if steps >= 3 * FEWEST_BLOCKS * in_seasons else max(1, min(length, steps // FEWEST_BLOCKS))


def _contrasts(scores: dict[str, Score], metric: Metric, margin: float) -> list[Comparison]:
    (baseline, base), *others = scores.items()
    gaps = [score.units - base.units for _, score in others]
    testable = [np.isfinite(gap).all() and len(gap) >= FEWEST_BLOCKS and not metric.heavy_tailed for gap in gaps]
    found = [
        Estimate.of(float(g.mean()), spread_over_blocks(g)) if ok else Estimate(float(g.mean()))
        for g, ok in zip(gaps, testable, strict=True)
    ]
    rows = []
    for (name, score), each, p in zip(others, found, inference.holm([each.p for each in found]), strict=True):
        verdict = inference.verdict(each, p, margin * abs(base.value), metric.better == "lower")
        why = "only a longer period can decide it" if each.spread else "this period can't test this metric"
        rows.append(
            Comparison(
                loss=name,
                factor="loss",
                baseline=baseline,
                metric=metric.name,
                value=score.value,
                baseline_value=base.value,
                difference=each.mean,
                low=each.low,
                high=each.high,
                p_adjusted=math.nan if metric.better == "neither" else p,
                verdict=None if metric.better == "neither" else verdict,
                seeds=0,
                note="; ".join(
                    [
                        *[why] * (verdict == Verdict.UNDECIDED and metric.better != "neither"),
                        "about these forecasts, not training again",
                    ]
                ),
                scoring=Scoring.TEST,
            )
        )
    return rows


def _advice(rows: list[Comparison], metric: Metric) -> Recommendation:
    baseline, base, sign = rows[0].baseline, rows[0].baseline_value, -1 if metric.better == "lower" else 1
    better = sorted((row for row in rows if row.verdict == Verdict.BETTER), key=lambda row: -sign * row.value)
    words, gain = f"None of these forecasts is shown to beat {baseline} ({number(base)}).", None
    if better:
        best, per_cent = better[0], sign * 100 / abs(base or math.nan)
        gain, (low, high) = per_cent * best.difference, sorted((per_cent * best.low, per_cent * best.high))
        words = (
            f"Of these forecasts, {best.loss} is best: {gain:.1f}% better than {baseline} "
            f"(95% interval {low:.1f}% to {high:.1f}%, {p_value(best.p_adjusted)})."
        )
    for title, others in (
        ("Also better", better[1:]),
        ("Worse", [row for row in rows if row.verdict == Verdict.WORSE]),
    ):
        words += f" {title}: {listed([row.loss for row in others])}." if others else ""
    chosen = better[0].loss if better else baseline
    return Recommendation(metric=metric.name, title=metric.title, loss=chosen, advice=words, gain=gain)


def analyse(answers: Answers, forecasts: Mapping[str, ndarray], metrics: Sequence[Metric], margin: float) -> Analysis:
    """The first forecast is the baseline."""
    shown = {m.name: m for m in (*METRICS.values(), *metrics) if m.applies_to(answers) and not m.calibrated}
    with np.errstate(all="ignore"):
        scores = {name: {m.name: m.function(answers, own) for m in shown.values()} for name, own in forecasts.items()}
    analysis = Analysis()
    for name, own in scores.items():
        analysis.summary.append(summary(name, {0: Trial(loss=name, seed=0, status=Status.OK, scores=own)}))
    for metric in metrics:
        rows = _contrasts({name: own[metric.name] for name, own in scores.items()}, metric, margin)
        analysis.comparisons += rows
        analysis.recommendations += [_advice(rows, metric)] if metric.better != "neither" else []
    return analysis
