"""The report's figures. Each is one function of the findings, and returns None when it has nothing to show."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rulloss.metrics import BANDS, METRICS
from rulloss.report.findings import Findings, broken_examples
from rulloss.report.style import label_rows, legend, look, metric_title, panels, plain

Scope = Literal["variant", "dataset"]
Draw = Callable[[Findings], Figure | None]
MAX_POINTS, MAX_PANELS = 2000, 16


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


def _forest(found: Findings, rows: pl.DataFrame, label: pl.Expr, against: str) -> Figure | None:
    rows = rows.drop_nulls("verdict").with_columns(label=label)
    if rows.is_empty():
        return None
    labels, by_metric = rows["label"].unique(maintain_order=True).to_list()[:40], rows.partition_by("metric")
    columns = min(3, len(by_metric))
    lines = math.ceil(len(by_metric) / columns)
    figure, axes = panels(lines, columns, lines * (0.95 + 0.3 * len(labels)), sharey=True)
    for panel, part in zip(axes, by_metric, strict=False):
        metric = METRICS.get(part["metric"][0])
        panel.axvline(0, color="0.4", linewidth=0.8)
        for row in part.filter(pl.col("label").is_in(labels)).iter_rows(named=True):
            place, style, decided = (
                labels.index(row["label"]),
                look(row["loss"], found.losses),
                row["verdict"] in ("better", "worse"),
            )
            if row["verdict"] != "unstable":
                panel.plot([row["low"], row["high"]], [place, place], color=style.color)
                panel.plot([row["difference"]], [place], **style.point, markerfacecolor=None if decided else "white")
            weight, colour = ("bold", "0") if decided or row["verdict"] == "unstable" else ("normal", "0.4")
            panel.text(
                1.02,
                place,
                row["verdict"],
                transform=panel.get_yaxis_transform(),
                va="center",
                size=8,
                weight=weight,
                color=colour,
            )
        panel.set_title(f"{plain(metric_title(part['metric'][0]))} ({metric.better if metric else 'lower'} is better)")
        panel.set_xlabel(
            f"Difference from {plain(against)}"
            + (f" ({plain(found.unit)})" if metric and metric.in_target_unit else "")
        )
        panel.xaxis.set_major_locator(MaxNLocator(4))
        label_rows(panel, labels)
    for spare in axes[len(by_metric) :]:
        spare.remove()
    return figure


@plot("variant")
def differences(found: Findings) -> Figure | None:
    """Each loss's difference from the baseline, with its 95% interval over seeds and units. A filled mark is a
    difference that is still shown after Holm's correction."""
    rows = found["comparisons"].filter(factor="loss")
    return _forest(found, rows, pl.col("loss"), "".join(rows["baseline"].head(1)))


@plot("variant")
def predicted_against_true(found: Findings) -> Figure | None:
    """Predicted against true values for each loss's first seed. Above the diagonal is too high; for RUL, late."""
    runs = found["predictions"].partition_by("loss")[:MAX_PANELS]
    if not runs:
        return None
    columns = min(4, max(3, len(runs))) if len(runs) < 13 else 5
    lines = math.ceil(len(runs) / columns)
    figure, axes = panels(lines, columns, 0.4 + lines * 8.6 / columns, sharex=True, sharey=True)
    low, high = np.quantile(runs[0]["truth"], [0, 1])
    for panel, run in zip(axes, runs, strict=False):
        points, many = run.gather_every(math.ceil(len(run) / MAX_POINTS)), len(run) > 500
        panel.axline((low, low), slope=1, color="0.6", linewidth=0.8)
        colour = look(run["loss"][0], found.losses).color
        panel.plot(
            points["truth"],
            points["prediction"],
            ".",
            color=colour,
            markersize=2 if many else 5,
            alpha=0.35 if many else 0.7,
            rasterized=many,
        )
        span = (low - 0.05 * (high - low), high + 0.05 * (high - low))
        panel.set(title=plain(run["loss"][0]), xlim=span, ylim=span)
        panel.locator_params(nbins=4)
    for index in range(len(runs), len(axes)):
        axes[index].remove()
        axes[index - columns].tick_params(labelbottom=True)
    figure.supxlabel(f"True ({plain(found.unit)})", size=9)
    figure.supylabel(f"Predicted ({plain(found.unit)})", size=9)
    return figure


@plot("variant")
def training_curves(found: Findings) -> Figure | None:
    """Learning and gradient curves, as medians over seeds. Losses differ in scale, so the gradient norm is shown
    over its own first epoch's."""
    epochs = found["epochs"].filter(pl.col("status") != "diverged")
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


@plot("variant")
def error_by_range(found: Findings) -> Figure | None:
    """RMSE in each range of the true value, as a mean and SD over seeds. It shows what a weighted loss buys, and
    where it pays."""
    summary, scale = found["summary"], next(iter(found["study_datasets"]["scale"]), 1.0)
    ranges = {
        name: f"RUL {low * scale:.4g}" + (f"–{high * scale:.4g}" if high < math.inf else " and above")
        for name, (low, high) in BANDS.items()
    }
    ranges |= {"rmse_low_tail": "Lowest tenth of true values", "rmse_high_tail": "Highest tenth of true values"}
    ranges = {name: title for name, title in ranges.items() if summary[f"{name}_mean"].count()}
    if not ranges:
        return None
    figure, axes = panels(1, len(ranges), 0.9 + 0.25 * len(summary), sharey=True)
    for panel, (name, title) in zip(axes, ranges.items(), strict=True):
        for place, (loss, mean, sd) in enumerate(summary.select("loss", f"{name}_mean", f"{name}_sd").rows()):
            if mean is not None:
                panel.errorbar(mean, place, xerr=sd, **look(loss, found.losses).point)
        panel.set(title=title, xlabel=f"RMSE ({plain(found.unit)})")
        panel.locator_params(axis="x", nbins=4)
        label_rows(panel, summary["loss"].to_list())
    return figure


@plot("variant")
def lean_and_bias(found: Findings) -> Figure | None:
    """The training targets; the lean that they predict for each loss, which is its best constant less their mean; and
    the bias measured, with its 95% interval. A model that explains much of the target leans far less than a constant."""
    if found["distributions"].is_empty():
        return None
    target, leans, unit = found["distributions"].row(0, named=True), found["leans"], plain(found.unit)
    figure, (shape, lean, bias) = panels(1, 3, max(2.7, 1 + 0.25 * len(leans)), width_ratios=[1.5, 1, 1])
    centres = target["bin_centres"]
    shape.fill_between(centres, target["density"], step="mid", color="0.8", linewidth=0, label="Targets")
    shape.plot(centres, target["gaussian"], color="0.1", label="Gaussian")
    shape.plot(centres, target["two_gaussians"], color="0.35", linestyle=":", label="Two Gaussians")
    title = f"Skewness {target['skewness']:.2f}, excess kurtosis {target['excess_kurtosis']:.2f}"
    shape.set(title=title, xlabel=f"Target ({unit})", ylabel="Density", ylim=(0, None))
    shape.legend(fontsize=8)
    for place, row in enumerate(leans.iter_rows(named=True)):
        style = look(row["loss"], found.losses)
        lean.barh(place, row["lean"], 0.6, color=style.color)
        bias.plot([row["bias_low"], row["bias_high"]], [place, place], color=style.color)
        bias.plot([row["bias"]], [place], **style.point)
    for panel, title, labels in (
        (lean, "Lean expected", leans["loss"].to_list()),
        (bias, "Bias measured", [""] * len(leans)),
    ):
        panel.axvline(0, color="0.4", linewidth=0.8)
        panel.set(title=title, xlabel=unit)
        panel.locator_params(axis="x", nbins=4)
        label_rows(panel, labels)
    return figure


@plot("dataset")
def setting_differences(found: Findings) -> Figure | None:
    """Each variant's difference from the one that differs only in that setting, with its 95% interval."""
    rows = found["comparisons"].filter(pl.col("factor") != "loss")
    return _forest(found, rows, pl.format("{}: {}", "variant", "loss"), "its reference")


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


@plot("dataset")
def loss_shapes(found: Findings) -> Figure | None:
    """One sample's part in a mean over 300, and its derivatives, with the target's range scaled to [−1, 1]. Losses
    differ in scale, so each curve is drawn over its own largest value; the view loss_shapes holds the values."""
    shapes = found["loss_shapes"].partition_by("loss")
    if not shapes:
        return None
    titles = {"contribution": "Contribution", "slope": "First derivative", "curvature": "Second derivative"}
    weighted = bool(shapes[0]["rul"].count())
    figure, axes = panels(1, 3 + weighted, 2.6 + 0.2 * math.ceil(len(shapes) / 5))
    for shape in shapes:
        style = look(shape["loss"][0], found.losses).line
        for panel, (name, title) in zip(axes, titles.items(), strict=False):
            panel.plot(shape["error"], shape[name] / (shape[name].abs().max() or 1), **style)
            panel.set(title=f"{title} (× largest)", xlabel="Error (half-ranges)")
        if weighted:
            axes[3].plot(shape["rul"], shape["weight"].round(9), **style)
            axes[3].set(title="Weight (× that at the cap)", xlabel=f"True RUL ({plain(found.unit)})")
    legend(figure, [shape["loss"][0] for shape in shapes], found.losses)
    return figure
