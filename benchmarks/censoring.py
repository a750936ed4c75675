"""A censored likelihood beside the pilot's labels, on FD001 with two thirds of its training engines cut at random.

python -m benchmarks.censoring --data FOLDER
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.intervals import dataset_of
from rulloss.data.dataset import Dataset
from rulloss.evaluation.results import arranged
from rulloss.study.definition import Study
from rulloss.study.plan import make_plan
from rulloss.training.runs import train

CUTS, SHARE = 10, 2 / 3
WAYS = {
    "mse, on the pilot's labels": ("mse", "all"),
    "gaussian, on the pilot's labels": ("gaussian", "cap"),
    "gaussian, on lower bounds": ("gaussian", "all"),
    "weibull, on the pilot's labels": ("weibull", "cap"),
    "weibull, on lower bounds": ("weibull", "all"),
}


def censored_at_random(dataset: Dataset, share: float, seed: int = 0) -> Dataset:
    units = dataset.rows.filter(split="train").group_by("unit", maintain_order=True).agg(life=pl.col("time").max())
    # The times of censoring are independent of the lives, as in a fleet whose units entered service one by one.
    cuts = np.random.default_rng(seed).uniform(0, 1, len(units))
    cuts = 30 + cuts / np.quantile(cuts / (units["life"].to_numpy() - 30), share)
    rows = dataset.rows.join(units.with_columns(cut=cuts), on="unit", maintain_order="left", how="left")
    cut = (pl.col("split") == "train") & (pl.col("cut") < pl.col("life"))
    rows = rows.filter(~cut | (pl.col("time") <= pl.col("cut"))).with_columns(target=pl.when(~cut).then("target"))
    return replace(dataset, rows=rows.drop("life", "cut"))


def measured(dataset: Dataset, loss: str, censoring: str, seed: int) -> tuple[float, float, float, float]:
    """Over all steps of the test engines: RMSE and bias, and the coverage and width of its own 90% interval."""
    study = Study(name="b", datasets=["b"], losses=[loss], seeds=[seed], settings={"censoring": censoring, "folds": 1})
    [planned] = make_plan(study, {"b": dataset}, "cpu").runs
    [result], answers = train(planned.group.prepared.problem, [planned.run], "cpu"), planned.group.prepared.answers
    error, knots = arranged(planned, result).prediction - answers.truth, result.fits[0].knots
    low, _, high = np.full((3, 1), np.nan) if knots is None else knots.clip(0, answers.cap).T
    inside = np.nan if knots is None else np.mean((low <= answers.truth) & (answers.truth <= high))
    return np.sqrt(np.mean(error**2)), error.mean(), inside, np.mean(high - low)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    whole = dataset_of("FD001", parser.parse_args().data.absolute(), False)
    cut = [censored_at_random(whole, SHARE, seed) for seed in range(CUTS)]
    found = np.array([[measured(own, *way, seed) for way in WAYS.values()] for seed, own in enumerate(cut)])
    for place, name in enumerate(WAYS):
        (rmse, bias, inside, width), gap = found[:, place].mean(0), found[:, place, 0] - found[:, 0, 0]
        against = f"{gap.mean():+.2f} ± {2.26 * gap.std(ddof=1) / CUTS**0.5:.2f}"
        print(f"{name}: RMSE {rmse:.2f} ({against}), bias {bias:+.2f}, coverage {inside:.1%}, width {width:.1f}")
    print(f"mse, with no engine cut: RMSE {np.mean([measured(whole, 'mse', 'all', s)[0] for s in range(3)]):.2f}")


if __name__ == "__main__":
    main()
