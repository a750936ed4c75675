"""What a rule for replacing units costs: all costs over all time in service. A planned replacement costs 1."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import LIVES, Lives, starts_of
from rulloss.parameters import NonNegative, Rule, checked, parse_all, spell_all
from rulloss.scoring.metrics import Metric, Score, from_sums

COST_RATE = "cost_rate"
ABOUT = "All costs over all time in service, if each unit is replaced `lead` after its prediction falls to a threshold."
THRESHOLDS, AGES = 250, 1000
"""At most so many are tried."""
UNSEEN_FAILURES = 0.5
"""The standard error is at least what so many more failures would cost, since a sample may lack the unit that fails."""


@dataclass(frozen=True)
class Costs:
    failure: Annotated[float, Rule("at least 1, and finite", lambda value: 1 <= value < math.inf)] = 10.0
    lead: NonNegative = 0.0
    threshold: NonNegative = math.nan
    """Without one, it is chosen on other units than those scored."""


@dataclass(frozen=True)
class Outcomes:
    """Of a family of rules, as [lives, rules]. They go from the latest to the earliest. NaN runs to failure."""

    rules: ndarray
    planned: ndarray
    failed: ndarray
    time: ndarray
    spare: ndarray
    """For a life that ended, how much earlier each rule is than the latest that would have saved it."""


@dataclass(frozen=True)
class Priced(Score):
    """A cost rate, and what each rule would have cost."""

    rules: ndarray
    cost: ndarray
    expected_cost: ndarray
    time: ndarray
    """These three are totals over all lives, by rule."""
    failed_share: float
    """Of the lives that the scored rules ended, or that failed."""


def _round_steps(top: float, most: int) -> ndarray:
    decade = 10.0 ** math.floor(math.log10(top / most))
    step = next(size * decade for size in (1, 2, 5, 10) if size * decade * most >= top * (1 - 1e-9))
    return (np.arange(math.floor(top / step + 1e-9) + 1) * step).round(12)


def _outcomes(lives: Lives, rules: ndarray, replaced_at: ndarray, spare: ndarray) -> Outcomes:
    """An unfinished life counts as far as it is known: it may be replaced needlessly, but it does not fail."""
    ended, end = lives.ended[:, None], lives.end[:, None]
    replaced_at = np.maximum(replaced_at, lives.entry[:, None])
    # A replacement at the very moment of failure is too late.
    planned = replaced_at < end + np.where(ended, -1e-9, 1e-9) * lives.cap
    time = np.where(planned, replaced_at, end) - lives.entry[:, None]
    return Outcomes(rules, planned, ended & ~planned, time, spare)


def by_threshold(lives: Lives, lowest: ndarray, costs: Costs) -> Outcomes:
    """`lowest` is each life's lowest prediction so far."""
    free, first = math.isnan(costs.threshold), starts_of(lives.lengths)
    thresholds = np.append(-np.inf, _round_steps(lives.cap, THRESHOLDS)) if free else np.array([costs.threshold])
    life, size = np.repeat(np.arange(len(first)), lives.lengths), len(thresholds) + 1
    places = life * size + np.searchsorted(thresholds.astype(np.float32), lowest)
    reached = np.bincount(places, minlength=len(first) * size).reshape(-1, size).cumsum(1)[:, :-1]
    alarm = np.minimum((first + lives.lengths)[:, None] - reached, len(lowest) - 1)
    replaced_at = np.where(reached > 0, lives.age[alarm] + costs.lead, np.inf)
    needed = np.minimum.reduceat(np.where(lives.rul > costs.lead + 1e-9 * lives.cap, lowest, np.inf), first)
    rules = np.where(np.isinf(thresholds), np.nan, thresholds)
    return _outcomes(lives, rules, replaced_at, thresholds - needed[:, None])


def by_age(lives: Lives) -> Outcomes:
    ages = np.append(np.inf, _round_steps(lives.end.max(), AGES)[:0:-1])
    replaced_at = np.broadcast_to(ages, (len(lives.end), len(ages)))
    return _outcomes(lives, np.where(np.isinf(ages), np.nan, ages), replaced_at, lives.end[:, None] - ages)


def never(lives: Lives) -> Outcomes:
    replaced_at = np.full((len(lives.end), 1), np.inf)
    return _outcomes(lives, np.array([np.nan]), replaced_at, -replaced_at)


def perfectly(lives: Lives) -> Outcomes:
    """Each unit is replaced just before it would fail."""
    failing = never(lives)
    return Outcomes(failing.rules, failing.failed, failing.planned, failing.time, -failing.spare)


def _scatter(edges: ndarray) -> float:
    """Of the lowest third, as the scale of an exponential tail. The widest gaps may part kinds of unit."""
    gaps = np.diff(np.sort(edges)[: max(5, len(edges) // 3) + 1])
    kept = np.sort(gaps * np.arange(1, len(gaps) + 1))[: -max(1, len(gaps) // 5)]
    return float(kept.mean()) if len(kept) else 0.0


def _expected_cost(outcomes: Outcomes, ended: ndarray, chosen: ndarray, failure: float) -> ndarray:
    """For the chosen lives. The latest rule that happens to save them all would fail one of the next few units, so
    each life counts as failing by a logistic kernel around its own edge."""
    spare, failed = outcomes.spare[chosen & ended], outcomes.failed[chosen & ended] * 1.0
    if width := _scatter(spare[np.isfinite(spare[:, -1]), -1]):
        failed = (1 - np.tanh(spare / width / 2)) / 2
    return len(failed) + (failure - 1) * failed.sum(0) + outcomes.planned[chosen & ~ended].sum(0)


def cheapest(cost: ndarray, time: ndarray) -> int:
    return int(np.where(time > 0, cost / np.maximum(time, 1e-300), np.inf).argmin())


def priced(lives: Lives, outcomes: Outcomes, failure: float) -> Priced:
    """The lives of each fit get the rule that is cheapest on those of the other fits."""
    fit, rule = lives.cells.fit[lives.cell], np.zeros(len(lives.cell), int)
    for each in np.unique(fit):
        expected = _expected_cost(outcomes, lives.ended, fit != each, failure)
        rule[fit == each] = cheapest(expected, outcomes.time[fit != each].sum(0))
    cost, own = outcomes.planned + failure * outcomes.failed, (np.arange(len(rule)), rule)
    sums = np.stack([np.bincount(lives.cell, each[own]) for each in (cost, outcomes.time)])
    score = from_sums(sums, np.divide)
    return Priced(
        score.value,
        score.units,
        cells=lives.cells,
        least_error=UNSEEN_FAILURES * (failure - 1) / max(sums[1].sum(), 1e-300),
        rules=outcomes.rules,
        cost=cost.sum(0),
        expected_cost=_expected_cost(outcomes, lives.ended, np.ones(len(rule), bool), failure),
        time=outcomes.time.sum(0),
        failed_share=outcomes.failed[own].sum() / max(1, (outcomes.failed | outcomes.planned)[own].sum()),
    )


def costs_of(label: str) -> Costs:
    return Costs(**checked(Costs, parse_all(label.partition(":")[2]), COST_RATE))  # type: ignore[arg-type]


def cost_title(label: str) -> str:
    given = label.partition(":")[2].replace("=", " ").replace(",", ", ")
    return f"Cost rate ({given})" if given else "Cost rate"


def cost_metric(label: str) -> Metric:
    """Such as cost_rate:failure=10,lead=5."""
    costs, given = costs_of(label), parse_all(label.partition(":")[2])
    label = COST_RATE + (f":{spell_all(checked(Costs, given, COST_RATE))}" if given else "")

    def score(lives: Lives, lowest: ndarray) -> Score:
        return priced(lives, by_threshold(lives, lowest, costs), costs.failure)

    return Metric(label, score, cost_title(label), ABOUT, "lower", LIVES, False)
