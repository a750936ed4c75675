"""Finding and reading a source: a path, the data folder, or a download."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rulloss.data.dataset import BUILT_IN, Dataset, Source
from rulloss.data.simulation import simulated
from rulloss.errors import UserError
from rulloss.storage import datasets, downloads
from rulloss.storage.downloads import Unavailable
from rulloss.storage.readers import cmapss, omni
from rulloss.storage.readers.files import File
from rulloss.storage.readers.fleet import read_fleet
from rulloss.storage.readers.series import read_series
from rulloss.storage.store import Store, locked

_TITLES = {"cmapss": "C-MAPSS", "omni": "OMNI"}
_HOW = {
    "cmapss": f"put NASA's CMAPSSData.zip (from {downloads.CMAPSS[1].url}) in a folder",
    "omni": f"put omni2_2011.dat to omni2_2021.dat or later (from {downloads.OMNI}) in a folder",
}


@dataclass(frozen=True)
class Places:
    """Where NASA's data may come from."""

    data: Path | None = None
    offline: bool = False


def _check_name(source: Source, store: Store) -> None:
    name, table = source.name, "cmapss" if source.kind == "cmapss" else "records"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise UserError(
            f"'{name}' can't name a dataset. "
            "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        )
    if name.casefold() in map(str.casefold, BUILT_IN):
        raise UserError(f"'{name}' is the name of a built-in dataset. Choose another --name.")
    for other, path in store.dataset_files().items():
        if other.casefold() == name.casefold() and (other, path.parent.name) != (name, table):
            raise UserError(f"'{other}' is already the name of another dataset. Choose another --name.")


def _complete_years(stored: Dataset) -> list[int]:
    hours = stored.rows["time"].dt.year().value_counts()
    return hours.filter(hours["count"] >= 365 * 24)["time"].to_list()


def _nasa(source: Source, store: Store, places: Places, until: int) -> list[Dataset]:
    omni_stored = datasets.load_if_whole(store, "omni") if source.kind == "omni" else None

    def find(path: Path) -> list[File]:
        return cmapss.find_files(path, source.subset) if source.kind == "cmapss" else omni.find_files(path)

    def read(files: list[File], origin: str) -> list[Dataset]:
        if source.kind == "omni":
            return [omni.read_omni(files, source, origin, omni_stored)]
        return cmapss.read_cmapss(files, source, origin, lambda name: datasets.load_if_whole(store, name))

    title = _TITLES[source.kind]
    path = Path(source.path) if source.path else places.data
    if path and (files := find(path)):
        return read(files, str(path))
    if source.path:
        raise UserError(
            f"{path} holds no {title} files. They are looked for at its top and in {source.kind}/, under NASA's names."
        )
    years = downloads.omni_years(until, _complete_years(omni_stored) if until and omni_stored else ())
    if omni_stored and not years:
        return [omni_stored]
    advice = f"To get it, {_HOW[source.kind]} and pass that with --data."
    if places.offline:
        raise Unavailable(
            f"{title} data is not in {path or 'a data folder'}, and --offline forbids a download. {advice}"
        )
    try:
        if source.kind == "cmapss":
            with tempfile.TemporaryDirectory() as folder:
                downloads.download_cmapss(Path(folder))
                return read(find(Path(folder)), "download")
        with locked(store.locks / "download"):
            downloads.download_omni(store.downloads, years)
            try:
                return read(find(store.downloads), "download")
            finally:
                # Also if they are faulty, so that the next try does not meet the same ones.
                shutil.rmtree(store.downloads, ignore_errors=True)
    except Unavailable as error:
        raise Unavailable(f"{error} {advice}") from None


def read_source(source: Source, store: Store, places: Places, until: int = 0) -> list[Dataset]:
    """The datasets as they will be once stored: C-MAPSS splits and OMNI hours are merged with those in the store.

    With `until`, a download of OMNI fetches only what the store lacks up to that year.
    """
    if source.kind == "simulated":
        return [simulated(source.name)]
    if source.kind != "omni" and (source.name or source.kind != "cmapss"):
        _check_name(source, store)
    if source.kind in _TITLES:
        return _nasa(source, store, places, until)
    if source.rul and source.failed:
        raise UserError("Give either --rul or --failed, not both.")
    for flag, value in (
        ("--time", source.time),
        ("--unit", source.unit) if source.kind == "fleet" else ("--target", source.target),
    ):
        if not value or not source.path:
            raise UserError(f"A {source.kind} needs a file and {flag}.")
    return [read_fleet(source) if source.kind == "fleet" else read_series(source)]
