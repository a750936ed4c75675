"""What each loss's model is worth to a planner: its rule for replacing units, beside the rules that need no model."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from rulloss.data.sequences import Prepared
from rulloss.evaluation.pairing import Paired
from rulloss.evaluation.trials import Arms, finished
from rulloss.records import CV, CostPoint, Policy
from rulloss.scoring import replacement
from rulloss.scoring.inference import FEWEST_SEEDS, Estimate
from rulloss.scoring.replacement import Priced, cheapest, priced

RUN_TO_FAILURE, FIXED_AGE, PERFECT, BY_MODEL = "run to failure", "fixed age", "perfect", "prediction"
AS_BASELINES = {"constant": RUN_TO_FAILURE, "age": FIXED_AGE}
"""The policy that each simple baseline amounts to."""
_WITHOUT_MODEL = {RUN_TO_FAILURE: replacement.never, FIXED_AGE: replacement.by_age, PERFECT: replacement.perfectly}


@dataclass(frozen=True)
class Worth:
    policies: list[Policy]
    curves: list[CostPoint]


def _policy(metric: str, name: str, scores: list[Priced]) -> Policy:
    """The rule to use is the cheapest over all lives and seeds. The rate is that of rules chosen on other lives."""
    best = cheapest(*(np.sum([getattr(each, part) for each in scores], 0) for part in ("expected_cost", "time")))
    return Policy(
        metric=metric,
        policy=name,
        threshold=float(scores[0].rules[best]),
        cost_rate=float(np.mean([each.value for each in scores])),
        failed_share=float(np.mean([each.failed_share for each in scores])),
    )


def _saving(own: list[Priced], fixed: list[Priced]) -> Estimate:
    matrices = [np.stack([each.units for each in scores]) for scores in (own, fixed)]
    cells, least_error = [each.cells for each in own if each.cells], float(np.mean([e.least_error for e in own]))
    change = Paired(matrices, cells, False, least_error=least_error).percent()
    if len(own) < FEWEST_SEEDS:
        return Estimate(-change.mean)
    return Estimate(-change.mean, -change.high, min(100.0, -change.low))


def _in_words(policy: Policy, fixed: Policy, unit: str, lead: float) -> str:
    if math.isnan(policy.threshold):
        return "Run to failure: no threshold on the prediction is cheaper."
    rule = f"Replace {f'{lead:g} {unit} after' if lead else 'when'} the prediction falls to {policy.threshold:g} {unit}"
    other = "running to failure" if math.isnan(fixed.threshold) else "the best fixed age"
    change = f"{abs(policy.saving):.0f}% {'cheaper' if policy.saving >= 0 else 'dearer'} than {other}"
    if math.isnan(policy.low):
        return f"{rule}: {change}, which may be chance: an interval needs {FEWEST_SEEDS} seeds."
    doubt = ", which may be chance" if policy.low <= 0 <= policy.high else ""
    return f"{rule}: {change}{doubt} (95% interval of the saving: {policy.low:.0f}% to {policy.high:.0f}%)."


def worth(prepared: Prepared, arms: Arms, metric: str) -> Worth:
    """`metric` is the label of a cost rate. A loss that has a diverged run gets no policy."""
    costs, seeds = replacement.costs_of(metric), sorted({seed for arm in arms.values() for seed in arm})
    lives = {seed: prepared.lives(seed) for seed in seeds if prepared.lives}
    simple = {
        name: {seed: priced(own, outcomes(own), costs.failure) for seed, own in lives.items()}
        for name, outcomes in _WITHOUT_MODEL.items()
    }
    others = {name: _policy(metric, name, list(scores.values())) for name, scores in simple.items()}
    found = Worth([], [])
    for loss, arm in arms.items():
        if not (own := finished(arm)) or any(CV + metric not in arm[seed].scores for seed in own):
            continue
        scores = [cast("Priced", arm[seed].scores[CV + metric]) for seed in own]
        saving = _saving(scores, [simple[FIXED_AGE][seed] for seed in own])
        policy = replace(
            _policy(metric, BY_MODEL, scores), loss=loss, saving=saving.mean, low=saving.low, high=saving.high
        )
        found.policies.append(
            replace(policy, rule=_in_words(policy, others[FIXED_AGE], prepared.target_unit, costs.lead))
        )
        cost, time = np.sum([(each.cost, each.time) for each in scores], 0)
        found.curves.extend(
            CostPoint(loss=loss, metric=metric, threshold=threshold, cost_rate=own_cost / own_time)
            for threshold, own_cost, own_time in zip(scores[0].rules, cost, time, strict=True)
            if own_time and not math.isnan(threshold)
        )
    found.policies.extend(others.values())
    return found
