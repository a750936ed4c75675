"""The Dask cluster that a study trains on: one of its own, or an existing one."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import spawn
from typing import Any

import dask
from distributed import Client, LocalCluster

from rulloss.errors import UserError

CONNECT_SECONDS = 20
_LOCAL = {
    "distributed.scheduler.allowed-failures": 1,
    # Dask serves HTTP even with the dashboard off.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's watching of itself is meant for tasks of milliseconds, and takes a twentieth of a core from training.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "30s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing-interval": "1s",
    "distributed.logging.distributed": "critical",
    # Dask's default gives memory back to the system after every step, which slows training.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


def remote(address: str) -> Client:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"No Dask cluster with a worker answers at {address} ({error}). Check --scheduler.") from None
    return client


@contextmanager
def _without_main_script() -> Iterator[None]:
    """A new process would run the caller's script again. Workers need nothing of it: its code is sent to them."""
    usual = spawn.get_preparation_data

    def for_workers(name: str) -> dict[str, Any]:
        return {key: v for key, v in usual(name).items() if not ("Dask" in name and key.startswith("init_main"))}

    spawn.get_preparation_data = for_workers
    try:
        yield
    finally:
        spawn.get_preparation_data = usual


@contextmanager
def local(workers: int, with_gpu: bool) -> Iterator[Client]:
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({**_LOCAL, "temporary-directory": folder}),
        _without_main_script(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            resources={"GPU": 1} if with_gpu else None,
            preload=["rulloss.tasks.worker"],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
