"""Finding and reading a source: a path, the data folder, or a download."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rulloss.datasets import BUILT_IN, Dataset, Source
from rulloss.errors import UserError
from rulloss.simulation import simulated
from storage import datasets, downloads
from storage.downloads import Unavailable
from storage.readers import cmapss, omni
from storage.readers.files import File
from storage.readers.fleet import read_fleet
from storage.readers.series import read_series
from storage.store import Store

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


def _nasa(source: Source, store: Store, places: Places) -> list[Dataset]:
    def find(path: Path) -> list[File]:
        return cmapss.find_files(path, source.subset) if source.kind == "cmapss" else omni.find_files(path)

    def read(files: list[File], origin: str) -> list[Dataset]:
        if source.kind == "omni":
            return [omni.read_omni(files, source, origin, datasets.load(store, "omni"))]
        return cmapss.read_cmapss(files, source, origin, lambda name: datasets.load(store, name))

    title = _TITLES[source.kind]
    path = Path(source.path) if source.path else places.data
    if path and (files := find(path)):
        return read(files, str(path))
    if source.path:
        raise UserError(
            f"{path} holds no {title} files. They are looked for at its top and in {source.kind}/, under NASA's names."
        )
    advice = f"To get it, {_HOW[source.kind]} and pass that with --data."
    if places.offline:
        raise Unavailable(
            f"{title} data is not in {path or 'a data folder'}, and --offline forbids a download. {advice}"
        )
    with tempfile.TemporaryDirectory() as folder:
        try:
            (downloads.download_cmapss if source.kind == "cmapss" else downloads.download_omni)(Path(folder))
        except Unavailable as error:
            raise Unavailable(f"{error} {advice}") from None
        return read(find(Path(folder)), "download")


def read_source(source: Source, store: Store, places: Places) -> list[Dataset]:
    """The datasets as they will be once stored: C-MAPSS splits and OMNI hours are merged with those in the store."""
    if source.kind == "simulated":
        return [simulated(source.name)]
    if source.kind != "omni" and (source.name or source.kind != "cmapss"):
        _check_name(source, store)
    if source.kind in _TITLES:
        return _nasa(source, store, places)
    if source.rul and source.failed:
        raise UserError("Give either --rul or --failed, not both.")
    for flag, value in (
        ("--time", source.time),
        ("--unit", source.unit) if source.kind == "fleet" else ("--target", source.target),
    ):
        if not value or not source.path:
            raise UserError(f"A {source.kind} needs a file and {flag}.")
    return [read_fleet(source) if source.kind == "fleet" else read_series(source)]
