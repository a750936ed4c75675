"""The datasets that are made on the spot."""

from dataclasses import replace
from typing import Any

import polars as pl

from rulloss.data import simulation
from rulloss.data.dataset import Dataset, Request
from rulloss.storage.readers.files import Given
from rulloss.storage.sources.own import OWN
from rulloss.storage.sources.source import Inputs, Reading, Source, register

_SKEWS = {"simulated-wind": 0.8, "simulated-gaussian": 0.0}


class Simulated(Source):
    kind = "simulated"
    datasets = {
        "simulated-fleet": "Simulated units that wear out",
        "simulated-wind": "A simulated recurring series with a heavy upper tail",
        "simulated-gaussian": "A simulated recurring series with Gaussian noise",
    }

    def request(self, name: str) -> Request:
        return Request(self.kind, name=name)

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        name = request.name
        return [simulation.series(name, _SKEWS[name]) if name in _SKEWS else simulation.fleet(name)]

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        request = replace(
            dataset.request, unit="unit" if dataset.kind == "fleet" else "", time=("time",), target="target"
        )
        return OWN[dataset.kind].new_records(given, replace(dataset, request=request), inputs, options)


register(Simulated())
