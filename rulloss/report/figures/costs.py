"""Figures of what a model saves."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from rulloss.report.figures import plot
from rulloss.report.findings import Findings, metric_title
from rulloss.report.style import legend, look, panels, plain

MAX_PANELS = 3


@plot("variant")
def cost_against_threshold(found: Findings) -> Figure | None:
    """The cost rate of replacing each unit when its prediction falls to a threshold, over that of a perfect policy.
    Further left, units fail; further right, life is thrown away. A mark is the threshold to use."""
    by_metric = [part for part in found["cost_curves"].partition_by("metric") if part["threshold"].n_unique() > 1]
    if not (by_metric := by_metric[:MAX_PANELS]):
        return None
    figure, axes = panels(1, len(by_metric), 3.8)
    for panel, curves in zip(axes, by_metric, strict=True):
        policies = found["policies"].filter(metric=curves["metric"][0])
        rates = dict(policies.filter(pl.col("loss").is_null()).select("policy", "cost_rate").rows())
        for (loss,), curve in curves.group_by("loss", maintain_order=True):
            style, chosen = look(loss, found.losses), policies.filter(loss=loss)["threshold"].drop_nulls()
            panel.plot(curve["threshold"], curve["cost_rate"] / rates["perfect"], **style.line)
            mark = curve.filter(pl.col("threshold").is_in(chosen.implode()))
            panel.plot(mark["threshold"], mark["cost_rate"] / rates["perfect"], **style.point, linestyle="")
        for place, (name, rate) in enumerate(rates.items()):
            panel.axhline(level := rate / rates["perfect"], color="0.5", linewidth=0.8, zorder=0)
            across = panel.get_yaxis_transform()
            panel.text(0.25 + 0.25 * place, level, name, size=8, color="0.35", va="bottom", transform=across)
        top = 1.4 * max(rates.values()) / rates["perfect"]
        panel.set(title=plain(metric_title(curves["metric"][0])), yscale="log", ylim=(0.95, top))
        panel.set(xlabel=f"Threshold ({plain(found.unit)})", ylabel="Cost rate over a perfect policy's")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5) if top < 50 else (1, 3)))
        panel.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    legend(figure, by_metric[0]["loss"].unique(maintain_order=True).to_list(), found.losses)
    return figure
