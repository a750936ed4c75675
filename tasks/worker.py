"""All that runs on a Dask worker. It touches neither the store nor Prefect."""

import asyncio
import pickle
import re
import signal
import threading
from dataclasses import dataclass
from typing import Literal

import torch
from distributed import Worker, WorkerPlugin, get_worker

from rulloss.data.sequences import Problem
from rulloss.engine.gpus import Gpu, kernel_fault, probed_gpus
from rulloss.training.recipe import environment
from rulloss.training.runs import RunResult, train

_CUDA_ERROR = re.compile(r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS")
_had_cuda_error = threading.Event()


class Cancelled(Exception):
    pass


class HeldProblem(WorkerPlugin):
    """Dask gives a plugin to each worker once, also to one that joins or restarts. Scattered data would be lost."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass(frozen=True)
class Shipment:
    plugin: str
    """The name of the `HeldProblem`."""
    runs: bytes
    """Pickled, and not unpickled until the worker is known to match."""
    own_code: bool
    environment: str
    device: str
    gpus: list[int]


@dataclass(frozen=True)
class Answer:
    address: str
    place: str
    """As `place_of` gives it."""
    results: list[RunResult]
    fault: Literal["", "error", "cuda", "spoilt"] = ""
    """After a CUDA error a process can rarely use its GPU again. It is then spoilt, and does not try the runs."""
    error: str = ""


def place_of(address: str, nanny: object) -> str:
    """A name for a worker that outlasts its restart: the address of its nanny, if it has one."""
    return str(nanny or address)


def dask_setup(worker: Worker) -> None:
    """For local workers. Ctrl-C reaches the whole process group, but it is the command that ends them, in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


async def own_gpus() -> list[Gpu]:
    """In a thread, so that the worker goes on answering its scheduler."""
    return await asyncio.to_thread(probed_gpus)


def rehearse_sent(rehearsals: bytes) -> dict[str, str]:
    from rulloss.study.rehearsal import rehearse

    return rehearse(pickle.loads(rehearsals))


def _trained(worker: Worker, shipment: Shipment) -> list[RunResult]:
    if environment(shipment.own_code) != shipment.environment:
        raise RuntimeError(
            f"this worker has {environment(shipment.own_code)}, but the study has {shipment.environment}"
        )
    if shipment.gpus:
        # Local workers are numbered. A remote worker is given its own GPU by CUDA_VISIBLE_DEVICES.
        torch.cuda.set_device(shipment.gpus[worker.name % len(shipment.gpus)])
    task = worker.state.tasks[worker.get_current_task()]

    def between_epochs() -> None:
        # Dask can't stop a running function, but it does mark a task that nobody waits for any more.
        if task.state == "cancelled":
            raise Cancelled

    held = worker.plugins[shipment.plugin]
    assert isinstance(held, HeldProblem)
    return train(held.problem, pickle.loads(shipment.runs), shipment.device, between_epochs)


def train_pack(shipment: Shipment) -> Answer:
    worker = get_worker()
    who = worker.address, place_of(worker.address, worker.nanny)
    if _had_cuda_error.is_set() and shipment.device == "cuda" and (fault := kernel_fault("cuda")):
        return Answer(*who, [], "spoilt", fault)
    try:
        return Answer(*who, _trained(worker, shipment))
    except Cancelled:
        raise
    except Exception as error:
        if of_cuda := _CUDA_ERROR.search(str(error)):
            _had_cuda_error.set()
        return Answer(*who, [], "cuda" if of_cuda else "error", f"{type(error).__name__}: {error}")
