"""Opening a store and querying it. In the usual case this loads nothing but DuckDB."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

import rulloss
from rulloss.errors import UserError
from storage.store import Store, abandoned, locked

_ABANDONED_AFTER = 3600


def _stamp(store: Store) -> str:
    """Views hold absolute paths, so the catalog is out of date when the store has moved or their definition changed."""
    here = Path(__file__).parent
    sources = (here / "schema.py", here / "views.py", Path(rulloss.__file__).parent / "metrics.py")
    return hashlib.sha256(bytes(store.root) + b"".join(file.read_bytes() for file in sources)).hexdigest()


def open_store(store: Store) -> Store:
    """Make it if need be, bring its catalog up to date, and clear up after processes that died."""
    store.create()
    stamp = store.root / ".catalog"

    def current() -> bool:
        return store.catalog.exists() and stamp.exists() and stamp.read_text() == _stamp(store)

    if not current():
        from storage.views import build_catalog

        with locked(store.locks / "catalog"):
            if not current():
                build_catalog(store)
                stamp.write_text(_stamp(store))
    # Someone who may only read the store can still query it.
    with suppress(PermissionError):
        clear_up(store)
    return store


def clear_up(store: Store) -> None:
    for lease in abandoned(store.locks.glob("study-*")):
        from storage.studies import mark_crashed

        mark_crashed(store, lease.name.removeprefix("study-"))
    for folder in store.staging.glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def connect(store: Store) -> Iterator[duckdb.DuckDBPyConnection]:
    """To a copy of the catalog, since someone's DuckDB client may hold the original's lock."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(store.catalog, folder)
        with duckdb.connect(copy, read_only=True, config={"autoinstall_known_extensions": False}) as database:
            try:
                yield database
            except duckdb.Error as error:
                raise UserError(str(error)) from None
