"""Handing packs to a cluster's workers, and steering them away from those that fail."""

import threading
import time
from collections import Counter
from collections.abc import Collection

from distributed import Client, Future, KilledWorker

from rulloss.engine.gpus import Gpu
from rulloss.engine.seams import Crash, Failures
from rulloss.plugins.sending import pickled
from rulloss.study.packs import Pack
from rulloss.tasks.scheduler import Janitor
from rulloss.tasks.worker import Answer, HeldProblem, Shipment, place_of, train_pack
from rulloss.training.recipe import environment
from rulloss.training.runs import RunResult

WORKERLESS_SECONDS, RESTART_SECONDS = 600, 120
STRIKES = 2


class Stopped(Exception):
    pass


class Workers:
    """A worker is known by its `place_of`."""

    def __init__(self, client: Client, gpus: dict[str, Gpu], standing: bool) -> None:
        """`gpus` are by their number on this machine, or on a standing cluster by their worker's address."""
        usable = [gpu.index for gpu in gpus.values() if not gpu.fault]
        self.client, self.device, self._gpus = client, "cuda" if usable else "cpu", [] if standing else usable
        unusable = [address for address, gpu in gpus.items() if gpu.fault and usable]
        self.stopping, self.warnings = threading.Event(), list[str]()
        self._janitor, self._plugins = Janitor(client.id), dict[str, str]()
        self._sending, self._restarting = threading.Lock(), threading.Lock()
        self._proven, self._strikes, self._restarted = set[str](), Counter[str](), dict[str, bool]()
        self._broken = {place for place, address in self._alive().items() if address in unusable}
        if standing:
            client.register_plugin(self._janitor)

    def _alive(self) -> dict[str, str]:
        """The address of each worker that has the device, by its place."""
        return {
            place_of(address, about["nanny"]): address
            for address, about in self.client.scheduler_info(-1)["workers"].items()
            if self.device != "cuda" or about["resources"].get("GPU")
        }

    def _shipment(self, pack: Pack) -> Shipment:
        problem, runs = pack.runs[0].group.prepared.problem, [planned.run for planned in pack.runs]
        with self._sending:
            if problem.key not in self._plugins:
                # Named for this client, so that two studies on one cluster don't take away each other's data.
                self.client.register_plugin(HeldProblem(problem), name := f"{self._janitor.name}-{problem.key}")
                self._plugins[problem.key] = name
        own = not all(run.built_in for run in runs)
        return Shipment(self._plugins[problem.key], pickled(runs), own, environment(own), self.device, self._gpus)

    def _suitable(self, tried: Collection[str]) -> list[str]:
        """The addresses that may get a pack; none for any."""
        if not (tried or self._broken):
            return []
        alive = self._alive()
        sound = alive.keys() - self._broken
        untried = sound - set(tried)
        return [alive[place] for place in (untried & self._proven if tried else ()) or untried or sound]

    def _may_retry(self, failures: Failures) -> bool:
        """Once in any case. After that, only while the fault may still lie with the workers."""
        tried = [place for place, _ in failures]
        if len(tried) == 1:
            return True
        return tried[-1] not in self._proven and bool(self._alive().keys() - self._broken - set(tried))

    def _finishes(self, future: Future, allowed: list[str]) -> bool:
        """Waits for it. It can't finish if all of the workers that may have it are gone."""
        finished, last_worker = threading.Event(), time.monotonic()
        future.add_done_callback(lambda _: finished.set())
        while not finished.wait(1):
            if self.stopping.is_set():
                future.cancel()
                raise Stopped
            if allowed and not self.client.nthreads().keys() & allowed:
                future.cancel()
                return False
            if time.monotonic() - last_worker > WORKERLESS_SECONDS / 10 and self._alive():
                last_worker = time.monotonic()
            if time.monotonic() - last_worker > WORKERLESS_SECONDS:
                raise ConnectionError(f"the Dask cluster has had no worker for {WORKERLESS_SECONDS} s")
        if future.cancelled():
            raise (
                Stopped if self.stopping.is_set() else ConnectionError("the connection to the Dask scheduler was lost")
            )
        return True

    def _answer(self, shipment: Shipment, tried: Collection[str]) -> Answer:
        resources = {"GPU": 1} if self.device == "cuda" else None
        while True:
            allowed = self._suitable(tried)
            future = self.client.submit(train_pack, shipment, pure=False, resources=resources, workers=allowed or None)
            if not self._finishes(future, allowed):
                continue
            if error := future.exception():
                last = error.last_worker if isinstance(error, KilledWorker) else None
                place = place_of(last.address, last.nanny) if last else ""
                return Answer("", place, [], "error", f"{type(error).__name__}: {error}")
            answer: Answer = future.result()
            restarted = answer.fault in ("cuda", "spoilt") and self._restart(answer)
            # Runs that a spoilt worker turned away have not had their try.
            if not (answer.fault == "spoilt" and restarted):
                return answer

    def _restart(self, answer: Answer) -> bool:
        with self._restarting:
            if answer.address not in self._restarted:
                try:
                    self.client.restart_workers([answer.address], timeout=RESTART_SECONDS)
                except (ValueError, KeyError, OSError, RuntimeError):
                    # It has no nanny, or is gone.
                    self._restarted[answer.address] = False
                    self._give_up(answer.place, f"could not be restarted after a CUDA error ({answer.error})")
                else:
                    self._restarted[answer.address] = True
            return self._restarted[answer.address]

    def _give_up(self, place: str, why: str) -> None:
        if place not in self._broken:
            self._broken.add(place)
            self.warnings.append(f"The worker {place} was passed over, since it {why}.")

    def train(self, pack: Pack, failures: Failures) -> list[RunResult]:
        answer = self._answer(self._shipment(pack), [place for place, _ in failures])
        if answer.fault:
            failures.append((answer.place, answer.error))
            raise Crash(answer.error, self._may_retry(failures))
        self._proven.add(answer.place)
        for place, error in failures:
            self._strikes[place] += 1
            if place not in ("", answer.place) and self._strikes[place] >= STRIKES:
                self._give_up(place, f"failed runs that another worker finished ({error})")
        self._strikes[answer.place] = 0
        return answer.results
