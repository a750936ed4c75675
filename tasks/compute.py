"""What a study will train on: which device, and how many workers."""

from dataclasses import dataclass, field

import torch
from dask.system import CPU_COUNT
from distributed import Client

from rulloss.engine.gpus import Gpu, probed_gpus
from rulloss.errors import UserError
from rulloss.plugins.sending import pickled
from rulloss.study.rehearsal import Rehearsal, rehearse
from rulloss.tasks.worker import own_gpus, rehearse_sent
from rulloss.training.recipe import environment

CONNECT_SECONDS = 20


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    workers: int = 0
    scheduler: str = ""
    gpus: list[int] = field(default_factory=list)
    """The usable ones of this machine."""
    free_bytes: int = 0
    """On the GPU that has least."""
    unusable: list[str] = field(default_factory=list)
    """The addresses of a cluster's workers whose GPU is."""
    notes: list[str] = field(default_factory=list)


def remote(address: str) -> Client:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"No Dask cluster with a worker answers at {address} ({error}). Check --scheduler.") from None
    return client


def _of_cluster(asked: Compute, own_code: bool) -> tuple[int, dict[str, Gpu]]:
    """How many workers it has, and the GPU of each that should have one."""
    with remote(asked.scheduler) as client:
        workers = client.scheduler_info(-1)["workers"]
        for address, found in client.run(environment, own_code, on_error="return").items():
            if found != environment(own_code):
                raise UserError(
                    f"The worker {address} has {found}, but this machine has {environment(own_code)}. "
                    "Install the same versions on both."
                )
        with_gpu = [address for address, worker in workers.items() if worker["resources"].get("GPU")]
        probed = client.run(own_gpus, workers=with_gpu) if with_gpu and asked.device != "cpu" else {}
        return len(workers), {
            address: own[0] if own else Gpu(0, 0, "torch finds none") for address, own in probed.items()
        }


def resolved(asked: Compute, own_code: bool = False) -> Compute:
    """With a definite device, and the number of workers that can use it."""
    if asked.scheduler:
        cpus, gpus = _of_cluster(asked, own_code)
    else:
        cpus = asked.workers or CPU_COUNT
        gpus = {str(gpu.index): gpu for gpu in (probed_gpus() if asked.device != "cpu" else [])}
    usable = [gpu for gpu in gpus.values() if not gpu.fault]
    faults = {name: gpu.fault for name, gpu in gpus.items() if gpu.fault}
    said = " ".join(f"GPU {'of ' * bool(asked.scheduler)}{name} can't be used: {why}." for name, why in faults.items())
    if not usable:
        if asked.device == "cuda":
            none = "No worker has the resource GPU=1." if asked.scheduler else "torch finds no GPU on this machine."
            raise UserError(f"--device cuda was asked for. {said or none} Use --device cpu or auto.")
        return Compute("cpu", cpus, asked.scheduler, notes=[f"Training on the CPU. {said}"] if said else [])
    count = len(usable) if asked.scheduler else asked.workers or len(usable)
    free = min(gpu.free_bytes for gpu in usable) * len(usable) // max(count, len(usable))
    local, unusable = ([], list(faults)) if asked.scheduler else ([gpu.index for gpu in usable], [])
    return Compute("cuda", count, asked.scheduler, local, free, unusable, [said] if said else [])


def rehearsed(compute: Compute, rehearsals: list[Rehearsal]) -> dict[str, str]:
    """`rehearse`, on one of the GPUs of a `resolved` compute."""
    if not rehearsals:
        return {}
    if not compute.scheduler:
        with torch.cuda.device(compute.gpus[0]):
            return rehearse(rehearsals)
    with remote(compute.scheduler) as client:
        usable = client.nthreads().keys() - compute.unusable
        sent = client.submit(rehearse_sent, pickled(rehearsals), workers=list(usable), resources={"GPU": 1}, pure=False)
        return sent.result()
