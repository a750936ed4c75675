"""Judging stated claims against a study's runs. A claim that the runs can't speak to gets no row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import special

from rulloss.evaluation import distribution, stability
from rulloss.evaluation.comparisons import UNKNOWN
from rulloss.evaluation.pairing import Paired, paired, scoring_of, too_few_for_a_tail
from rulloss.evaluation.results import Trials
from rulloss.evaluation.settings import reference
from rulloss.evaluation.trials import Arm, broken, finished, mean_of
from rulloss.losses.loss import find_loss
from rulloss.records import Grade, JudgedClaim
from rulloss.scoring import inference
from rulloss.scoring.costs import find_metric
from rulloss.scoring.inference import ALPHA, FEWEST_SEEDS, Estimate
from rulloss.scoring.metrics import METRICS, RUN_STATISTICS
from rulloss.status import Scoring
from rulloss.study.definition import Claim
from rulloss.study.plan import Group
from rulloss.wording import number

RESAMPLES, BLOCKS, EQUAL_WITHIN = 400, 48, 0.1


@dataclass(frozen=True)
class Judgement:
    stated: str
    estimate: Estimate
    unit: str
    verdict: str
    seeds: int = 0
    note: str = ""


@dataclass(frozen=True)
class Evidence:
    trials: Trials
    grades: list[Grade]
    scoring: Scoring = Scoring.TEST


def verdict(estimate: Estimate, direction: str, size: float = 0.0) -> str:
    if math.isnan(estimate.low):
        return "undecided"
    near, far = (estimate.low, estimate.high) if direction == "higher" else (-estimate.high, -estimate.low)
    shown, reached = near > 0, far >= size
    return ("holds" if reached else "weaker") if shown else ("undecided" if reached else "fails")


def _paired(group: Group, arms: list[Arm], metric: str, scoring: Scoring) -> Paired | None:
    heavy_tailed = metric not in RUN_STATISTICS and find_metric(metric).heavy_tailed
    return paired(arms, metric, scoring, group.prepared.answers.neighbours, heavy_tailed)


def _withheld(both: Paired | None) -> str:
    return too_few_for_a_tail(both.units, both.scoring) if both and both.heavy_tailed else ""


def _as_evidence(estimate: Estimate, both: Paired) -> Estimate:
    """Without an interval, if that could not be trusted."""
    trusted = len(both.matrices[0]) >= FEWEST_SEEDS and not _withheld(both)
    return estimate if trusted else Estimate(estimate.mean)


def _difference(group: Group, arms: list[Arm], metric: str, percent: bool, scoring: Scoring) -> Estimate:
    if not (both := _paired(group, arms, metric, scoring)):
        return UNKNOWN
    return _as_evidence(both.percent() if percent else both.difference(), both)


def _arms(evidence: Evidence, group: Group, *labels: str) -> list[Arm] | None:
    arms = [evidence.trials[group].get(find_loss(label).label, {}) for label in labels]
    return arms if all(map(finished, arms)) else None


def _changed_arms(claim: Claim, group: Group, evidence: Evidence) -> list[Arm] | None:
    [(factor, value)] = claim.change.items()
    other = reference(group, factor, evidence.trials) if group.variant.labels.get(factor) == value else None
    if other is None:
        return None
    shared = [loss for loss in evidence.trials[group] if loss in evidence.trials[other]]
    for loss in [claim.loss] if claim.loss else shared:
        if (own := _arms(evidence, group, loss)) and (base := _arms(evidence, other, loss)):
            return own + base
    return None


def _contrast(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    arms = _changed_arms(claim, group, evidence) if claim.change else _arms(evidence, group, claim.loss, claim.against)
    if not arms or (claim.metric not in arms[0][finished(arms[0])[0]].scores and not broken(arms[0])):
        return None
    if evidence.scoring not in (Scoring.TEST, scoring_of(arms)):
        return None
    arms = arms[::-1] if claim.reverse else arms
    estimate = _difference(group, arms, claim.metric, bool(claim.percent), evidence.scoring)
    outcome = verdict(estimate, claim.direction, min(claim.percent, default=0))
    note = _withheld(_paired(group, arms, claim.metric, evidence.scoring))
    if any(map(broken, arms)):
        note = f"{sum(map(broken, arms))} runs diverged or collapsed"
        outcome = "fails" if claim.unbroken and broken(arms[0]) else "undecided"
    elif claim.change:
        note = "; ".join(filter(None, (f"with {next(iter(arms[0].values())).loss}", note)))
    size = "–".join(f"{each:g}" for each in claim.percent) + "% " if claim.percent else ""
    unit = "%" if claim.percent else "epochs" if claim.metric == "epochs_to_converge" else ""
    return Judgement(
        f"{size}{claim.direction} {claim.metric}", estimate, unit, outcome, min(len(finished(a)) for a in arms), note
    )


def _breaks(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    if not (arms := _arms(evidence, group, claim.loss)):
        return None
    count, runs = broken(arms[0]), len(finished(arms[0]))
    # Clopper and Pearson's interval.
    low = special.betaincinv(count, runs - count + 1, ALPHA / 2) if count else 0.0
    high = special.betaincinv(count + 1, runs - count, 1 - ALPHA / 2) if count < runs else 1.0
    outcome = "holds" if count else "fails" if runs >= FEWEST_SEEDS else "undecided"
    share = Estimate(100 * count / runs, 100 * low, 100 * high, math.nan)
    return Judgement("runs break", share, "% of runs", outcome, runs, f"{count} of {runs} runs diverged or collapsed")


def _ranking(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    """The figure shown is that of the adjacent pair which speaks most against the ranking."""
    if not (arms := _arms(evidence, group, *claim.order)):
        return None
    pairs = {
        f"{second} against {first}": _difference(group, [behind, ahead], claim.metric, True, evidence.scoring)
        for (first, ahead), (second, behind) in pairwise(zip(claim.order, arms, strict=True))
    }
    direction = "lower" if claim.metric in METRICS and METRICS[claim.metric].better == "higher" else "higher"
    verdicts = [verdict(each, direction) for each in pairs.values()]
    sign = 1 if direction == "higher" else -1
    weakest = min(
        pairs, key=lambda name: np.nan_to_num(max(sign * pairs[name].low, sign * pairs[name].high), nan=np.inf)
    )
    # One reversed pair refutes it, so several pairs are several chances of a false alarm.
    adjusted = inference.holm([each.p for each in pairs.values()])
    reversed_pairs = sum(v == "fails" and p < ALPHA for v, p in zip(verdicts, adjusted, strict=True))
    graded = {
        row.loss: row.grade
        for row in evidence.grades
        if (row.dataset, row.variant) == (group.dataset, group.variant.name)
    }
    wrong = [
        f"{loss} is {graded[loss]}"
        for loss, g in zip(claim.order, claim.grades, strict=False)
        if graded.get(loss, g) != g
    ]
    note = f"{verdicts.count('holds')} of {len(pairs)} pairs shown, {reversed_pairs} reversed; weakest: {weakest}"
    if claim.grades:
        note += f"; grades: {', '.join(wrong) or 'as stated'}" if graded else "; grades not measured"
    outcome = "fails" if reversed_pairs or wrong else "holds" if set(verdicts) == {"holds"} else "undecided"
    return Judgement(" < ".join(claim.order), pairs[weakest], "%", outcome, min(len(finished(a)) for a in arms), note)


def _bootstrapped(group: Group, statistic: Callable[[np.ndarray], float]) -> Estimate | None:
    """Over long blocks of the series, since neighbouring values are not independent."""
    if (series := group.prepared.series) is None:
        return None
    values = series[np.isfinite(series)]
    blocks, random = np.array_split(values, BLOCKS), np.random.default_rng(0)
    resampled = [
        statistic(np.concatenate([blocks[i] for i in random.integers(BLOCKS, size=BLOCKS)])) for _ in range(RESAMPLES)
    ]
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(statistic(values), low, high, math.nan)


def _skewness(claim: Claim, group: Group, _: Evidence) -> Judgement | None:
    estimate = _bootstrapped(group, distribution.skewness)
    stated = f"skewness {'above' if claim.direction == 'higher' else 'below'} 0"
    return Judgement(stated, estimate, "", verdict(estimate, claim.direction)) if estimate else None


def _equal_masses(_: Claim, group: Group, __: Evidence) -> Judgement | None:
    estimate = _bootstrapped(group, lambda values: float(np.abs(distribution.masses(values) - 1 / 3).max()))
    if estimate is None or (series := group.prepared.series) is None:
        return None
    outcome = "holds" if estimate.high <= EQUAL_WITHIN else "fails" if estimate.low > EQUAL_WITHIN else "undecided"
    note = "masses " + ", ".join(f"{mass:.3f}" for mass in distribution.masses(series[np.isfinite(series)]))
    return Judgement(f"each within {EQUAL_WITHIN} of a third", estimate, "largest gap", outcome, note=note)


def _outlier_rise(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    cells = {
        each: cell for each in stability.maps(evidence.trials)[group] if (cell := each.variant.cell) and cell.outliers
    }
    worst = max(cells, key=lambda each: (cells[each].outliers, -cells[each].sides), default=None)
    dirty = worst and _arms(evidence, worst, claim.loss, claim.against)
    if not (worst and dirty and (calm := _arms(evidence, group, claim.loss, claim.against))):
        return None
    estimate = UNKNOWN
    if four := _paired(group, dirty + calm, claim.metric, Scoring.TEST):
        own, other, calm_own, calm_other = four.matrices
        estimate = _as_evidence(four.estimate(own - calm_own - (other - calm_other)), four)
    rises = (
        f"{loss} {number(mean_of(c, claim.metric))} to {number(mean_of(d, claim.metric))}"
        for loss, c, d in zip((claim.loss, claim.against), calm, dirty, strict=True)
    )
    note = f"at {cells[worst].outliers:.0%} one-sided outliers: {', '.join(rises)}"
    stated = f"{claim.direction} rise in {claim.metric}"
    return Judgement(stated, estimate, "", verdict(estimate, claim.direction), len(finished(calm[0])), note)


def _broken_share(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    """The map's cells stand as the units."""
    if not (calm := _arms(evidence, group, claim.loss, claim.against)):
        return None
    cells = [
        arms
        for each in stability.maps(evidence.trials)[group]
        if (arms := _arms(evidence, each, claim.loss, claim.against))
    ]
    broke = [[stability.breaks(arm, base) for arm, base in zip(arms, calm, strict=True)] for arms in cells]
    seeds = sorted(set.intersection(*(set(each) for pair in broke for each in pair)))
    matrix = np.array([[100.0 * own[seed] - 100.0 * other[seed] for own, other in broke] for seed in seeds])
    estimate = inference.estimate(matrix) if len(seeds) >= FEWEST_SEEDS else UNKNOWN
    note = "; ".join(
        f"{loss} breaks {sum(any(pair[i].values()) for pair in broke)} of {len(broke)} cells, unstressed RMSE "
        f"{number(mean_of(calm[i], 'rmse'))}, MAE {number(mean_of(calm[i], 'mae'))}"
        for i, loss in enumerate((claim.loss, claim.against))
    )
    stated = f"{claim.direction} share of broken runs"
    return Judgement(stated, estimate, "% of runs", verdict(estimate, claim.direction), len(seeds), note)


_OF_RUNS = {"contrast": _contrast, "breaks": _breaks, "ranking": _ranking}
_OF_MAPS = {"outlier_rise": _outlier_rise, "broken_share": _broken_share}
_OF_DATA = {"skewness": _skewness, "equal_masses": _equal_masses}


def _candidates(claim: Claim, trials: Trials) -> Iterator[Group]:
    """A stress map's shortened runs speak only to claims about the map."""
    groups = [g for g in trials if g.dataset in claim.datasets and claim.model in ("", g.variant.model.name)]
    if claim.measure in _OF_DATA:
        return iter({group.dataset: group for group in groups}.values())
    wanted = stability.maps(trials) if claim.measure in _OF_MAPS else [g for g in groups if not g.variant.cell]
    return (group for group in groups if group in wanted)


def _setting(group: Group, seeds: int) -> str:
    size = ", ".join(
        f"{name} {group.settings[name]:g}" for name in ("width", "blocks", "lead") if group.settings.get(name)
    )
    mean = f"the mean of {fits} fits" if (fits := group.prepared.fits_averaged) > 1 else ""
    runs = f"{group.recipe.epochs} epochs, {seeds} seeds"
    return ", ".join(filter(None, (group.variant.model.name, size, runs, mean)))


def _on_all_units(claim: Claim, group: Group, evidence: Evidence) -> Judgement | None:
    if claim.measure not in ("contrast", "ranking") or claim.metric in RUN_STATISTICS or not group.prepared.cv:
        return None
    return _OF_RUNS[claim.measure](claim, group, replace(evidence, scoring=Scoring.CROSS))


def judge(claims: list[Claim], evidence: Evidence) -> list[JudgedClaim]:
    rows = []
    for claim in claims:
        for group in _candidates(claim, evidence.trials):
            if found := (_OF_RUNS | _OF_MAPS | _OF_DATA)[claim.measure](claim, group, evidence):
                of_data, beside = claim.measure in _OF_DATA, _on_all_units(claim, group, evidence)
                rows.append(
                    JudgedClaim(
                        claim=claim.id,
                        statement=claim.statement,
                        dataset=group.dataset,
                        variant="default" if of_data else group.variant.base,
                        stated=found.stated,
                        measured=found.estimate.mean,
                        low=found.estimate.low,
                        high=found.estimate.high,
                        unit=found.unit,
                        setting="the whole period, block bootstrap" if of_data else _setting(group, found.seeds),
                        verdict=found.verdict,
                        note=found.note,
                        cv_measured=beside.estimate.mean if beside else None,
                        cv_low=beside.estimate.low if beside else None,
                        cv_high=beside.estimate.high if beside else None,
                        cv_verdict=beside.verdict if beside else None,
                    )
                )
    return rows
