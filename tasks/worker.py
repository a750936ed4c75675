"""All that runs on a Dask worker. It touches neither the store nor Prefect."""

import pickle
import signal

import torch
from distributed import Worker, WorkerPlugin, get_worker

from rulloss.sequences import Problem
from rulloss.training.recipe import environment
from rulloss.training.runs import Outcome, train


class Cancelled(Exception):
    pass


class HeldProblem(WorkerPlugin):
    """Dask gives a plugin to each worker once, also to one that joins or restarts. Scattered data would be lost."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def dask_setup(worker: Worker) -> None:
    """For local workers. Ctrl-C reaches the whole process group, but it is the command that ends them, in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def free_gpu_bytes() -> list[int]:
    def free(index: int) -> int:
        try:
            return torch.cuda.mem_get_info(index)[0]
        except RuntimeError:
            # It is too full even to ask, for now.
            return 0

    return [free(index) for index in range(torch.cuda.device_count())]


def train_pack(plugin: str, runs: bytes, device: str, expected_environment: str) -> list[Outcome]:
    worker = get_worker()
    if environment() != expected_environment:
        raise RuntimeError(f"this worker has {environment()}, but the study has {expected_environment}")
    if device == "cuda":
        # Local workers are numbered, one for each GPU. A remote worker is given its own by CUDA_VISIBLE_DEVICES.
        torch.cuda.set_device(worker.name % torch.cuda.device_count() if isinstance(worker.name, int) else 0)
    task = worker.state.tasks[worker.get_current_task()]

    def between_epochs() -> None:
        # Dask can't stop a running function, but it does mark a task that nobody waits for any more.
        if task.state == "cancelled":
            raise Cancelled

    held = worker.plugins[plugin]
    assert isinstance(held, HeldProblem)
    return train(held.problem, pickle.loads(runs), device, between_epochs)
