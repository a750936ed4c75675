"""The Dask cluster that a study trains on: one of its own, or an existing one."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster

from rulloss.tasks.compute import Compute, remote
from rulloss.tasks.workers import Workers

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


@contextmanager
def started(compute: Compute) -> Iterator[Workers]:
    """For a `resolved` compute."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        if compute.scheduler:
            client = stack.enter_context(remote(compute.scheduler))
        else:
            stack.enter_context(
                dask.config.set({**_LOCAL, "temporary-directory": stack.enter_context(tempfile.TemporaryDirectory())})
            )
            cluster = LocalCluster(
                n_workers=compute.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                security=True,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                resources={"GPU": 1} if compute.device == "cuda" else None,
                preload=["rulloss.tasks.worker"],
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        workers = Workers(client, compute)
        try:
            yield workers
        finally:
            workers.stopping.set()
