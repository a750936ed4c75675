"""Simulated datasets, for trying rulloss without the real ones and for tests whose answer is known."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, Dataset, Request, Shape
from rulloss.fingerprint import digest

HOUR, ROTATION = 3600, 648


def _dataset(name: str, rows: pl.DataFrame, shape: Shape) -> Dataset:
    checksum = digest(rows["target"].to_numpy())
    kind = "fleet" if shape.cap else "series"
    return Dataset(
        name, "records", kind, rows, Request("simulated", name=name), "simulated by rulloss", checksum, shape
    )


def fleet(name: str = "simulated-fleet", units: int = 60, sensors: int = 8, seed: int = 0) -> Dataset:
    """Wear grows exponentially towards failure, under noise. Test units stop at a random time before it."""
    random = np.random.default_rng(seed)
    response = random.normal(0, 3, sensors)
    inputs = tuple(f"sensor_{number + 1}" for number in range(sensors))
    parts = []
    for split in ("train", "test"):
        for unit in range(1, units + 1):
            life = int(110 + random.gamma(4, 22))
            cycle = np.arange(1, life + 1 if split == "train" else random.integers(40, life - 5))
            wear = np.exp((cycle - life) / random.uniform(35, 55))
            values = (
                wear[:, None] * response + random.normal(0, 0.5, sensors) + random.normal(0, 1, (len(cycle), sensors))
            )
            columns = {"split": split, "unit": str(unit), "time": cycle * 1.0, "target": (life - cycle) * 1.0}
            parts.append(pl.DataFrame(columns | {INPUT + each: values[:, i] for i, each in enumerate(inputs)}))
    return _dataset(name, pl.concat(parts), Shape(inputs, cap=125.0))


def series(name: str, skew: float, hours: int = 24_000, seed: int = 0) -> Dataset:
    """A pattern that recurs every rotation, slow weather, and noise whose tail lies on the side of `skew`."""
    random = np.random.default_rng(seed)
    hour = np.arange(hours)
    pattern = np.sin(2 * np.pi * hour / (ROTATION / 3)) + 0.6 * np.sin(2 * np.pi * hour / ROTATION + 1)
    weather = np.convolve(random.normal(0, 0.15, hours), np.exp(-np.arange(300) / 40))[:hours]
    noise = random.normal(0, 1, hours)
    if skew:
        noise = np.expm1(skew * noise) / skew
    time = datetime(2000, 1, 1, tzinfo=UTC).timestamp() + HOUR * hour
    columns = {"time": time, "target": 400 + 45 * pattern + 45 * weather + 30 * noise}
    rows = pl.DataFrame(columns | {INPUT + "density": 6 - np.roll(pattern, -24) + random.normal(0, 1, hours)})
    return _dataset(name, rows, Shape(("density",), dated=True, step=HOUR, lead=24, seasons=(ROTATION,)))
