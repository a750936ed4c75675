"""The tasks that end a study: its analysis, and its report."""

import json
import re
from pathlib import Path

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from rulloss.evaluation import changes
from rulloss.evaluation.analysis import analyse
from rulloss.evaluation.trials import Row
from rulloss.report import formats
from rulloss.report.document import document
from rulloss.storage import reports, studies
from rulloss.tasks.training import Ledger


def artifact_key(study: str, what: str) -> str:
    """One key for every execution of a study, so that the UI shows them as versions of one artifact."""
    return f"{re.sub(r'[^a-z0-9]+', '-', study.lower()).strip('-') or 'study'}-{what}"


def _changes(ledger: Ledger, tables: changes.Tables) -> list[Row]:
    store, study = ledger.store, ledger.plan.study

    def alike(study_id: str) -> bool:
        state = studies.state(store, study_id)
        return state["name"] == study.name and json.loads(state["settings"] or "{}").get("options", {}) == study.options

    if (last := next(filter(alike, reversed(studies.analysed(store))), None)) is None:
        return [{"kind": "none", "change": "This is the study's first execution, so there is nothing to compare with."}]
    before = {view: table.to_dicts() for view, table in studies.analysis(store, last).items()}
    return changes.since(before, tables) or [
        {"kind": "none", "change": f"No data, metric or verdict has changed since {last}."}
    ]


@task(name="analyse", task_run_name="compare and analyse", cache_policy=NO_CACHE)
def analyse_study(ledger: Ledger, rechecks: list[Row]) -> None:
    tables = analyse(ledger.plan, ledger.trials())
    if ledger.plan.study.refresh:
        tables["changes"] = _changes(ledger, tables) + rechecks
    studies.save_analysis(ledger.store, ledger.study_id, tables)


@task(name="publish", task_run_name="publish the report", tags=["last"], cache_policy=NO_CACHE)
def publish(ledger: Ledger) -> Path:
    name = ledger.plan.study.name
    report = document(reports.load_findings(ledger.store, ledger.study_id))
    page = reports.save(ledger.store, ledger.study_id, formats.files(report))
    for what in ("summary", "comparisons", "stability", "claims"):
        rows = [
            ({} if what == "claims" else {"Data": section.title.partition(":")[0]}) | row
            for section in report.sections
            for table in section.tables
            if table.name == what
            for row in table.rows
        ]
        if rows:
            columns = dict.fromkeys(column for row in rows for column in row)
            create_table_artifact(
                [{c: row.get(c, "–") for c in columns} for row in rows],
                artifact_key(name, what),
                f"{what.capitalize()} of {ledger.study_id}",
            )
    create_markdown_artifact(formats.markdown(report), artifact_key(name, "report"), f"Report of {ledger.study_id}")
    return page
