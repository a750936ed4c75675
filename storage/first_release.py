"""What rulloss 0.1 did not store with its runs and reports, worked out from what it did store."""

import ast
import re
from typing import Any

import numpy as np

from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.series_inputs import SPANS
from rulloss.data.steps import MONTH, MONTHS, YEAR
from rulloss.fingerprint import digest, statements_behind

_SDS_IN_RANGE = 3
_TABLES = "summary|comparisons|bands|metrics|training|leans|stability|settings|broken|claims"
_FIGURES = (
    "(setting-)?differences|predicted-against-true|error-by-range|training-curves|stress-map|breakdowns"
    "|lean-and-bias|loss-shapes"
)
REPORT_FILE = re.compile(
    rf"report\.html|tables/[a-z0-9-]+-({_TABLES})\.(csv|tex)|figures/[a-z0-9-]+-({_FIGURES})\.(png|svg)"
)
"""Its reports have no list of their files."""


def model_code(source: str, name: str) -> str:
    """Its runs know a user's model by this hash, and have no witness."""
    return digest([ast.unparse(node) for node in statements_behind(source, name)])


def ranges_of(preparation: dict[str, Any], dataset: Dataset) -> dict[str, list[float]]:
    """Its runs do not say what they have seen. Where their dataset has been replaced, their scaler tells roughly."""
    inputs, scaler = preparation["layout"]["inputs"], preparation["scaler"]
    columns = {INPUT + name: len(categories) for name, categories in inputs.items()}
    if dataset.kind == "fleet":
        mean, reach = np.array(scaler["mean"]), _SDS_IN_RANGE * np.array(scaler["sd"])
        low, high = (mean - reach).min(0), (mean + reach).max(0)
        widths = [categories or 1 for categories in columns.values()]
    else:
        # Each column's first input is its mean over a span of one step, which is the column itself.
        low, high, columns = scaler["low"], scaler["high"], columns | {"target": 0}
        widths = [categories * len(SPANS[::2]) or len(SPANS) for categories in columns.values()]
    places = dict(zip(columns, np.cumsum(widths) - widths, strict=True))
    return {name: [float(low[place]), float(high[place])] for name, place in places.items() if not columns[name]}


def shape_of(about: dict[str, Any]) -> dict[str, Any]:
    """It does not say that OMNI's times are dates, and it knows a month only by its mean length."""
    shape = about["shape"]
    monthly = about["kind"] == "series" and shape["dated"] and shape["step"] in (MONTH, YEAR / 4, YEAR)
    return {"every": MONTHS if monthly else "", **shape, "dated": shape["dated"] or about["table"] == "omni"}


def with_settings(preparation: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Its series were neither moved, sized, mixed nor bounded."""
    if dataset.kind != "series":
        return preparation
    layout = preparation["layout"] | {"every": dataset.shape.every}
    return preparation | {"layout": layout, "offset": 0, "floor": None, "size": 1.0, "mixing": None}
