"""The Dask cluster that a study trains on: one of its own, or an existing one."""

import logging
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from rulloss.errors import UserError
from rulloss.packs import Pack
from rulloss.plugins import pickled
from rulloss.training.recipe import environment
from rulloss.training.runs import Outcome
from tasks.worker import HeldProblem, free_gpu_bytes, train_pack

CONNECT_SECONDS, WORKERLESS_SECONDS = 20, 600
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


class Crash(Exception):
    """A run raised an error or took its worker down. Unlike a divergence, that is not a result."""


class Stopped(Exception):
    pass


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    workers: int = 0
    scheduler: str = ""
    free_bytes: int = 0
    """On the GPU that has least."""


def _remote(address: str) -> Client:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"No Dask cluster with a worker answers at {address} ({error}). Check --scheduler.") from None
    return client


def resolved(compute: Compute) -> Compute:
    """With a definite device, and the number of workers that can use it."""
    if not compute.scheduler:
        gpus, cpus = free_gpu_bytes() if compute.device != "cpu" else [], compute.workers or CPU_COUNT
    else:
        with _remote(compute.scheduler) as client:
            workers = client.scheduler_info(-1)["workers"]
            for address, found in client.run(environment, on_error="return").items():
                if found != environment():
                    raise UserError(
                        f"The worker {address} has {found}, but this machine has {environment()}. "
                        "Install the same versions on both."
                    )
            with_gpu = [address for address, worker in workers.items() if worker["resources"].get("GPU")]
            found = client.run(free_gpu_bytes, workers=with_gpu).values() if with_gpu else ()
            gpus, cpus = [own[0] for own in found if own], len(workers)
    if compute.device == "cuda" and not gpus:
        where = (
            "no worker has a GPU and the resource GPU=1" if compute.scheduler else "torch finds no GPU on this machine"
        )
        raise UserError(f"--device cuda was asked for, but {where}. Use --device cpu or auto.")
    if gpus and compute.device != "cpu":
        count = len(gpus) if compute.scheduler else compute.workers or len(gpus)
        return Compute("cuda", count, compute.scheduler, min(gpus) * len(gpus) // max(count, len(gpus)))
    return Compute("cpu", cpus, compute.scheduler)


class Workers:
    def __init__(self, client: Client, device: str) -> None:
        self.client, self.device = client, device
        self.stopping = threading.Event()
        self.plugins: dict[str, str] = {}
        self._sending = threading.Lock()

    def _plugin(self, pack: Pack) -> str:
        problem = pack.runs[0].group.prepared.problem
        with self._sending:
            if problem.key not in self.plugins:
                # Its own name, so that two studies on one cluster don't take away each other's data.
                name = f"rulloss-{problem.key}-{uuid.uuid4().hex[:8]}"
                self.client.register_plugin(HeldProblem(problem), name)
                self.plugins[problem.key] = name
            return self.plugins[problem.key]

    def train(self, pack: Pack) -> list[Outcome]:
        arguments = self._plugin(pack), pickled([planned.run for planned in pack.runs]), self.device, environment()
        future = self.client.submit(
            train_pack, *arguments, pure=False, resources={"GPU": 1} if self.device == "cuda" else None
        )
        finished, last_worker = threading.Event(), time.monotonic()
        future.add_done_callback(lambda _: finished.set())
        while not finished.wait(1):
            if self.stopping.is_set():
                future.cancel()
                raise Stopped
            if time.monotonic() - last_worker > WORKERLESS_SECONDS / 10 and self.client.nthreads():
                last_worker = time.monotonic()
            if time.monotonic() - last_worker > WORKERLESS_SECONDS:
                raise ConnectionError(f"the Dask cluster has had no worker for {WORKERLESS_SECONDS} s")
        if future.cancelled():
            raise (
                Stopped if self.stopping.is_set() else ConnectionError("the connection to the Dask scheduler was lost")
            )
        if error := future.exception():
            raise Crash(f"{type(error).__name__}: {error}") from error
        return future.result()


@contextmanager
def started(compute: Compute) -> Iterator[Workers]:
    """For a `resolved` compute."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        if compute.scheduler:
            client = stack.enter_context(_remote(compute.scheduler))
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
                preload=["tasks.worker"],
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        workers = Workers(client, compute.device)
        try:
            yield workers
        finally:
            workers.stopping.set()
            for name in workers.plugins.values() if compute.scheduler and client.status == "running" else ():
                with suppress(OSError):
                    client.unregister_worker_plugin(name)
