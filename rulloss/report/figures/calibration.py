"""Figures of how well the quantiles hold."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rulloss.report.figures import plot
from rulloss.report.findings import Findings
from rulloss.report.style import legend, look, panels


@plot("variant")
def calibration(found: Findings) -> Figure | None:
    """On the verdicts' evidence: how far the share of truths under each calibrated quantile is from its level, and how
    many the 90% interval holds in each tenth of the predicted value. At a cap, an interval can't miss upwards."""
    if (points := found["calibration"]).is_empty():
        return None
    figure, (by_level, by_tenth) = panels(1, 2, 3.4)
    for (loss,), own in points.group_by("loss", maintain_order=True):
        style, levels, tenths = look(loss, found.losses), own.filter(by="level"), own.filter(by="tenth")
        by_level.plot(levels["at"], levels["share"] - levels["at"], **style.line)
        by_tenth.plot(tenths["at"], tenths["share"], **style.line, marker=style.marker, markersize=4)
    by_level.set(xlabel="Level of the quantile", ylabel="Truths below it, less the level", xlim=(0, 1))
    by_tenth.set(xlabel="Tenth of the predicted value", ylabel="Truths within the 90% interval", xticks=range(1, 11))
    for panel, aim in ((by_level, 0), (by_tenth, 0.9)):
        panel.axhline(aim, color="0.6", linewidth=0.8, zorder=0)
        panel.axhspan(aim - 0.05, aim + 0.05, color="0.95", zorder=-1)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, points["loss"].unique(maintain_order=True).to_list(), found.losses)
    return figure
