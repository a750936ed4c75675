"""Getting a study its data. Nothing is stored here, so a mistake found on the way leaves the store as it was."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from rulloss.data.dataset import Dataset, Request
from rulloss.engine.ingesting import Staged
from rulloss.errors import Unavailable, UserError, unknown
from rulloss.storage import datasets
from rulloss.storage.doubts import Doubtful
from rulloss.storage.readers.unit_files import paths_at
from rulloss.storage.sources.source import SOURCES, Places, Reading, Source, providers
from rulloss.storage.store import Damaged, Store
from rulloss.study.definition import Study

QUIET_SECONDS = 2.0
"""A file that changed more lately than this may still be being written."""


@dataclass
class Gathered:
    study: Study
    datasets: dict[str, Dataset] = field(default_factory=dict)
    """Each as `Source.for_study` gives it."""
    staged: list[Staged] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    alerts: dict[str, str] = field(default_factory=dict)
    """By dataset, the warning that its source was down or doubtful."""

    def alert(self, name: str, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.alerts[name] = warning


def dataset_names(store: Store) -> list[str]:
    return list(dict.fromkeys([*providers(), *store.dataset_files()]))


def _last_change(request: Request) -> int:
    """Of a user's own files, in nanoseconds."""
    named = (request.path, *request.more_paths, request.test, request.events, request.join)
    files = paths_at(Path(path) for path in named if path and request.name)
    return max((file.stat().st_mtime_ns for file in files if file.is_file()), default=0)


class _Gatherer:
    def __init__(self, study: Study, store: Store, places: Places) -> None:
        self.study, self.store, self.gathered = study, store, Gathered(study)
        self.reading = Reading(store, places, tuple(study.dataset_names))

    def stage(self, request: Request, name: str, vet: bool) -> Staged:
        changed = _last_change(request)
        staged = Staged(request, self.reading, vet)
        if request.name and request.path:
            time.sleep(min(QUIET_SECONDS, max(0, changed / 1e9 + QUIET_SECONDS - time.time())))
            if _last_change(request) != changed:
                raise Doubtful(f"{request.path} was being written while it was read.")
        self.gathered.staged.append(staged)
        for warning in staged.alerts:
            self.gathered.alert(name, warning)
        return staged

    def read(self, request: Request, name: str, vet: bool = False) -> Dataset:
        """One reading of a source serves all of its datasets."""
        staged = next((each for each in self.gathered.staged if each.request == request), None)
        staged = staged or self.stage(request, name, vet)
        for dataset in staged.datasets:
            if dataset.name == name:
                return dataset
        raise Unavailable(f"{name} is not in {staged.datasets[0].origin}. Put its files there.")

    def brought_up_to_date(self, name: str, source: Source, stored: Dataset) -> Dataset:
        if not source.is_due(stored, self.reading, self.study.refresh):
            if _last_change(stored.request) > datasets.version(self.store)[stored.name]:
                warning = f"The file of {name} has changed since it was ingested. Ingest it again to use that."
                self.gathered.warnings.append(warning)
            return stored
        try:
            return self.read(source.request_again(stored), stored.name, source.is_vetted(self.study.refresh))
        except UserError as error:
            if not (self.study.refresh or isinstance(error, Unavailable)):
                raise
            fault = "is doubtful" if isinstance(error, Doubtful) else "could not be read"
            self.gathered.alert(name, f"The source of {name} {fault}, so the stored data was used. {error}")
            return stored

    def provided(self, name: str, source: Source) -> Dataset:
        try:
            stored = datasets.load(self.store, source.stored_name(name))
        except Damaged as damage:
            self.gathered.warnings.append(f"{damage.file} was damaged, so its source was read again.")
            stored = None
        if stored is None:
            return source.for_study(self.read(source.request(name), source.stored_name(name)), name)
        return source.for_study(self.brought_up_to_date(name, source, stored), name)

    def ingested(self, name: str) -> Dataset:
        try:
            stored = datasets.load(self.store, name)
        except Damaged as damage:
            raise Unavailable(f"{damage.file} is damaged. Restore it from a backup, or ingest it again.") from None
        if stored is None:
            where = self.store.lost_datasets()[name]
            raise Unavailable(f"{name} was damaged, and moved to {where}. Ingest it again, or delete that file.")
        source = SOURCES[stored.request.kind]
        return source.for_study(self.brought_up_to_date(name, source, stored), name)

    def get(self, name: str) -> None:
        source = providers().get(name)
        self.gathered.datasets[name] = self.provided(name, source) if source else self.ingested(name)

    def leave_out(self, lacking: dict[str, Unavailable]) -> None:
        if not self.gathered.datasets:
            raise next(iter(lacking.values()))
        self.gathered.study = self.study.on_datasets(list(self.gathered.datasets))
        for name, why in lacking.items():
            self.gathered.alert(name, f"{name} is left out, since none of it is stored. {why}")

    def stand_in(self, lacking: dict[str, Unavailable]) -> None:
        stand_ins = {name: _stand_ins()[name] for name in lacking}
        self.gathered.study = self.study.with_stand_ins(stand_ins)
        for name, why in lacking.items():
            self.get(stand_ins[name])
            self.gathered.warnings.append(
                f"SIMULATED DATA: {stand_ins[name]} stands in for {name}, and says nothing about it. {why}"
            )


def _stand_ins() -> dict[str, str]:
    return {name: other for source in SOURCES.values() for name, other in source.stand_ins.items()}


def _with_known_datasets(study: Study, store: Store) -> Study:
    """With the user's own, if it asks for them."""
    stored = [*store.dataset_files(), *store.lost_datasets()]
    if study.own_datasets:
        own = [name for name in stored if name not in providers()] + list(SOURCES["declared"].datasets)
        study = study.on_datasets(list(dict.fromkeys([*study.dataset_names, *own])))
    known, claimed = [*providers(), *stored], [name for claim in study.claims for name in claim.datasets]
    if strangers := {*study.dataset_names, *claimed}.union(*study.pools.values()) - set(known):
        raise unknown("dataset", min(strangers), dict.fromkeys(known))
    return study


def gather(study: Study, store: Store, places: Places, may_simulate: bool) -> Gathered:
    study = _with_known_datasets(study, store)
    gatherer, lacking = _Gatherer(study, store, places), {}
    for name in study.dataset_names:
        try:
            gatherer.get(name)
        except Unavailable as error:
            if not (study.refresh or (may_simulate and name in _stand_ins())):
                raise
            lacking[name] = error
    gathered = gatherer.gathered
    simulated = [name for name, dataset in gathered.datasets.items() if dataset.simulated]
    if lacking:
        (gatherer.leave_out if study.refresh else gatherer.stand_in)(lacking)
    if simulated:
        gathered.warnings.append(f"SIMULATED DATA: results on {', '.join(simulated)} say nothing about real data.")
    return gathered
