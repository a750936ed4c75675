"""The kinds of dataset. Whatever depends on the kind is asked of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from rulloss.data import fleet, series, series_forecasts
from rulloss.data.dataset import Dataset
from rulloss.data.sequences import Apply, Prepared, Preparing


@dataclass(frozen=True)
class Kind:
    has_rul: bool
    """Its target counts down to a failure, and is no input. Else it is measured, and its past is one."""
    unit_columns: tuple[str, ...]
    """With the time, those of them that its rows have name one."""
    idle_settings: tuple[str, ...]
    """The fields of `Preparing` that mean nothing to it."""
    prepare: Callable[[Dataset, Preparing], Prepared]
    """It makes the inputs and the simple baselines, and says how errors depend on each other."""
    predict: Callable[[pl.DataFrame, list[dict[str, Any]], Apply, bool], pl.DataFrame]
    """From new rows, each fold's preparation and model, and whether every step is wanted."""

    def without_idle(self, preparing: Preparing) -> Preparing:
        return replace(preparing, **{name: getattr(Preparing(), name) for name in self.idle_settings})


KINDS = {
    "fleet": Kind(True, ("split", "unit"), ("lead",), fleet.prepare_fleet, fleet.predict_fleet),
    "series": Kind(
        False,
        ("unit",),
        ("holdout", "features", "sensors", "cap"),
        series.prepare_series,
        series_forecasts.predict_series,
    ),
}


def kind_of(dataset: Dataset) -> Kind:
    return KINDS[dataset.kind]
