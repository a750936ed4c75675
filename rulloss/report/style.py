"""One look for every figure, and one colour for each loss throughout."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

WIDTH = 9.5
RC: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",
    "svg.hashsalt": "rulloss",
}
# Okabe and Ito's colours, then Paul Tol's. No 15 colours are distinct to every eye, so dashes and markers differ too.
_COLOURS = {
    "mse": "#000000",
    "mae": "#E69F00",
    "linear_weighted": "#56B4E9",
    "exponential_weighted": "#009E73",
    "huber": "#0072B2",
    "nasa_score": "#D55E00",
    "soft_asymmetric": "#CC79A7",
    "nasa_tangent": "#882255",
    "log_cosh": "#999933",
    "pinball": "#332288",
    "linex": "#44AA99",
    "cauchy": "#888888",
    "tukey": "#AA4499",
    "barron": "#117733",
    "focal": "#DDCC77",
}
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv"


@dataclass(frozen=True)
class Look:
    color: str
    linestyle: Any
    marker: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.color, "linestyle": self.linestyle}

    @property
    def point(self) -> dict[str, Any]:
        return {"color": self.color, "marker": self.marker, "markersize": 5}


def look(loss: str, losses: list[str]) -> Look:
    """A built-in loss looks the same in every study. Any other takes a look that this study leaves free."""
    names = list(_COLOURS)
    # The darker colours first, and those of the core losses last.
    free = [index for index in (7, 9, 13, 12, 10, 8, 11, 14, 6, 5, 4, 3, 2, 1, 0) if names[index] not in losses]
    others = [each for each in losses if each not in names]
    index = (
        names.index(loss)
        if loss in names
        else [*free, *range(len(names), len(names) + len(others))][others.index(loss)]
    )
    return Look(_COLOURS[names[index % len(names)]], _DASHES[index % len(_DASHES)], _MARKERS[index % len(_MARKERS)])


def plain(text: str) -> str:
    """Matplotlib would read a pair of dollar signs as a formula."""
    return (text if len(text) <= 60 else text[:59] + "…").replace("$", r"\$")


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def legend(figure: Figure, shown: list[str], losses: list[str]) -> None:
    handles = [Line2D([], [], **look(loss, losses).line) for loss in shown]
    figure.legend(
        handles, list(map(plain, shown)), loc="outside lower center", ncols=min(len(shown), 5), handlelength=3
    )


def label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), list(map(plain, labels)))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
