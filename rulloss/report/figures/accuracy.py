"""Figures of how well each loss does."""

import math

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rulloss.report.figures import plot
from rulloss.report.findings import Findings, metric_title, thinned
from rulloss.report.style import label_rows, look, panels, plain
from rulloss.scoring.metrics import BANDS, METRICS

MAX_PANELS = 16


def _forest(found: Findings, rows: pl.DataFrame, label: pl.Expr, against: str) -> Figure | None:
    rows = rows.drop_nulls("verdict").with_columns(label=label)
    if rows.is_empty():
        return None
    labels, by_metric = rows["label"].unique(maintain_order=True).to_list()[:40], rows.partition_by("metric")
    columns = min(3, len(by_metric))
    lines = math.ceil(len(by_metric) / columns)
    figure, axes = panels(lines, columns, lines * (1.1 + 0.3 * len(labels)), sharey=True)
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
            + (f"\n({plain(found.unit)})" if metric and metric.in_target_unit else "")
        )
        panel.xaxis.set_major_locator(MaxNLocator(4))
        label_rows(panel, labels)
    for spare in axes[len(by_metric) :]:
        spare.remove()
    return figure


@plot("variant")
def differences(found: Findings) -> Figure | None:
    """Each loss's difference from the baseline, with its 95% interval over fits and units. A filled mark is a
    difference that is still shown after Holm's correction."""
    rows = found["comparisons"].filter(factor="loss")
    return _forest(found, rows, pl.col("loss"), "".join(rows["baseline"].head(1)))


@plot("variant")
def predicted_against_true(found: Findings) -> Figure | None:
    """Predicted against true values for each loss's first seed, on {test}. Above the diagonal is too high; for
    RUL, late."""
    runs = found["predictions"].partition_by("loss")[:MAX_PANELS]
    if not runs:
        return None
    columns = min(4, len(runs)) if len(runs) < 13 else 5
    lines = math.ceil(len(runs) / columns)
    figure, axes = panels(lines, columns, 0.4 + lines * 8.6 / max(columns, 2.5), sharex=True, sharey=True)
    low, high = np.quantile(runs[0]["truth"], [0, 1])
    for panel, run in zip(axes, runs, strict=False):
        points, many = thinned(run), len(run) > 500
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
def error_by_range(found: Findings) -> Figure | None:
    """RMSE in each range of the true value, on {test}, as a mean and SD over seeds. It shows what a weighted
    loss buys, and where it pays."""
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


@plot("dataset")
def setting_differences(found: Findings) -> Figure | None:
    """Each variant's difference from the one that differs only in that setting, with its 95% interval."""
    rows = found["comparisons"].filter(pl.col("factor") != "loss")
    return _forest(found, rows, pl.format("{}: {}", "variant", "loss"), "reference")
