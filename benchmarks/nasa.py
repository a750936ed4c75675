"""C-MAPSS straight from NASA's files, with NumPy alone, for benchmarks that must run on a bare GPU host."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rulloss.data.fleet_folds import Fleet, FleetFolds, FleetOptions
from rulloss.data.fleet_recipe import causal_defaults, usual_stride
from rulloss.data.sequences import Problem
from rulloss.data.splitters import FOLDS, Deals, Items, given, unit_folds
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.training.recipe import Recipe, RunSpec
from rulloss.training.runs import RunResult

# As in storage/sources/turbofans.py, which needs Polars. A test holds the two together.
CMAPSS_CAP, CMAPSS_SENSORS = 125.0, (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)
OPTIONS = FleetOptions(CMAPSS_CAP, life=200.0, setting_ranges=(42.0, 0.84, 100.0))
SUBSETS = ("FD001", "FD002", "FD003", "FD004")
Scorer = Callable[[RunResult], tuple[float, float]]
"""Of one fit on average, and of the mean of the fits."""


def find(data: Path, name: str) -> Path:
    return next(file for folder in (data, data / "cmapss") for file in folder.glob(f"{name}.txt*"))


def load(data: Path, subset: str, split: str) -> Fleet:
    table = np.loadtxt(find(data, f"{split}_{subset}"))
    lengths = np.unique(table[:, 0], return_counts=True)[1]
    lives = lengths + (np.loadtxt(find(data, f"RUL_{subset}")) if split == "test" else 0)
    values = table[:, [2, 3, 4, *(4 + sensor for sensor in CMAPSS_SENSORS)]].astype(np.float32)
    return Fleet(values, table[:, 1] - 1, np.repeat(lives, lengths) - table[:, 1], lengths, np.ones_like(lengths))


def problem(data: Path, subset: str, folds: int = FOLDS) -> tuple[Problem, RunSpec, Scorer]:
    """With the default run of mse, and the function that gives RMSE on the test engines."""
    train, test = (load(data, subset, split) for split in ("train", "test"))
    both, part = Fleet.joined([train, test]), np.repeat(["train", "test"], [len(train.lengths), len(test.lengths)])
    items = Items(np.arange(len(part)), part, np.ones(len(part), bool), folds)
    deals = Deals(list(unit_folds(items)), (items.of("train"),)) if folds > 1 else Deals(list(given(items)))
    stride = usual_stride(train.lengths)
    settings = causal_defaults(np.mean([len(split.train) for split in deals.splits]), stride)
    model = {"width": 16, "blocks": settings.pop("blocks")}

    def rmse(result: RunResult) -> tuple[float, float]:
        last = np.array([fit.prediction[-len(test.rul) :][test.last] for fit in result.fits]).clip(0, CMAPSS_CAP)
        errors = last - test.rul[test.last].clip(0, CMAPSS_CAP)
        return float(np.sqrt(np.mean(errors**2, 1)).mean()), float(np.sqrt(np.mean(errors.mean(0) ** 2)))

    run = RunSpec(find_model("causal"), model, Recipe(**settings), find_loss("mse"), 0)
    return FleetFolds.unanswered(both, deals, replace(OPTIONS, stride=stride), {}).problem(), run, rmse
