"""`rulloss serve`: register the deployments, and run them until told to stop."""

import asyncio
import logging
import os
import threading
from typing import Any
from uuid import UUID

import tzlocal
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate, GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from rulloss.flows import deployments, housekeeping
from rulloss.flows.console import say
from rulloss.flows.deployments import Service
from rulloss.flows.server import Server
from rulloss.storage.catalog import clear_up

KEEPING_SECONDS = 3


def _one_at_a_time(others: str) -> ConcurrencyLimitConfig:
    return ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy(others))


def _register(runner: Runner, cron: str, zone: str, tag: str) -> UUID:
    """Returns the on-demand deployment's id."""
    flows: dict[str, Any] = {
        "ingest": deployments.ingest,
        "nightly": deployments.nightly,
        "on-demand": deployments.on_demand,
    }
    own: dict[str, dict[str, Any]] = {
        "ingest": {},
        "nightly": {"schedule": Cron(cron, timezone=zone), "concurrency_limit": _one_at_a_time("CANCEL_NEW")},
        "on-demand": {"concurrency_limit": _one_at_a_time("ENQUEUE")},
    }
    ids: dict[str, Any] = {}
    for name, each in flows.items():
        about = (each.description or "").partition("\n\n")[0]
        deployment = each.to_deployment(
            name, description=about, tags=[tag], entrypoint_type=EntrypointType.MODULE_PATH, **own[name]
        )
        ids[name] = runner.add_deployment(deployment)
    with get_client(sync_client=True) as client:
        # A study that was killed along with its server still holds the one slot.
        for name in ("nightly", "on-demand"):
            client.update_global_concurrency_limit(
                f"deployment:{ids[name]}", GlobalConcurrencyLimitUpdate(active_slots=0)
            )
    return ids["on-demand"]


def _keep(service: Service, on_demand: UUID, stopping: threading.Event) -> None:
    """End the records of runs that died, and keep the form's lists up to date."""
    listed = None
    while True:
        try:
            clear_up(service.store)
            housekeeping.sweep(service.store)
            if listed != (stored := list(service.store.dataset_files())):
                schema = parameter_schema(deployments.on_demand.fn).model_dump_for_openapi()
                with get_client(sync_client=True) as client:
                    client.update_deployment(on_demand, DeploymentUpdate(parameter_openapi_schema=schema))
                listed = stored
        except Exception:
            logging.getLogger("prefect.rulloss").warning("Housekeeping failed, and will be tried again.", exc_info=True)
        if stopping.wait(KEEPING_SECONDS):
            return


def serve(service: Service, server: Server, cron: str) -> None:
    service.export()
    # A served run imports from its working folder first, where a user's own random.py would hide Python's.
    (folder := service.store.prefect / "work").mkdir(exist_ok=True)
    os.chdir(folder)
    server.wait()
    zone, runner, stopping = tzlocal.get_localzone_name() or "UTC", Runner("rulloss"), threading.Event()
    with housekeeping.watched(service.store) as tag:
        keeper = threading.Thread(
            target=_keep, args=(service, _register(runner, cron, zone, tag), stopping), daemon=True
        )
        keeper.start()
        say(f"Prefect UI: {server.api.removesuffix('/api')}")
        say(f"Password:   {os.environ['PREFECT_API_AUTH_STRING']}" if server.ours else "Password:   that server's own")
        say(f"Nightly:    {service.nightly}, at '{cron}' ({zone})")
        say("Serving ingest/ingest, study/on-demand and study/nightly. Ctrl-C stops.")
        try:
            asyncio.run(runner.start())
        except KeyboardInterrupt:
            pass
        finally:
            stopping.set()
            keeper.join()
    clear_up(service.store)
