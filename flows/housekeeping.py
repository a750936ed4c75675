"""Keeping Prefect's records true: no run stays running once its process is gone, and none is lost at exit."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.states import Crashed

from rulloss.storage.prune import to_forget
from rulloss.storage.store import Store, abandoned, leased

SETTLE_SECONDS = 15
_LIVE = {"type": {"any_": [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]}}
_ENDED = {"type": {"any_": [StateType.CRASHED, StateType.CANCELLED, StateType.FAILED, StateType.COMPLETED]}}
_GONE = "Its process is gone."


def _flow_runs(**conditions: object) -> FlowRunFilter:
    return FlowRunFilter.model_validate(conditions)


def _vouch_for(run: FlowRun) -> None:
    """Let automations see the run's next state at once.

    The server holds back a state's event, for 15 minutes, until it has seen one with the id of the state before. A
    server that has restarted since has not.
    """
    resource = {"prefect.resource.id": f"prefect.flow-run.{run.id}", "prefect.resource.name": run.name}
    emit_event("rulloss.process.gone", resource, id=run.state_id)


def sweep(store: Store) -> None:
    with get_client(sync_client=True) as client:
        for lease in abandoned(store.locks.glob("process-*")):
            tags = {"all_": [lease.name]}
            for run in client.read_flow_runs(flow_run_filter=_flow_runs(tags=tags, state=_LIVE)):
                _vouch_for(run)
                client.set_flow_run_state(run.id, Crashed(message=_GONE), force=True)
            # Nights that a dead `serve` missed are not made up for.
            for run in client.read_flow_runs(
                flow_run_filter=_flow_runs(tags=tags, state={"type": {"any_": ["SCHEDULED"]}})
            ):
                if run.auto_scheduled:
                    client.delete_flow_run(run.id)
        ours = FlowFilter.model_validate({"name": {"any_": ["study", "ingest"]}})
        broken = _flow_runs(state={"type": {"any_": [StateType.CRASHED, StateType.CANCELLED]}})
        live = TaskRunFilter.model_validate({"state": _LIVE})
        for task_run in client.read_task_runs(flow_filter=ours, flow_run_filter=broken, task_run_filter=live):
            client.set_task_run_state(task_run.id, Crashed(message=_GONE), force=True)


def _settled(client: SyncPrefectClient, tag: str) -> bool:
    """Every flow ends with a task that stores or publishes, and the server records tasks in order."""
    own = _flow_runs(tags={"all_": [tag]})
    if client.read_task_runs(
        flow_run_filter=own, task_run_filter=TaskRunFilter.model_validate({"state": _LIVE}), limit=1
    ):
        return False
    runs = client.read_flow_runs(flow_run_filter=own)
    last = TaskRunFilter.model_validate({"tags": {"all_": ["last"]}, "state": _ENDED})
    return all(
        client.read_task_runs(flow_run_filter=_flow_runs(id={"any_": [run.id]}), task_run_filter=last, limit=1)
        for run in runs
        if run.state and run.state.is_completed()
    )


@contextmanager
def watched(store: Store) -> Iterator[str]:
    """A tag for this process's flow runs. If the process dies, the next sweep knows by it which runs to end."""
    sweep(store)
    tag = f"process-{secrets.token_hex(4)}"
    with leased(store.locks / tag):
        try:
            yield tag
        finally:
            # Task states reach the server as events, and it records them a little later still.
            EventsWorker.drain_all(SETTLE_SECONDS)
            APILogWorker.drain_all(SETTLE_SECONDS)
            deadline = time.monotonic() + SETTLE_SECONDS
            with get_client(sync_client=True) as client:
                while not _settled(client, tag) and time.monotonic() < deadline:
                    sweep(store)
                    time.sleep(0.1)


def forget(store: Store) -> None:
    """The flow runs of pruned executions. Their artifacts go with them, and hold a copy of every figure."""
    with get_client(sync_client=True) as client:
        for each, reminder in to_forget(store).items():
            for artifact in client.read_artifacts(flow_run_filter=_flow_runs(id={"any_": [each]})):
                client.delete_artifact(artifact.id)
            with suppress(ObjectNotFound):
                client.delete_flow_run(UUID(each))
            reminder.unlink(missing_ok=True)
