"""How often verdicts are wrong.

    python -m benchmarks.calibration STORE [fitting] [checking] [parts] [tails] [resampled]

The store needs the study cmapss. The first three parts train for about an hour on two cores, and keep their runs in
the folder STORE-replicates.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import resampling, worlds
from benchmarks.mistakes import Mistakes, auto_seeds, first_seeds, metrics_of, mistakes
from benchmarks.replicates import LOSSES, replicates
from rulloss.data.dataset import Dataset
from rulloss.engine.gathering import gather
from rulloss.evaluation.pairing import Paired, paired
from rulloss.evaluation.results import compared_metrics, trial_of
from rulloss.evaluation.trials import Arms
from rulloss.scoring.inference import ALPHA, FEWEST_HEAVY_UNITS, Estimate
from rulloss.scoring.metrics import METRICS
from rulloss.scoring.spread import of_sum
from rulloss.status import Scoring
from rulloss.storage import runs
from rulloss.storage.catalog import open_store
from rulloss.storage.sources.source import Places
from rulloss.storage.store import Store
from rulloss.study.definition import load_study
from rulloss.study.plan import make_plan

DRAWS, PARTS, PARTITIONS = 400, 4, 8
SIZES = {"fitting": (40, 10), "checking": (100, 12)}
"""Studies of each world, and their seeds."""


def _kept_in(store: Store, name: str) -> Path:
    return store.root.with_name(f"{store.root.name}-replicates") / name


def _rates(found: list[Mistakes], kind: str) -> str:
    rates = {each.contrast: np.mean(getattr(each, kind)) for each in found}
    return f"{np.mean(list(rates.values())):5.1%}, at worst {max(rates.values()):3.0%} ({max(rates, key=rates.get)})"


def simulated(family: str, store: Store) -> None:
    count, most = SIZES[family]
    for name, world in worlds.FAMILIES[family].items():
        studies, neighbours = replicates(_kept_in(store, name), world, count, most), world(0).kind == "series"
        print(f"{name}: {count} studies. False alarms; false same or no_gain")
        ways = {f"{seeds} seeds": partial(first_seeds, count=seeds) for seeds in (3, 5, most)}
        for way, seeds_of in (ways | {"auto": partial(auto_seeds, neighbours=neighbours)}).items():
            found = list(mistakes(studies, neighbours, seeds_of))
            seeds = np.mean([len(seeds_of(arms)["mse"]) for arms in studies])
            print(f"  {way:>8} ({seeds:4.1f}): {_rates(found, 'alarms')}; {_rates(found, 'comforts')}", flush=True)


def _datasets(store: Store) -> dict[str, Dataset]:
    return gather(load_study("cmapss"), store, Places(offline=True), False).datasets


def _part(store: Store, name: str, number: int) -> Dataset:
    """Each four in a row share no engine."""
    dataset = _datasets(store)[name]
    engines = dataset.rows["unit"].unique(maintain_order=True).to_list()
    own = np.random.default_rng(number // PARTS).permutation(engines)[number % PARTS :: PARTS]
    return replace(dataset, rows=dataset.rows.filter(pl.col("unit").is_in(own.tolist())))


def _across(arms: Arms, loss: str, metric: str, scoring: Scoring = Scoring.CROSS) -> Paired:
    return paired([arms[loss], arms["mse"]], metric, scoring, False, METRICS[metric].heavy_tailed)


def _gaps(found: list[Estimate]) -> Iterator[Estimate]:
    """Between each two parts that share no engine."""
    for start in range(0, len(found), PARTS):
        for one, other in combinations(found[start : start + PARTS], 2):
            mirrored = replace(other.spread, skewness=-other.spread.skewness)
            yield Estimate.of(one.mean - other.mean, of_sum([one.spread, mirrored]))


def parts(store: Store) -> None:
    """Disjoint parts of one fleet have one truth. Their mean stands for it, and no two of them should differ."""
    for name in ("FD002", "FD004"):
        studies = replicates(_kept_in(store, name), partial(_part, store, name), PARTS * PARTITIONS, 5)
        for metric, loss in product(metrics_of(studies[0]), LOSSES[1:]):
            found = [_across(arms, loss, metric.name).difference() for arms in studies]
            gaps, truth = list(_gaps(found)), np.mean([each.mean for each in found])
            scatter = np.sqrt(np.mean([each.mean**2 / each.spread.total for each in gaps]))
            print(
                f"{name}, {loss} on {metric.name}: {sum(not e.low < truth < e.high for e in found)} of {len(found)} "
                f"intervals miss, {sum(each.p < ALPHA for each in gaps)} of {len(gaps)} pairs differ; "
                f"scatter {scatter:.2f} standard errors"
            )


def tails(_: Store) -> None:
    print("NASA score with one number for each unit: false alarms, at the worst share of misjudged units")
    random, shares = np.random.default_rng(0), (0.03, 0.01, 0.003, 0.002, 0.001, 0.0005)
    wholes = [Paired(worlds.rare_failures(share, 400_000, 10, random), [], False, True) for share in shares]
    for units in (100, 300, 1000, 2000, FEWEST_HEAVY_UNITS):
        rates = [resampling.of_test_sets(whole, units, 5, 1000, random) for whole in wholes]
        print(f"  {units} units: {max(rates):.1%} (1 in {1 / shares[np.argmax(rates)]:.0f})", flush=True)


def resampled(store: Store) -> None:
    print("Real errors, 5 seeds: false alarms for the worst of six losses")
    plan, random = make_plan(load_study("cmapss"), _datasets(store), "cpu"), np.random.default_rng(0)
    by_dataset: dict[str, Arms] = {}
    for each in plan.runs:
        trial = trial_of(each, runs.load(store, each.run_id), True, compared_metrics(plan))
        by_dataset.setdefault(trial.dataset, {}).setdefault(trial.loss, {})[trial.seed] = trial
    for name, arms in by_dataset.items():
        rates = {}
        for metric in ("rmse", "nasa_score"):
            pairs = [[_across(arms, loss, metric, scoring) for loss in arms if loss != "mse"] for scoring in Scoring]
            units = FEWEST_HEAVY_UNITS if METRICS[metric].heavy_tailed else pairs[1][0].units
            rates[f"{metric} across folds"] = max(resampling.across_folds(e, 5, DRAWS, random) for e in pairs[0])
            rates[f"on {units} test units"] = max(resampling.of_test_sets(e, units, 5, DRAWS, random) for e in pairs[1])
        print(f"  {name}: " + ", ".join(f"{what} {rate:.1%}" for what, rate in rates.items()), flush=True)


def main() -> None:
    known = {family: partial(simulated, family) for family in SIZES}
    known |= {each.__name__: each for each in (parts, tails, resampled)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("parts", nargs="*", default=list(known))
    options = parser.parse_args()
    for name in options.parts:
        known[name](open_store(Store(options.store.resolve())))


if __name__ == "__main__":
    main()
