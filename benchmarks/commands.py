"""Timing the real command."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rulloss.storage.catalog import connect, open_store
from rulloss.storage.store import Store

RULLOSS = Path(sys.executable).with_name("rulloss")


@dataclass(frozen=True)
class Cost:
    seconds: float
    largest: float
    """Peak resident GiB of any one process."""
    together: float
    """Peak GiB of all its processes at once, with shared libraries counted once."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.together:.2f} GiB in all, {self.largest:.2f} GiB in the largest process"


def measured(store: Path, *arguments: object) -> Cost:
    started, largest, together, most_resident = time.perf_counter(), 0, 0, 0.0
    with psutil.Popen([RULLOSS, *map(str, arguments), "--store", store], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                largest = max(largest, *(each.memory_info().rss for each in family))
                # Slow to read, so only when it could be a new peak.
                if (resident := sum(each.memory_info().rss for each in family)) > most_resident:
                    most_resident, together = (
                        1.01 * resident,
                        max(together, sum(each.memory_full_info().pss for each in family)),
                    )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
    if process.returncode:
        raise SystemExit(f"rulloss {arguments[0]} ended with status {process.returncode}")
    return Cost(time.perf_counter() - started, largest / 2**30, together / 2**30)


def seconds(store: Path, *arguments: object) -> float:
    """Without watching memory, which itself takes a few percent of a core."""
    started = time.perf_counter()
    subprocess.run([RULLOSS, *map(str, arguments), "--store", store], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def query(store: Path, sql: str) -> list[tuple]:
    with connect(open_store(Store(store))) as database:
        return database.sql(sql).fetchall()
