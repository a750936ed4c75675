"""What the Prefect UI shows under Artifacts."""

import re
import time
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from rulloss.data.dataset import Dataset
from rulloss.report import formats
from rulloss.report.document import Document

PROGRESS_SECONDS = 5


def _key(study: str, what: str) -> str:
    """One key for every execution of a study, so that the UI shows them as versions of one artifact."""
    return f"{re.sub(r'[^a-z0-9]+', '-', study.lower()).strip('-') or 'study'}-{what}"


def show_ingest(datasets: list[Dataset]) -> None:
    text = formats.markdown_text
    if lines := [f"- **{text(dataset.name)}:** {text(note)}" for dataset in datasets for note in dataset.notes]:
        create_markdown_artifact("\n".join(lines), "ingest", "What ingest understood")


class ProgressArtifact:
    def __init__(self, study: str) -> None:
        self.id = cast("UUID", create_progress_artifact(0, _key(study, "progress"), "Training"))
        self.shown = time.monotonic()

    def show(self, share: float, words: str, last: bool = False) -> None:
        if last or time.monotonic() - self.shown > PROGRESS_SECONDS:
            self.shown = time.monotonic()
            update_progress_artifact(self.id, 100 * share, words)


def show_report(study: str, study_id: str, report: Document) -> None:
    for what in ("summary", "comparisons", "pooled", "stability", "claims"):
        rows = [
            ({} if what == "claims" else {"Data": section.title.partition(":")[0]})
            | row
            | ({"Scored": table.caption.partition(".")[0]} if what == "summary" else {})
            for section in report.sections
            for table in section.tables
            if table.name == what
            for row in table.rows
        ]
        if rows:
            columns = dict.fromkeys(column for row in rows for column in row)
            filled = [{column: row.get(column, "–") for column in columns} for row in rows]
            create_table_artifact(filled, _key(study, what), f"{what.capitalize()} of {study_id}")
    create_markdown_artifact(formats.markdown(report), _key(study, "report"), f"Report of {study_id}")
