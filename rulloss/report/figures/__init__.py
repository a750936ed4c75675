"""The report's figures. Each is one function of the findings, and returns None when it has nothing to show."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal

from matplotlib.figure import Figure

from rulloss.report.findings import Findings

Scope = Literal["variant", "dataset"]
Draw = Callable[[Findings], Figure | None]


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    scope: Scope
    draw: Draw


PLOTS: list[Plot] = []


def plot(scope: Scope) -> Callable[[Draw], Draw]:
    """The docstring is the caption. The findings are narrowed to one dataset, and for "variant" to one variant too."""

    def register(draw: Draw) -> Draw:
        PLOTS.append(Plot(draw.__name__.replace("_", "-"), " ".join((draw.__doc__ or "").split()), scope, draw))
        return draw

    return register


for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
