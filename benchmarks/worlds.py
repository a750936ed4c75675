"""Simulated fleets and series, of which any number of fresh ones can be drawn.

The comparison test's factors were set on the family `fitting`. The family `checking` is made in other ways.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from numpy import ndarray
from scipy import signal

from rulloss.data import simulation
from rulloss.data.dataset import INPUT, Dataset, Request, Shape

Unit = Callable[[np.random.Generator], ndarray]
"""The readings of one whole life, as [steps, sensors]."""
RESPONSE = np.random.default_rng(0).normal(0, 3, (2, 6))


def smooth_wear(random: np.random.Generator) -> ndarray:
    """Exponential wear under Gaussian noise."""
    life = int(110 + random.gamma(4, 22))
    wear = np.exp((np.arange(life) - life) / random.uniform(35, 55))
    return wear[:, None] * RESPONSE[0] + random.normal(0, 0.5, 6) + random.normal(0, 1, (life, 6))


def two_faults(random: np.random.Generator) -> ndarray:
    """Lives are log-normal, and wear sets in at a knee. One unit in five has another fault. The noise has tails."""
    life = int(np.clip(random.lognormal(np.log(190), 0.3), 70, 500))
    onset = life * random.uniform(0.2, 0.55)
    wear = ((np.arange(life) - onset) / (life - onset)).clip(0) ** random.uniform(1.4, 2.4) * random.normal(1, 0.08)
    drift = signal.lfilter([0.1], [1, -0.9], random.normal(size=(life, 6)), axis=0)
    response = RESPONSE[int(random.random() < 0.2)]
    return wear[:, None] * response + random.normal(0, 0.7, 6) + drift + 0.7 * random.standard_t(4, (life, 6))


def fleet(unit: Unit, train: int, test: int, seed: int) -> Dataset:
    """Test units stop at a random time before their failure."""
    random, parts = np.random.default_rng([seed, train]), []
    for number in range(train + test):
        values = unit(random)
        time = np.arange(len(values) if number < train else random.integers(30, len(values) - 5)) * 1.0
        columns = {"split": "train" if number < train else "test", "unit": str(number), "time": time}
        sensors = {f"{INPUT}{index}": column[: len(time)] for index, column in enumerate(values.T)}
        parts.append(pl.DataFrame(columns | {"target": len(values) - 1 - time} | sensors))
    shape = Shape(tuple(map(str, range(6))), cap=125.0)
    return Dataset("world", "records", "fleet", pl.concat(parts), Request("simulated"), "", "", shape)


def recurring(seed: int) -> Dataset:
    """The built-in simulated solar wind, six hours ahead."""
    dataset = simulation.series("world", 0.6, hours=6000, seed=seed)
    return replace(dataset, shape=replace(dataset.shape, lead=6))


def stormy(steps: int, seed: int) -> Dataset:
    """A daily cycle, and a driver that acts above a threshold. Its noise comes in calm and rough spells."""
    random, time = np.random.default_rng([seed, steps]), np.arange(steps) * 1.0
    driver, roughness, slow = (
        signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=steps + 500))[500:]
        for rho in (0.9, 0.97, 0.98)
    )
    shocks = signal.lfilter([1], [1, -0.6], np.exp(0.4 * roughness) * (random.gamma(3, 0.5, steps) - 1.5))
    target = 20 + 2 * np.sin(2 * np.pi * time / 24) + 3 * np.roll(driver - 0.5, 3).clip(0) + slow + shocks
    rows = pl.DataFrame({"time": time, "target": target, f"{INPUT}driver": driver})
    shape = Shape(("driver",), lead=3, seasons=(24,))
    return Dataset("world", "records", "series", rows, Request("simulated"), "", "", shape)


FAMILIES: dict[str, dict[str, Callable[[int], Dataset]]] = {
    "fitting": {
        "smooth wear, 50 + 50 units": partial(fleet, smooth_wear, 50, 50),
        "smooth wear, 20 units": partial(fleet, smooth_wear, 20, 0),
        "recurring, 6,000 steps": recurring,
    },
    "checking": {
        "two faults, 40 + 80 units": partial(fleet, two_faults, 40, 80),
        "two faults, 25 units": partial(fleet, two_faults, 25, 0),
        "stormy, 1,500 steps": partial(stormy, 1500),
        "stormy, 5,000 steps": partial(stormy, 5000),
    },
}


def rare_failures(share: float, units: int, seeds: int, random: np.random.Generator) -> list[ndarray]:
    """NASA scores of two losses, as [seeds, units], with one prediction for each unit.

    Most errors are about 9 cycles. A share of the units is misjudged by 35 to 55, and by 5 less under the first loss.
    """
    misjudged = random.random(units) < share
    shared = np.where(misjudged, random.uniform(35, 55, units), random.normal(0, 9, units))
    own = random.normal(0, 2, (2, 1, units)) + random.normal(0, 3, (2, seeds, units))
    errors = shared + own - np.array([5, 0])[:, None, None] * misjudged
    return list(np.expm1(np.where(errors < 0, -errors / 13, errors / 10)))
