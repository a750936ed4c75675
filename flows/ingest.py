"""The ingest flow."""

from dataclasses import asdict
from typing import Any

from prefect import flow
from prefect.states import Failed, State

from rulloss.engine.ingesting import Staged
from rulloss.engine.seams import Step
from rulloss.tasks.artifacts import show_ingest
from rulloss.tasks.steps import Tasks


def store_as_task(staged: Staged) -> None:
    def store() -> None:
        staged.store()
        show_ingest(staged.datasets)

    Tasks().call(Step("store", f"store {staged.request.kind}", store))


def ingest_staged(staged: Staged) -> None:
    """As a flow run of its own. The source has been read already, so its parameters are only for the record."""
    request = staged.request

    @flow(name="ingest", flow_run_name=f"ingest {request.name or request.kind}", validate_parameters=False)
    def ingest(source: dict[str, Any]) -> None:
        store_as_task(staged)

    ingest({name: value for name, value in asdict(request).items() if value})


def report_bad_source(name: str, warning: str) -> None:
    """As a failed run of the flow `ingest`, which an automation can tell someone of. The study goes on."""

    @flow(name="ingest", flow_run_name=f"ingest {name}")
    def ingest(dataset: str) -> State:
        return Failed(message=warning)

    ingest(name, return_state=True)
