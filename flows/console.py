"""What the command line prints."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from rulloss.report import terminal
from rulloss.report.terminal import WARNING, plain_console
from rulloss.storage.store import DEFAULT_STORE, Store
from rulloss.wording import counted

if TYPE_CHECKING:
    from rulloss.report.findings import Findings
    from rulloss.storage.prune import Pruned

console = plain_console(width=None if sys.stdout.isatty() else 160)
errors = plain_console(stderr=True, soft_wrap=True)


def say(text: str, style: str = "") -> None:
    terminal.say(console, text, style)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console.print(terminal.grid(columns, rows))


def comparison(found: "Findings") -> None:
    for each in terminal.verdicts(found, _command()):
        # A command in a line of text must stay whole.
        console.print(each, soft_wrap=isinstance(each, Text))


def verdicts(store: Store, study_id: str, skip_warnings: int = 0) -> None:
    from rulloss.storage import cautions, reports, studies
    from rulloss.storage.sources.source import SOURCES, providers

    comparison(found := reports.load_findings(store, study_id, with_runs=False))
    say("")
    for warning in found.study.warnings[skip_warnings:]:
        say(warning, WARNING)
    if found.study.simulated:
        say("SIMULATED DATA was used: see the top of the report.", WARNING)
    if tally := found["claims"]["verdict"].value_counts(sort=True).rows():
        counts = ", ".join(f"{count} {verdict}" for verdict, count in tally)
        say(f"Published and stated claims: {counts} (the view claims).")
    default = Path(os.environ.get("RULLOSS_STORE", DEFAULT_STORE)).resolve() == store.root
    where = "" if default else f" --store {shlex.quote(str(store.root))}"
    built_in = providers().keys() - SOURCES["declared"].datasets.keys()
    loss_of = dict(found["results"].select("run_id", "loss").rows())
    for dataset, run_id in list(studies.recommended_runs(store, study_id).items())[: terminal.MAX_SECTIONS]:
        if dataset not in built_in:
            if caution := cautions.caution(store, run_id, [study_id]):
                say(f"{dataset}: {caution}", WARNING)
            model = dataset if studies.latest_with(store, dataset) == study_id else run_id[:10]
            say(f"Use:    {_command()} predict{where} {model} FILE   ({loss_of[run_id]}, run {run_id[:10]})")
    columns = "dataset, loss, metric, difference, low, high, verdict"
    say(f"Report: {reports.page_of(store, study_id)}")
    say(f"Try:    {_command()} sql{where} \"SELECT {columns} FROM comparisons WHERE study_id = '{study_id}'\"")


def pruned(gone: "Pruned", dry_run: bool) -> None:
    if dry_run and gone.executions:
        rows = []
        for each in reversed(gone.executions):
            named = each.state.study_id, each.state.name, each.state.status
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
