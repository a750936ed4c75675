"""The groups of datasets that a study pools. A mean over them is tested as one of independent results."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np
import polars as pl

from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.kinds import kind_of
from rulloss.errors import UserError
from rulloss.study.definition import Study

STRETCH, ONE_IN = 12, 16


def _stretches(dataset: Dataset) -> np.ndarray:
    """Hashes of runs of measured values, whatever their column is called. Any copy of the rows has the same sample."""
    measured = [
        c for c in dataset.rows if c.name.startswith(INPUT) or (c.name == "target" and not kind_of(dataset).has_rul)
    ]
    value = pl.first().drop_nulls().cast(pl.Float32)
    # Counters, calendars and flags are alike in many datasets. Measurements keep changing their step.
    lively = (value.diff().diff().abs() > 1e-6 * value.abs()).rolling_sum(STRETCH - 2) == STRETCH - 2
    hashed = pl.struct(value.shift(back).alias(str(back)) for back in range(STRETCH)).hash().filter(lively)
    hashes = [
        column.to_frame().select(hashed).to_series().to_numpy() for column in measured if column.dtype.is_numeric()
    ]
    return np.concatenate([np.empty(0, np.uint64), *(each[each % ONE_IN == 0] for each in hashes)])


def _share_a_period(one: Dataset, other: Dataset) -> bool:
    """Two series of the same dates meet the same weather, markets or storms."""
    if not all(each.shape.dated and not kind_of(each).has_rul for each in (one, other)):
        return False
    return max(one.rows["time"][0], other.rows["time"][0]) <= min(one.rows["time"][-1], other.rows["time"][-1])


def _refuse_dependent(pool: str, members: Mapping[str, Dataset]) -> None:
    for name, dataset in members.items():
        if dataset.simulated:
            raise UserError(f"The pool {pool} has {name}, which is simulated. Take it out.")
    stretches = {name: _stretches(dataset) for name, dataset in members.items()}
    for one, other in combinations(members, 2):
        same_period = _share_a_period(members[one], members[other])
        if same_period or np.isin(stretches[one], stretches[other]).any():
            what = "cover the same dates" if same_period else "have rows in common"
            raise UserError(f"In the pool {pool}, {one} and {other} {what}, which would count twice. Take one out.")


def pools_of(study: Study, datasets: Mapping[str, Dataset]) -> dict[str, list[str]]:
    """Those with two or more of the study's datasets."""
    pools: dict[str, list[str]] = defaultdict(list)
    for name, dataset in datasets.items():
        if dataset.conventions.pool:
            pools[dataset.conventions.pool].append(name)
    for pool, names in study.pools.items():
        _refuse_dependent(pool, members := {name: datasets[name] for name in names if name in datasets})
        pools[pool] = list(members)
    return {pool: names for pool, names in pools.items() if len(names) > 1}
