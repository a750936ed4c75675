"""Text for a terminal or a notebook. Markup is off throughout, so that a user's text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from rulloss.wording import number

if TYPE_CHECKING:
    from rulloss.report.findings import Findings

MAX_SECTIONS = 8
WARNING = "bold yellow"
_STYLES = {"better": "bold blue", "worse": "bold red", "unstable": "bold red", "undecided": "dim"}


def plain_console(**options: Any) -> Console:
    return Console(markup=False, highlight=False, emoji=False, **options)


def printable(text: object) -> str:
    """Without the control characters by which a file's text could drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text))


def say(console: Console, text: str, style: str = "") -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def grid(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return table


def _cell(value: str, difference: float | None, base: float | None, verdict: str | None) -> Text:
    change = f" {difference / abs(base):+6.1%}" if difference is not None and base else ""
    return Text.assemble(value + change, (f" {verdict}", _STYLES.get(verdict or "", "")))


def _verdict_grid(found: "Findings") -> Iterator[RenderableType]:
    """For one dataset and variant."""
    from rulloss.report.findings import ACROSS_FOLDS

    metrics, across = dict(found["recommendations"].select("metric", "title").rows()), found.across_folds
    columns = "loss", "metric", "value", "difference", "baseline_value", "verdict"
    contrasts = found["comparisons"].filter(factor="loss").select(columns).rows()
    cells = {(loss, metric): _cell(number(value), *rest) for loss, metric, value, *rest in contrasts}
    # A metric with a parameter has no column, so its baseline's figure is only here.
    bases = found["comparisons"].filter(factor="loss").select("baseline", "metric", "baseline_value").rows()
    cells |= {(loss, metric): Text(number(value)) for loss, metric, value in bases if value is not None}
    rates = found["policies"].select("loss", "metric", "cost_rate").rows()
    cells = {(loss, metric): Text(number(rate)) for loss, metric, rate in rates} | cells
    rows = [
        [
            mean["loss"],
            *(cells.get((mean["loss"], m)) or number(mean.get(f"{'cv_' * across}{m}_mean")) for m in metrics),
            *[number(mean["rmse_mean"])] * across,
        ]
        for mean in found["summary"].iter_rows(named=True)
    ]
    yield grid(["loss", *metrics.values(), *["RMSE*"] * across], rows)
    if across:
        yield Text(f"Verdicts are of {ACROSS_FOLDS}. *On {found.test_figures}.", "dim")


def _pooled_grids(found: "Findings") -> Iterator[RenderableType]:
    from rulloss.report.findings import metric_title, pooled_sections

    for title, part in pooled_sections(found)[:MAX_SECTIONS]:
        rows = [
            [own["loss"][0], *(_cell("", d and d / 100, 1, v) for d, v in own.select("difference", "verdict").rows())]
            for own in part.partition_by("loss")
        ]
        yield Text(f"\n{printable(title)}, against {printable(part['baseline'][0])}", "bold")
        yield grid(["loss", *map(metric_title, part["metric"].unique(maintain_order=True))], rows)


def verdicts(found: "Findings", program: str = "rulloss") -> Iterator[RenderableType]:
    """What changed, and then for each dataset and variant a short table and the recommendation."""
    from rulloss.report.findings import advice

    for dataset, change in found["changes"].select("dataset", "change").head(12).rows():
        yield Text(printable(f"{dataset}: {change}" if dataset else change))
    for own in found["live_errors"].head(MAX_SECTIONS).iter_rows(named=True):
        live = f"; RMSE {number(own['rmse'])} over {own['checked']:,} checked, expected {number(own['expected'])}"
        yield Text(printable(f"{own['dataset']}: {own['issued']:,} new forecasts" + live * bool(own["checked"])))
    sections = advice(found)
    for (dataset, variant), title, points in sections[:MAX_SECTIONS]:
        yield Text(f"\n{printable(title)}", "bold")
        yield from _verdict_grid(found.of(dataset=dataset, variant=variant))
        for term, text in points:
            yield Text.assemble(
                (f"{printable(term)}: ", "bold"), printable(text.replace(": rulloss run", f": {program} run"))
            )
    if len(sections) > MAX_SECTIONS:
        yield Text(f"\nThe report has {len(sections) - MAX_SECTIONS} more.")
    yield from _pooled_grids(found)
