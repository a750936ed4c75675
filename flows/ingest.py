"""The ingest flow."""

from dataclasses import asdict
from typing import Any

from prefect import flow
from prefect.states import Failed, State

from rulloss.engine.gathering import Staged
from rulloss.tasks.ingest import store_datasets


def ingest_staged(staged: Staged) -> None:
    """As a flow run of its own. The source has been read already, so its parameters are only for the record."""

    @flow(name="ingest", flow_run_name=f"ingest {staged.source.name or staged.source.kind}", validate_parameters=False)
    def ingest(source: dict[str, Any]) -> None:
        store_datasets(staged)

    ingest({name: value for name, value in asdict(staged.source).items() if value})


def report_bad_source(name: str, warning: str) -> None:
    """As a failed run of the flow `ingest`, which an automation can tell someone of. The study goes on."""

    @flow(name="ingest", flow_run_name=f"ingest {name}")
    def ingest(dataset: str) -> State:
        return Failed(message=warning)

    ingest(name, return_state=True)
