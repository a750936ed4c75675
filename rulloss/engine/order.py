"""An order for a study, with everything read and checked. It needs no server, so a mistake is reported at once."""

from collections.abc import Container
from dataclasses import replace

from distributed.system import MEMORY_LIMIT

from rulloss.engine.gathering import gather
from rulloss.storage import runs
from rulloss.storage.sources import Places
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.packs import Pack, Room, packs_of, worker_bytes
from rulloss.study.plan import Planned, check_study, make_plan
from rulloss.study.rehearsal import rehearsals_of
from rulloss.tasks.compute import Compute, rehearsed, resolved


class Order:
    def __init__(
        self, study: Study, store: Store, places: Places, compute: Compute, reuse: bool, may_simulate: bool
    ) -> None:
        store.exists()
        check_study(study)
        self.store, self.reuse, self.compute = store, reuse, resolved(compute, own_code=bool(study.plugins))
        gathered = gather(study, store, places, may_simulate)
        self.staged, self.warnings, self.alerts = gathered.staged, gathered.warnings, gathered.alerts
        self.plan = make_plan(gathered.study, gathered.datasets, self.compute.device)
        self.unstackable = rehearsed(self.compute, rehearsals_of(self.plan)) if self.plan.device == "cuda" else {}
        self.plan.notes.extend([*self.compute.notes, *self.unstackable.values()])
        if not (compute.workers or compute.scheduler):
            affordable = max(1, int(0.8 * MEMORY_LIMIT / worker_bytes(self.plan.runs)))
            self.compute = replace(self.compute, workers=min(self.compute.workers, affordable))

    def stored_runs(self) -> dict[str, Planned]:
        return {each.run_id: each for each in self.plan.runs if self.reuse and runs.exists(self.store, each.run_id)}

    def packs(self, stored: Container[str]) -> list[Pack]:
        missing = [each for each in self.plan.runs if each.run_id not in stored]
        compute = self.compute
        timed_on = f"cuda:{compute.gpus[0]}" if compute.gpus else "cpu"
        return packs_of(missing, Room(compute.device, compute.workers, compute.free_bytes, timed_on, self.unstackable))
