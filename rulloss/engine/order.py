"""An order for a study, with everything read and checked. Nothing has been started, so a mistake is cheap."""

from collections.abc import Callable, Container

from rulloss.engine.gathering import gather
from rulloss.engine.seams import Machines
from rulloss.report.progress import opening
from rulloss.report.terminal import WARNING
from rulloss.storage import runs, studies
from rulloss.storage.sources.source import Places
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.packs import Pack, packs_of
from rulloss.study.plan import Planned, check_study, make_plan


class Order:
    def __init__(self, study: Study, store: Store, places: Places, machines: Machines, reuse: bool = True) -> None:
        store.exists()
        check_study(study)
        self.store, self.machines, self.reuse = store, machines, reuse
        device = machines.device()
        gathered = gather(study, store, places, study.may_simulate)
        self.staged, self.warnings, self.alerts = gathered.staged, gathered.warnings, gathered.alerts
        # A night's new model must have a threshold, if the one that it replaces had.
        costs = studies.cost_rates_of(store, gathered.datasets) if study.refresh else []
        self.plan = make_plan(gathered.study, gathered.datasets, device, costs)
        self.room, notes = machines.room_for(self.plan)
        self.plan.notes.extend(notes)

    def stored_runs(self, wanted: list[Planned]) -> dict[str, Planned]:
        return {each.run_id: each for each in wanted if self.reuse and runs.exists(self.store, each.run_id)}

    def announce(self, say: Callable[[str, str], None], dry_run: bool) -> None:
        """Its warnings and notes, each with a style. A dry run also tells how many runs there are, and their time."""
        for warning in self.warnings:
            say(warning, WARNING)
        for note in self.plan.notes:
            say(note, "")
        if dry_run:
            packs = self.packs(self.plan.runs, self.stored_runs(self.plan.runs))
            say(opening(self.plan, packs, min(self.room.workers, len(packs))), "")
            if self.plan.open_ended:
                say(f"More seeds may follow, for up to {self.plan.study.minutes:g} minutes in all.", "")

    def packs(self, wanted: list[Planned], stored: Container[str]) -> list[Pack]:
        return packs_of([each for each in wanted if each.run_id not in stored], self.room)
