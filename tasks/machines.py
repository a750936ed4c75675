"""What a study trains on: which device, and how many of Dask's workers."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from rulloss.engine.gpus import Gpu, probed_gpus
from rulloss.errors import UserError, unknown
from rulloss.plugins.sending import pickled
from rulloss.study.packs import Room, worker_bytes
from rulloss.study.plan import Plan
from rulloss.study.rehearsal import Rehearsal, rehearsals_of, rehearse
from rulloss.tasks import cluster
from rulloss.tasks.worker import own_gpus, rehearse_sent
from rulloss.tasks.workers import Workers
from rulloss.training.recipe import environment

DEVICES, MAX_WORKERS = ("auto", "cpu", "cuda"), 256


def _refuse_other_versions(client: Client, own_code: bool) -> None:
    for address, found in client.run(environment, own_code, on_error="return").items():
        if found != environment(own_code):
            raise UserError(
                f"The worker {address} has {found}, but this machine has {environment(own_code)}. "
                "Install the same versions on both."
            )


class DaskMachines:
    """A cluster of the study's own, or with `scheduler` an existing one. With no `workers`, as many as fit."""

    def __init__(self, device: str = "auto", workers: int = 0, scheduler: str = "") -> None:
        if device not in DEVICES:
            raise unknown("device", str(device), DEVICES)
        if workers not in range(MAX_WORKERS + 1):
            raise UserError(f"workers must be a whole number from 0 to {MAX_WORKERS}, not {workers!r}.")
        self.asked, self.workers, self.scheduler = device, workers, scheduler
        self.cpus = workers or CPU_COUNT
        self.gpus: dict[str, Gpu] = {}
        """By its number on this machine, or by its worker's address."""

    @property
    def usable(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus.values() if not gpu.fault]

    def _faults(self) -> str:
        whose = "The GPU of" if self.scheduler else "GPU"
        return " ".join(f"{whose} {name} can't be used: {gpu.fault}." for name, gpu in self.gpus.items() if gpu.fault)

    def _look_at_cluster(self) -> None:
        with cluster.remote(self.scheduler) as client:
            _refuse_other_versions(client, own_code=False)
            workers = client.scheduler_info(-1)["workers"]
            with_gpu = [address for address, worker in workers.items() if worker["resources"].get("GPU")]
            probed = client.run(own_gpus, workers=with_gpu) if with_gpu and self.asked != "cpu" else {}
        self.cpus = len(workers)
        self.gpus = {address: own[0] if own else Gpu(0, 0, "torch finds none") for address, own in probed.items()}

    def device(self) -> str:
        if self.scheduler:
            self._look_at_cluster()
        elif self.asked != "cpu":
            self.gpus = {str(gpu.index): gpu for gpu in probed_gpus()}
        if self.asked == "cuda" and not self.usable:
            none = "No worker has the resource GPU=1." if self.scheduler else "torch finds no GPU on this machine."
            raise UserError(f"--device cuda was asked for. {self._faults() or none} Use --device cpu or auto.")
        return "cuda" if self.usable else "cpu"

    def _rehearsed(self, rehearsals: list[Rehearsal]) -> dict[str, str]:
        if not rehearsals:
            return {}
        if not self.scheduler:
            index = self.usable[0].index
            with torch.cuda.device(index), torch.random.fork_rng([index] if torch.cuda.is_initialized() else []):
                return rehearse(rehearsals)
        with cluster.remote(self.scheduler) as client:
            sound = [address for address, gpu in self.gpus.items() if not gpu.fault]
            return client.submit(rehearse_sent, pickled(rehearsals), workers=sound, pure=False).result()

    def room_for(self, plan: Plan) -> tuple[Room, list[str]]:
        if self.scheduler and not all(planned.run.built_in for planned in plan.runs):
            with cluster.remote(self.scheduler) as client:
                _refuse_other_versions(client, own_code=True)
        usable, faults = self.usable, self._faults()
        count = (self.workers if not self.scheduler else 0) or len(usable) or self.cpus
        if not (self.workers or self.scheduler):
            count = min(count, max(1, int(0.8 * MEMORY_LIMIT / worker_bytes(plan.runs))))
        if not usable:
            return Room("cpu", count), [f"Training on the CPU. {faults}"] if faults else []
        unstackable = self._rehearsed(rehearsals_of(plan))
        free = min(gpu.free_bytes for gpu in usable) * len(usable) // max(count, len(usable))
        room = Room("cuda", count, free, "cpu" if self.scheduler else f"cuda:{usable[0].index}", unstackable)
        return room, [*filter(None, [faults]), *unstackable.values()]

    @contextmanager
    def started(self, workers: int) -> Iterator[Workers]:
        logger = logging.getLogger("distributed")
        with ExitStack() as stack:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
            joined = cluster.remote(self.scheduler) if self.scheduler else cluster.local(workers, bool(self.usable))
            trainers = Workers(stack.enter_context(joined), self.gpus, standing=bool(self.scheduler))
            try:
                yield trainers
            finally:
                trainers.stopping.set()
