"""Getting a study its data. Nothing is stored here, so a mistake found on the way leaves the store as it was."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from rulloss.data.dataset import BUILT_IN, CMAPSS_SUBSETS, SIMULATED, Dataset, Source, stored_name
from rulloss.data.series import OMNI_END
from rulloss.errors import UserError, unknown
from rulloss.storage import datasets, doubts
from rulloss.storage.doubts import Doubtful
from rulloss.storage.downloads import Unavailable
from rulloss.storage.sources import Places, read_source
from rulloss.storage.store import Damaged, Store
from rulloss.study.definition import Study

STAND_INS = {"FD001": "simulated-fleet", "omni": "simulated-wind"}
QUIET_SECONDS = 2.0
"""A file that changed more lately than this may still be being written."""


class Staged:
    """A source that has been read and found sound. A plain class, since Prefect would walk a dataclass's fields."""

    def __init__(self, source: Source, store: Store, places: Places, asked: bool = True, until: int = 0) -> None:
        """A study's own reading is not `asked` for, and needs OMNI only `until` some year."""
        self.source, self.store, self.places, self.asked, self.until = source, store, places, asked, until
        self.alerts: list[str] = []
        self.read()

    def read(self) -> None:
        self.version = datasets.version(self.store)
        self.datasets = read_source(self.source, self.store, self.places, self.until)
        if not self.asked and self.source.kind == "omni" and (stored := datasets.load_if_whole(self.store, "omni")):
            merged, warning = doubts.without_blanking(stored, self.datasets[0])
            self.datasets, self.alerts = [merged], [warning] if warning else []


@dataclass
class Gathered:
    study: Study
    datasets: dict[str, Dataset] = field(default_factory=dict)
    staged: list[Staged] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    alerts: dict[str, str] = field(default_factory=dict)
    """By dataset, the warning that its source was down or doubtful."""

    def alert(self, name: str, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.alerts[name] = warning


def dataset_names(store: Store) -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *store.dataset_files()]))


def _built_in_source(name: str) -> Source:
    if name in SIMULATED:
        return Source("simulated", name=name)
    return Source("cmapss") if name in CMAPSS_SUBSETS else Source("omni")


def _last_change(source: Source) -> int:
    """Of a user's own files, in nanoseconds."""
    files = [Path(path) for path in (source.path, source.test) if path and source.name]
    return max((file.stat().st_mtime_ns for file in files if file.is_file()), default=0)


class _Gatherer:
    def __init__(self, study: Study, store: Store, places: Places) -> None:
        self.study, self.store, self.places, self.gathered = study, store, places, Gathered(study)
        self.this_year = datetime.now(UTC).year
        self.until = self.this_year if "omni-latest" in study.dataset_names else OMNI_END.year

    def read(self, source: Source, name: str) -> Dataset:
        """One reading of a source serves all of its datasets."""
        staged = next((each for each in self.gathered.staged if each.source == source), None)
        if staged is None:
            self.gathered.staged.append(staged := Staged(source, self.store, self.places, False, self.until))
            for warning in staged.alerts:
                self.gathered.alert(name, warning)
        for dataset in staged.datasets:
            if dataset.name == name:
                return dataset
        raise Unavailable(f"{name} is not in {staged.datasets[0].origin}. Put NASA's three files for it there.")

    def read_own_again(self, stored: Dataset) -> Dataset:
        changed = _last_change(stored.source)
        staged = Staged(stored.source, self.store, self.places, asked=False)
        time.sleep(min(QUIET_SECONDS, max(0, changed / 1e9 + QUIET_SECONDS - time.time())))
        if _last_change(stored.source) != changed:
            raise Doubtful(f"{stored.origin} was being written while it was read.")
        doubts.refuse_losses(stored, staged.datasets[0])
        self.gathered.staged.append(staged)
        return staged.datasets[0]

    def lacks_years(self, omni: Dataset) -> bool:
        """A download for `omni` ends years before `omni-latest` does."""
        return omni.origin == "download" and omni.rows["time"][-1].year < min(self.until, self.this_year - 1)

    def brought_up_to_date(self, name: str, stored: Dataset) -> Dataset:
        """NASA's C-MAPSS and the simulated data never change."""
        if stored.table == "omni" and (self.study.refresh or self.lacks_years(stored)):
            return self.read(stored.source, stored.name)
        if name not in BUILT_IN and self.study.refresh:
            return self.read_own_again(stored)
        if _last_change(stored.source) > datasets.version(self.store)[stored.name]:
            self.gathered.warnings.append(
                f"The file of {name} has changed since it was ingested. Ingest it again to use that."
            )
        return stored

    def get(self, name: str) -> Dataset:
        try:
            stored = datasets.load(self.store, stored_name(name))
        except Damaged as damage:
            if name not in BUILT_IN:
                raise Unavailable(f"{damage.file} is damaged. Restore it from a backup, or ingest it again.") from None
            self.gathered.warnings.append(f"{damage.file} was damaged, so its source was read again.")
            stored = None
        if stored is None and name not in BUILT_IN:
            where = self.store.lost_datasets()[name]
            raise Unavailable(f"{name} was damaged, and moved to {where}. Ingest it again, or delete that file.")
        if stored is None:
            return self.read(_built_in_source(name), stored_name(name))
        try:
            return self.brought_up_to_date(name, stored)
        except UserError as error:
            fault = "is doubtful" if isinstance(error, Doubtful) else "could not be read"
            self.gathered.alert(name, f"The source of {name} {fault}, so the stored data was used. {error}")
            return stored

    def leave_out(self, lacking: dict[str, Unavailable]) -> None:
        if not self.gathered.datasets:
            raise next(iter(lacking.values()))
        self.gathered.study = self.study.on_datasets(list(self.gathered.datasets))
        for name, why in lacking.items():
            self.gathered.alert(name, f"{name} is left out, since none of it is stored. {why}")

    def stand_in(self, lacking: dict[str, Unavailable]) -> None:
        self.gathered.study = self.study.with_stand_ins({name: STAND_INS[name] for name in lacking})
        for name, why in lacking.items():
            self.gathered.datasets[STAND_INS[name]] = self.read(_built_in_source(STAND_INS[name]), STAND_INS[name])
            self.gathered.warnings.append(
                f"SIMULATED DATA: {STAND_INS[name]} stands in for {name}, and says nothing about it. {why}"
            )


def gather(study: Study, store: Store, places: Places, may_simulate: bool) -> Gathered:
    if study.own_datasets:
        own = [name for name in (*store.dataset_files(), *store.lost_datasets()) if name not in BUILT_IN]
        study = study.on_datasets(list(dict.fromkeys([*study.dataset_names, *own])))
    known = [*dataset_names(store), *store.lost_datasets()]
    claimed = [name for claim in study.claims for name in claim.datasets]
    if strangers := sorted({*study.dataset_names, *claimed} - set(known)):
        raise unknown("dataset", strangers[0], known)
    gatherer, lacking = _Gatherer(study, store, places), {}
    for name in study.dataset_names:
        try:
            gatherer.gathered.datasets[name] = gatherer.get(name)
        except Unavailable as error:
            if not (study.refresh or (may_simulate and name in STAND_INS)):
                raise
            lacking[name] = error
    if lacking:
        (gatherer.leave_out if study.refresh else gatherer.stand_in)(lacking)
    if asked := [name for name in study.dataset_names if name in SIMULATED]:
        gatherer.gathered.warnings.append(f"SIMULATED DATA: results on {', '.join(asked)} say nothing about real data.")
    return gatherer.gathered
