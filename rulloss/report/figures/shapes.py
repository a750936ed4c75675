"""Figures of why: the target's distribution, and the losses' shapes."""

import math

from matplotlib.figure import Figure

from rulloss.report.figures import plot
from rulloss.report.findings import Findings
from rulloss.report.style import label_rows, legend, look, panels, plain

LOSSES_PER_LINE = 7


@plot("variant")
def lean_and_bias(found: Findings) -> Figure | None:
    """The training targets; the lean that they predict for each loss, which is its best constant less their mean; and
    the bias measured, with its 95% interval. A model that explains much of the target leans far less."""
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
def loss_shapes(found: Findings) -> Figure | None:
    """One sample's part in a mean over 300, and its derivatives, with the target's range scaled to [−1, 1]. Losses
    differ in scale, so each curve is drawn over its own largest value; the view loss_shapes holds the values."""
    shapes = found["loss_shapes"].partition_by("loss")
    if not shapes:
        return None
    titles = {"contribution": "Contribution", "slope": "First derivative", "curvature": "Second derivative"}
    weighted = bool(shapes[0]["rul"].count())
    columns, lines = 3 + weighted, math.ceil(len(shapes) / LOSSES_PER_LINE)
    figure, axes = panels(lines, columns, 0.4 + 2.2 * lines + 0.2 * math.ceil(len(shapes) / 5))
    for index, shape in enumerate(shapes):
        style, own = look(shape["loss"][0], found.losses).line, axes[index * lines // len(shapes) * columns :]
        for panel, (name, title) in zip(own, titles.items(), strict=False):
            panel.plot(shape["error"], shape[name] / (shape[name].abs().max() or 1), **style)
            panel.set(title=f"{title} (× largest)", xlabel="Error (half-ranges)")
        if weighted:
            own[3].plot(shape["rul"], shape["weight"].round(9), **style)
            own[3].set(title="Weight (× that at the cap)", xlabel=f"True RUL ({plain(found.unit)})")
    legend(figure, [shape["loss"][0] for shape in shapes], found.losses)
    return figure
