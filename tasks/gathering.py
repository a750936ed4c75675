"""Getting a study its data. Nothing is written here, so a mistake found on the way leaves the store as it was."""

from dataclasses import dataclass, field
from pathlib import Path

from rulloss.datasets import BUILT_IN, CMAPSS_SUBSETS, SIMULATED, Dataset, Source, stored_name
from rulloss.errors import UserError, unknown
from rulloss.study import Study
from storage import datasets
from storage.downloads import Unavailable
from storage.sources import Places, read_source
from storage.store import Store

STAND_INS = {"FD001": "simulated-fleet", "omni": "simulated-wind"}


class Staged:
    """A source that has been read and found sound. A plain class, since Prefect would walk a dataclass's fields."""

    def __init__(self, source: Source, store: Store, places: Places, asked: bool = True) -> None:
        self.source, self.store, self.places, self.asked = source, store, places, asked
        self.version = datasets.version(store)
        self.datasets = read_source(source, store, places)


@dataclass
class Gathered:
    study: Study
    datasets: dict[str, Dataset] = field(default_factory=dict)
    staged: list[Staged] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def dataset_names(store: Store) -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *store.dataset_files()]))


def _source(name: str) -> Source:
    if name in SIMULATED:
        return Source("simulated", name=name)
    return Source("cmapss") if name in CMAPSS_SUBSETS else Source("omni")


def _changed_since_ingest(dataset: Dataset, store: Store) -> bool:
    files = [Path(path) for path in (dataset.source.path, dataset.source.test) if path and dataset.source.name]
    return any(file.is_file() and file.stat().st_mtime_ns > datasets.version(store)[dataset.name] for file in files)


def gather(study: Study, store: Store, places: Places, may_simulate: bool) -> Gathered:
    if study.own_datasets:
        study = study.on_datasets(
            [*study.dataset_names, *(name for name in store.dataset_files() if name not in BUILT_IN)]
        )
    known, claimed = dataset_names(store), [name for claim in study.claims for name in claim.datasets]
    for name in {*study.dataset_names, *claimed} - set(known):
        raise unknown("dataset", name, known)
    gathered, lacking = Gathered(study), {}

    def read(source: Source, name: str) -> Dataset:
        staged = next((each for each in gathered.staged if each.source == source), None)
        if staged is None:
            gathered.staged.append(staged := Staged(source, store, places, asked=False))
        for dataset in staged.datasets:
            if dataset.name == name:
                return dataset
        raise Unavailable(f"{name} is not in {staged.datasets[0].origin}. Put NASA's three files for it there.")

    for name in study.dataset_names:
        stored = datasets.load(store, stored_name(name))
        try:
            if stored is None:
                stored = read(_source(name), stored_name(name))
            # NASA's C-MAPSS and the simulated data never change.
            elif study.refresh and name not in (*CMAPSS_SUBSETS, *SIMULATED):
                stored = read(stored.source, stored.name)
            elif _changed_since_ingest(stored, store):
                gathered.warnings.append(
                    f"The file of {name} has changed since it was ingested. Ingest it again to use that."
                )
        except UserError as error:
            if stored is not None:
                gathered.warnings.append(
                    f"The source of {name} could not be read, so the stored data was used. {error}"
                )
            elif isinstance(error, Unavailable) and (study.refresh or (may_simulate and name in STAND_INS)):
                lacking[name] = error
            else:
                raise
        if stored is not None:
            gathered.datasets[name] = stored

    if lacking and study.refresh:
        if not gathered.datasets:
            raise next(iter(lacking.values()))
        gathered.study = study.on_datasets(list(gathered.datasets))
        gathered.warnings += [f"{name} is left out, since none of it is stored. {why}" for name, why in lacking.items()]
    elif lacking:
        gathered.study = study.with_stand_ins({name: STAND_INS[name] for name in lacking})
        for name, why in lacking.items():
            gathered.datasets[STAND_INS[name]] = read(_source(STAND_INS[name]), STAND_INS[name])
            gathered.warnings.append(
                f"SIMULATED DATA: {STAND_INS[name]} stands in for {name}, and says nothing about it. {why}"
            )
    if asked := [name for name in study.dataset_names if name in SIMULATED]:
        gathered.warnings.append(f"SIMULATED DATA: results on {', '.join(asked)} say nothing about real data.")
    return gathered
