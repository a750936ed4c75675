"""C-MAPSS straight from NASA's files, with NumPy alone, for benchmarks that must run on a bare GPU host."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rulloss.data.fleet_folds import Fleet, FleetOptions, fleet_problem
from rulloss.data.sequences import Problem
from rulloss.data.splitters import Split
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.training.recipe import Recipe, RunSpec

# As in storage/sources/turbofans.py, which needs Polars. A test holds the two together.
CMAPSS_CAP, CMAPSS_SENSORS = 125.0, (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)
OPTIONS = FleetOptions(CMAPSS_CAP, life=200.0, setting_ranges=(42.0, 0.84, 100.0))
SUBSETS = ("FD001", "FD002", "FD003", "FD004")


def find(data: Path, name: str) -> Path:
    return next(file for folder in (data, data / "cmapss") for file in folder.glob(f"{name}.txt*"))


def load(data: Path, subset: str, split: str) -> Fleet:
    table = np.loadtxt(find(data, f"{split}_{subset}"))
    lengths = np.unique(table[:, 0], return_counts=True)[1]
    lives = lengths + (np.loadtxt(find(data, f"RUL_{subset}")) if split == "test" else 0)
    values = table[:, [2, 3, 4, *(4 + sensor for sensor in CMAPSS_SENSORS)]].astype(np.float32)
    return Fleet(values, table[:, 1] - 1, np.repeat(lives, lengths) - table[:, 1], lengths)


def problem(data: Path, subset: str) -> tuple[Problem, Callable[[np.ndarray], float]]:
    """With the function that gives the RMSE of predictions for its test steps."""
    train, test = (load(data, subset, split) for split in ("train", "test"))

    def rmse(prediction: np.ndarray) -> float:
        error = prediction.clip(0, CMAPSS_CAP) - test.rul.clip(0, CMAPSS_CAP)
        return float(np.sqrt(np.mean(error[test.last] ** 2)))

    units, first_test = np.arange(len(train.lengths) + len(test.lengths)), len(train.lengths)
    split = Split(units[:first_test], units[:0], units[first_test:])
    return fleet_problem(Fleet.joined([train, test]), [split], OPTIONS, {}), rmse


def run(loss: str = "mse", seed: int = 0) -> RunSpec:
    return RunSpec(find_model("causal"), {}, Recipe(), find_loss(loss), seed)
