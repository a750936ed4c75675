"""Opening a store and querying it. In the usual case this loads nothing but DuckDB."""

import fcntl
import hashlib
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import duckdb

from rulloss.errors import UserError
from rulloss.storage import repair
from rulloss.storage.paths import listable, writable
from rulloss.storage.store import Damaged, Store, abandoned, locked

_ABANDONED_AFTER = 3600
_OF_A_FILE = re.compile(r"(?i)parquet|TProtocol|thrift|zstd|snappy|corrupt|IO Error")
Database = duckdb.DuckDBPyConnection
T = TypeVar("T")


def _stamp(store: Store) -> bytes:
    """Views hold absolute paths, so the catalog is out of date when the store has moved or their definition changed."""
    names = ("storage/schema.py", "storage/views.py", "records.py", "scoring/metrics.py")
    sources = [Path(__file__).parents[1] / name for name in names]
    parts = [bytes(listable(store.root)), *(file.read_bytes() for file in sources)]
    return hashlib.sha256(b"".join(parts)).hexdigest().encode()


def _is_current(store: Store) -> bool:
    return store.catalog.exists() and store.stamp.exists() and store.stamp.read_bytes() == _stamp(store)


def _log_of(catalog: Path) -> Path:
    """DuckDB's write-ahead log. It holds the last changes of a client that is still open, or was killed."""
    return catalog.with_suffix(".duckdb.wal")


def _opened(file: Path) -> Database:
    return duckdb.connect(file, read_only=True, config={"autoinstall_known_extensions": False})


def _copy_catalog(store: Store, copy: Path) -> bool:
    """With whatever a user has made in it. Returns whether there is one."""
    if not store.catalog.exists():
        return False
    shutil.copyfile(store.catalog, copy)
    with suppress(FileNotFoundError):
        shutil.copyfile(_log_of(store.catalog), _log_of(copy))
    return True


def _refreshed_copy(store: Store, copy: Path) -> bool:
    """A copy with today's views. Returns whether the catalog was damaged, so that the copy holds nothing else."""
    from rulloss.storage.views import define_views

    damaged = False
    if _copy_catalog(store, copy):
        try:
            _opened(copy).close()
        except duckdb.Error:
            damaged = True
            copy.unlink()
            _log_of(copy).unlink(missing_ok=True)
    define_views(copy, store)
    return damaged


def _refuse_if_written_to(catalog: Path) -> None:
    """What such a client wrote after the file was replaced would be lost."""
    with suppress(FileNotFoundError), catalog.open("rb") as handle:
        fcntl.lockf(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _rebuild(store: Store) -> None:
    """The file is replaced by a rename, so that no reader is in the way."""
    from rulloss.storage.views import write_empty_files

    write_empty_files(store)
    tell(repair.mend(store))
    _refuse_if_written_to(store.catalog)
    with store.writing(store.catalog) as draft, writable(draft) as copy:
        damaged = _refreshed_copy(store, copy)
        _refuse_if_written_to(store.catalog)
        if damaged:
            tell([f"{store.catalog} was damaged and is made anew. It is kept as {store.set_aside(store.catalog)}."])
    _log_of(store.catalog).unlink(missing_ok=True)
    store.stamp.write_bytes(_stamp(store))


def tell(repairs: list[str]) -> None:
    for each in repairs:
        logging.getLogger("rulloss").warning(each)


def open_store(store: Store) -> Store:
    """Make it if need be, bring its catalog up to date, and clear up after processes that died."""
    store.create()
    # It can be read without any of this: when it is read-only, its disk is full, or a client holds its catalog.
    with suppress(OSError):
        tell(repair.mend_marker(store) + repair.mend_states(store))
    with suppress(OSError, duckdb.Error):
        if not _is_current(store):
            with locked(store.locks / "catalog"):
                if not _is_current(store):
                    _rebuild(store)
    with suppress(OSError):
        clear_up(store)
    return store


def clear_up(store: Store) -> None:
    for lease in abandoned(store.locks.glob("study-*")):
        from rulloss.storage.studies import mark_crashed

        tell(repair.mend_studies(store))
        mark_crashed(store, lease.name.removeprefix("study-"))
    for folder in store.staging.glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(folder, ignore_errors=True)


def _open_copy(store: Store, copy: Path) -> Database:
    if _is_current(store) and _copy_catalog(store, copy):
        with suppress(duckdb.Error):
            return _opened(copy)
        # It is damaged. Without its stamp, it is made anew.
        with suppress(OSError):
            store.stamp.unlink()
            open_store(store)
    _refreshed_copy(store, copy)
    return _opened(copy)


@contextmanager
def connect(store: Store) -> Iterator[Database]:
    """To a copy of the catalog, since someone's DuckDB client may hold the original's lock."""
    with ExitStack() as stack:
        try:
            try:
                database = _open_copy(store, Path(stack.enter_context(tempfile.TemporaryDirectory()), "rulloss.duckdb"))
            except OSError:
                # There is no room for a copy.
                if not _is_current(store):
                    raise
                database = _opened(store.catalog)
            yield stack.enter_context(database)
        except duckdb.Error as error:
            raise UserError(str(error)) from None


def with_repairs(store: Store, work: Callable[[], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
    """If the work stumbles over a damaged file, that is set aside and the work done again."""
    try:
        return work()
    except UserError as error:
        repairs = []
        if isinstance(error, Damaged) or _OF_A_FILE.search(str(error)):
            with suppress(OSError):
                tell(repairs := repair.mend(store, thorough=True))
        if not (repairs and may_repeat()):
            raise
    return work()


def queried(store: Store, work: Callable[[Database], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
    def attempt() -> T:
        with connect(store) as database:
            return work(database)

    return with_repairs(store, attempt, may_repeat)
