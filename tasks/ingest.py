"""Storing what was read."""

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from rulloss.engine.gathering import Staged
from rulloss.report.formats import markdown_text
from rulloss.storage import datasets
from rulloss.storage.store import locked


@task(name="store", task_run_name="store {staged.source.kind}", tags=["last"], cache_policy=NO_CACHE)
def store_datasets(staged: Staged) -> None:
    store = staged.store
    with locked(store.locks / "ingest"):
        # What was read is merged with what was stored then, so another ingest since means reading again.
        now = datasets.version(store)
        if any(now.get(dataset.name) != staged.version.get(dataset.name) for dataset in staged.datasets):
            if staged.source.name and not staged.asked:
                # A study's own reading must not replace what its owner has just ingested under that name.
                return
            staged.read()
        for dataset in staged.datasets:
            datasets.save(store, dataset)
    lines = [
        f"- **{markdown_text(dataset.name)}:** {markdown_text(note)}"
        for dataset in staged.datasets
        for note in dataset.notes
    ]
    if lines:
        create_markdown_artifact("\n".join(lines), "ingest", "What ingest understood")
