"""Which GPUs can be trained on.

torch also counts those that its build or the driver can't use, so each must run a real kernel. That happens in a child
process, this file run as a script, since a failed start of CUDA can spoil a process for good.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

FEWEST_FREE_BYTES, PROBE_SECONDS = 2**30, 120


@dataclass(frozen=True)
class Gpu:
    index: int
    free_bytes: int
    fault: str
    """Why it can't be used; empty if it can."""


def kernel_fault(device: str) -> str:
    try:
        ones = torch.ones(64, 64, device=device)
        return "" if (ones @ ones).sum().item() == 64**3 else "it gave a wrong result"
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".")


def _in_a_child(index: int) -> str:
    """Its free bytes, or its fault."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__, str(index)], capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"it did not answer in {PROBE_SECONDS} s"
    return done.stdout.strip().rpartition("\n")[2] or f"trying it ended with status {done.returncode}"


def _probed(index: int) -> Gpu:
    if not (answer := _in_a_child(index)).isdecimal():
        return Gpu(index, 0, answer)
    free = int(answer)
    return Gpu(index, free, "" if free >= FEWEST_FREE_BYTES else f"it has only {free >> 20} MiB free")


def probed_gpus() -> list[Gpu]:
    # What a standing worker keeps from earlier studies is free for the next.
    torch.cuda.empty_cache()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_probed, range(torch.cuda.device_count())))


if __name__ == "__main__":
    print(kernel_fault(f"cuda:{sys.argv[1]}") or torch.cuda.mem_get_info(int(sys.argv[1]))[0])
