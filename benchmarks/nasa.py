"""C-MAPSS straight from NASA's files, with NumPy alone, for benchmarks that must run on a bare GPU host."""

from pathlib import Path

import numpy as np

from rulloss.preparation.fleet_folds import CMAPSS_SENSORS, Fleet

SUBSETS = ("FD001", "FD002", "FD003", "FD004")


def find(data: Path, name: str) -> Path:
    return next(file for folder in (data, data / "cmapss") for file in folder.glob(f"{name}.txt*"))


def load(data: Path, subset: str, split: str) -> Fleet:
    table = np.loadtxt(find(data, f"{split}_{subset}"))
    lengths = np.unique(table[:, 0], return_counts=True)[1]
    lives = lengths + (np.loadtxt(find(data, f"RUL_{subset}")) if split == "test" else 0)
    values = table[:, [2, 3, 4, *(4 + sensor for sensor in CMAPSS_SENSORS)]].astype(np.float32)
    return Fleet(values, table[:, 1] - 1, np.repeat(lives, lengths) - table[:, 1], lengths)
