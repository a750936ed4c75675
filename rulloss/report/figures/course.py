"""Figures of how training goes, and how it breaks."""

import math

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import PercentFormatter

from rulloss.report.figures import plot
from rulloss.report.findings import Findings, broken_examples
from rulloss.report.style import label_rows, legend, look, panels, plain
from rulloss.status import Status


@plot("variant")
def training_curves(found: Findings) -> Figure | None:
    """Learning and gradient curves, as medians over seeds. Losses differ in scale, so the gradient norm is shown
    over its own first epoch's."""
    epochs = found["epochs"].filter(pl.col("status") != Status.DIVERGED)
    if epochs.is_empty():
        return None
    data, prefix = ("Validation", "validation_") if epochs["validation_rmse"].count() else ("Training", "")
    first = pl.col("gradient_median").first().over("run_id", "fold")
    curves = {
        f"{data} RMSE ({plain(found.unit)})": pl.col(f"{prefix}rmse"),
        f"{data} bias ({plain(found.unit)})": pl.col(f"{prefix}bias"),
        "Median gradient norm (× first epoch's)": pl.col("gradient_median") / first,
        "Peak gradient norm (× that epoch's median)": pl.col("gradient_peak") / pl.col("gradient_median"),
        "Gradient from the worst 1% of samples (%)": 100 * pl.col("worst_gradient_share"),
        "Samples with no gradient (%)": 100 * pl.col("zero_gradient_share"),
    }
    medians = epochs.select("loss", "epoch", **curves).group_by("loss", "epoch", maintain_order=True).median()
    figure, axes = panels(2, 3, 5.2, sharex=True)
    for index, (panel, title) in enumerate(zip(axes, curves, strict=True)):
        for own in medians.partition_by("loss"):
            panel.plot(own["epoch"], own[title], **look(own["loss"][0], found.losses).line)
        panel.set(title=title, xlabel="Epoch" if index > 2 else None)
        panel.locator_params(axis="x", integer=True, nbins=5)
        if index > 1:
            panel.set_ylim(bottom=0, top=max(1, panel.get_ylim()[1]))
    legend(figure, medians["loss"].unique(maintain_order=True).to_list(), found.losses)
    return figure


_OUTCOMES = {
    "ok": ("#F4F4F4", "0"),
    "degraded": ("#FEC44F", "0"),
    "collapsed": ("#CC4C02", "1"),
    "diverged": ("#40160A", "1"),
}


@plot("dataset")
def stress_map(found: Findings) -> Figure | None:
    """Test RMSE under each stress, over the same loss's unstressed RMSE. A cell breaks when one seed diverges,
    collapses, or is degraded: above 1.5 times that RMSE."""
    maps = found["stress_cells"].partition_by("base_variant")[:4]
    if not maps:
        return None
    figure, axes = panels(len(maps), 1, sum(1.35 + 0.3 * cells["loss"].n_unique() for cells in maps))
    for panel, cells in zip(axes, maps, strict=True):
        losses, columns = (
            cells["loss"].unique(maintain_order=True).to_list(),
            cells.unique("variant", maintain_order=True),
        )
        for cell in cells.iter_rows(named=True):
            x, y, (fill, ink) = (
                columns["variant"].to_list().index(cell["variant"]),
                losses.index(cell["loss"]),
                _OUTCOMES[cell["outcome"]],
            )
            ratio = cell["rmse_ratio"]
            panel.add_patch(Rectangle((x - 0.47, y - 0.45), 0.94, 0.9, color=fill))
            panel.text(
                x,
                y,
                "NaN" if ratio is None else f"{ratio:.2f}" if ratio < 10 else f"{ratio:.2g}",
                ha="center",
                va="center",
                size=8,
                color=ink,
            )
        kinds = [
            f"Outliers, {'one' if c['outlier_sides'] == 1 else 'two'}-sided"
            if c["outliers"]
            else f"Learning rate, {'clipped' if c['clipped'] else 'no clipping'}"
            for c in columns.iter_rows(named=True)
        ]
        panel.set_xticks(
            range(len(columns)),
            [f"{o:.0%}" if o else f"×{f:g}" for f, o in columns.select("rate_factor", "outliers").rows()],
        )
        for kind in dict.fromkeys(kinds):
            places = [index for index, each in enumerate(kinds) if each == kind]
            panel.text(float(np.mean(places)), -0.7, kind, ha="center", va="bottom")
            if places[0]:
                panel.axvline(places[0] - 0.5, color="0.3", linewidth=0.8)
        for loss, grade in found["stability"].filter(variant=cells["base_variant"][0]).select("loss", "grade").rows():
            panel.text(len(columns) - 0.3, losses.index(loss), grade, va="center", weight="bold")
        panel.set(xlim=(-0.5, len(columns) - 0.5), xlabel=plain(cells["base_variant"][0]) if len(maps) > 1 else None)
        panel.spines[:].set_visible(False)
        label_rows(panel, losses)
    figure.legend(
        [Patch(color=fill) for fill, _ in _OUTCOMES.values()], list(_OUTCOMES), loc="outside lower center", ncols=4
    )
    return figure


@plot("dataset")
def breakdowns(found: Findings) -> Figure | None:
    """For each loss that broke, its broken run under the mildest learning rate. The mark is the epoch of the break."""
    runs = broken_examples(found["results"])
    if runs.is_empty():
        return None
    curves = {
        "rmse": f"Training RMSE ({plain(found.unit)})",
        "gradient_peak": "Peak gradient norm",
        "zero_gradient_share": "Samples with no gradient",
        "worst_gradient_share": "Gradient from the worst 1%",
    }
    figure, axes = panels(1, 4, 2.7 + 0.18 * math.ceil(len(runs) / 2), sharex=True)
    for run in runs.iter_rows(named=True):
        epochs, style = (
            found["epochs"].filter(run_id=run["run_id"]).unique("epoch", keep="first", maintain_order=True),
            look(run["loss"], found.losses),
        )
        label = plain(f"{run['loss']}, {run['variant']}: {run['status']}")
        for panel, name in zip(axes, curves, strict=True):
            at = [min(run["broke_at_epoch"], len(epochs)) - 1]
            panel.plot(
                epochs["epoch"],
                epochs[name],
                **(style.line | style.point),
                markevery=at,
                label=label if name == "rmse" else None,
            )
    for panel, (name, title) in zip(axes, curves.items(), strict=True):
        panel.set(title=title, xlabel="Epoch")
        panel.locator_params(axis="x", integer=True, nbins=4)
        if name.endswith("share"):
            panel.set_ylim(-0.03, 1.03)
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        elif 0 < panel.dataLim.y1 < math.inf:
            panel.set_yscale("log")
    figure.legend(loc="outside lower center", ncols=2, handlelength=3)
    return figure
