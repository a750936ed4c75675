"""What the command line prints. Markup is off throughout, so that a user's text stays text."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rulloss.data.dataset import BUILT_IN
from rulloss.wording import counted, duration, number

if TYPE_CHECKING:
    from rulloss.report.findings import Findings
    from rulloss.storage.prune import Pruned
    from rulloss.storage.store import Store
    from rulloss.study.packs import Pack
    from rulloss.study.plan import Plan

console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
MAX_SECTIONS = 8
_STYLES = {"better": "bold blue", "worse": "bold red", "unstable": "bold red", "undecided": "dim"}


def printable(text: object) -> str:
    """Without the control characters by which a file's text could drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text))


def say(text: str, style: str = "") -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console.print(grid)


def starting(plan: "Plan", packs: list["Pack"], workers: int) -> None:
    total, new = len({planned.run_id for planned in plan.runs}), sum(len(pack.runs) for pack in packs)
    work = f"{new} to train on {counted(workers, f'{plan.device} worker')}" if new else "nothing to train"
    estimate = (
        f", about {duration(max(packs[0].seconds, sum(pack.seconds for pack in packs) / workers))}" if new else ""
    )
    say(f"{plan.study.name}: {counted(total, 'run')}, {total - new} stored, {work}{estimate}.")


def comparison(found: "Findings") -> None:
    """For each dataset and variant, a short table and the recommendation."""
    from rulloss.report.findings import advice

    sections = advice(found)
    for (dataset, variant), title, points in sections[:MAX_SECTIONS]:
        own = found.of(dataset=dataset, variant=variant)
        metrics = dict(own["recommendations"].select("metric", "title").rows())
        contrasts = {(row["loss"], row["metric"]): row for row in own["comparisons"].filter(factor="loss").to_dicts()}
        rows = []
        for mean in own["summary"].to_dicts():
            cells = [Text(number(mean.get(f"{metric}_mean"))) for metric in metrics]
            for cell, metric in zip(cells, metrics, strict=True):
                if row := contrasts.get((mean["loss"], metric)):
                    change = (
                        f" {row['difference'] / abs(row['baseline_value']):+6.1%}"
                        if row["difference"] is not None and row["baseline_value"]
                        else ""
                    )
                    cell.plain = number(row["value"]) + change
                    cell.append(f" {row['verdict']}", _STYLES.get(row["verdict"], ""))
            rows.append([mean["loss"], *cells])
        say(f"\n{title}", "bold")
        table(["loss", *metrics.values()], rows)
        for term, text in points:
            console.print(Text.assemble((f"{printable(term)}: ", "bold"), printable(text)))
    if len(sections) > MAX_SECTIONS:
        say(f"\nThe report has {len(sections) - MAX_SECTIONS} more.")


def verdicts(store: "Store", study_id: str, page: Path, skip_warnings: int = 0) -> None:
    from rulloss.storage import reports, studies

    found = reports.load_findings(store, study_id, with_runs=False)
    for dataset, change in found["changes"].select("dataset", "change").head(12).rows():
        say(f"{dataset}: {change}" if dataset else change)
    comparison(found)
    say("")
    for warning in found.study["warnings"][skip_warnings:]:
        say(warning, "bold yellow")
    if found.study["simulated"]:
        say("SIMULATED DATA was used: see the top of the report.", "bold yellow")
    if tally := found["claims"]["verdict"].value_counts(sort=True).rows():
        say(
            "Published and stated claims: "
            + ", ".join(f"{count} {verdict}" for verdict, count in tally)
            + " (the view claims)."
        )
    default = Path(os.environ.get("RULLOSS_STORE", "rulloss-store")).resolve() == store.root
    where = "" if default else f" --store {shlex.quote(str(store.root))}"
    for run in list(studies.recommended_runs(store, study_id).values())[:MAX_SECTIONS]:
        if run["dataset"] not in BUILT_IN:
            say(f"Use:    {_command()} predict{where} {run['run_id'][:10]} FILE   ({run['dataset']}, {run['loss']})")
    columns = "dataset, loss, metric, difference, low, high, verdict"
    say(f"Report: {page}")
    say(f"Try:    {_command()} sql{where} \"SELECT {columns} FROM comparisons WHERE study_id = '{study_id}'\"")


def pruned(gone: "Pruned", dry_run: bool) -> None:
    if dry_run and gone.executions:
        rows = []
        for each in reversed(gone.executions):
            named = (each.state[name] for name in ("study_id", "name", "status"))
            rows.append([*named, ", ".join(each.datasets), len(each.run_ids.intersection(gone.run_ids))])
        table(["execution", "name", "status", "datasets", "its runs that go"], rows)
    if dry_run and gone.run_ids:
        say(f"Runs: {' '.join(run_id[:10] for run_id in gone.run_ids)}")
    what = f"{counted(len(gone.executions), 'execution')} and {counted(len(gone.run_ids), 'run')}"
    say(f"{'Would remove' if dry_run else 'Removed'} {what}, {gone.size / 1e6:,.1f} MB.")


def _command() -> str:
    """As the user can type it: after `make run`, it is not on the PATH."""
    script = Path(sys.executable).with_name("rulloss")
    return (
        "rulloss" if shutil.which("rulloss") else shlex.quote(min(str(script), f"./{os.path.relpath(script)}", key=len))
    )
