"""A study that has been run."""

from functools import cached_property
from io import StringIO
from pathlib import Path

import polars as pl
from rich.console import Console
from rich.text import Text

from rulloss.report import terminal
from rulloss.report.findings import Findings
from rulloss.storage import reports
from rulloss.storage.store import Store

_WIDTH = 120


class FinishedStudy:
    """Its tables are its rows of the views of the same names. Displayed, it shows its verdicts."""

    def __init__(self, store: Store, study_id: str) -> None:
        self._store, self.id = store, study_id
        self._found: Findings = reports.load_findings(store, study_id, with_runs=False)
        self.name, self.status, self.warnings = (
            self._found.study.name,
            self._found.study.status,
            self._found.study.warnings,
        )

    @property
    def comparisons(self) -> pl.DataFrame:
        return self._found["comparisons"]

    @property
    def pooled(self) -> pl.DataFrame:
        return self._found["pooled"]

    @property
    def policies(self) -> pl.DataFrame:
        return self._found["policies"]

    @property
    def summary(self) -> pl.DataFrame:
        return self._found["summary"]

    @property
    def recommendations(self) -> pl.DataFrame:
        return self._found["recommendations"]

    @property
    def results(self) -> pl.DataFrame:
        return self._found["results"]

    @cached_property
    def report(self) -> Path:
        """The path of report.html. A study that trained nothing writes it only now."""
        if not reports.page_of(self._store, self.id).exists():
            reports.write(self._store, reports.load_findings(self._store, self.id))
        return reports.page_of(self._store, self.id)

    def _shown(self) -> Console:
        console = terminal.plain_console(file=StringIO(), record=True, width=_WIDTH, force_jupyter=False)
        for warning in self.warnings:
            console.print(Text(terminal.printable(warning), "bold"))
        console.print(Text(f"{terminal.printable(self.name)}, study {self.id}"))
        for each in terminal.verdicts(self._found):
            console.print(each)
        return console

    def __repr__(self) -> str:
        return "\n".join(line.rstrip() for line in self._shown().export_text().splitlines())

    def _repr_html_(self) -> str:
        frame = '<pre style="line-height: 1.3; overflow-x: auto; white-space: pre">{code}</pre>'
        return self._shown().export_html(code_format=frame, inline_styles=True)
