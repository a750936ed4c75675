"""Running a flow from the command line."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from typing import Any

from cronsim import CronSim, CronSimError

from rulloss.errors import RunsFailed, UserError
from rulloss.flows.server import Server, connected
from rulloss.storage.catalog import open_store
from rulloss.storage.store import Store, locked

FULL_BYTES = 2**23


@contextmanager
def naming_a_full_disk(store: Store) -> Iterator[None]:
    """Prefect's database is on the store's disk, and when that is full its server fails without saying why."""
    try:
        yield
    except (UserError, RunsFailed):
        raise
    except Exception as error:
        if store.root.exists() and shutil.disk_usage(store.root).free < FULL_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(store.root)) from error
        raise


@contextmanager
def flow_session(store: Store, module: str) -> Iterator[Any]:
    """The module of flows. It is imported here, after Prefect's settings are made and while its server starts."""
    with naming_a_full_disk(store), connected(open_store(store)) as server:
        from prefect import tags

        from rulloss.flows.housekeeping import watched

        flows = import_module(module)
        server.wait()
        with watched(store) as tag, tags(tag):
            yield flows


@contextmanager
def service_session(store: Store, port: int, cron: str) -> Iterator[Server]:
    """The lock is how `run` and the served runs know that `serve` is alive."""
    try:
        if len(cron.split()) != 5:
            raise CronSimError("it needs five fields")
        CronSim(cron, datetime.now())
    except CronSimError as error:
        raise UserError(
            f"--cron '{cron}' is not a schedule ({error}). For 02:00 each night, write '0 2 * * *'."
        ) from None
    open_store(store)
    with locked(store.locks / "serve-start", wait=False) as alone:
        if not alone:
            raise UserError(f"`rulloss serve` is already running on {store.root}. Stop that one first.")
        with locked(store.locks / "serve"), naming_a_full_disk(store), connected(store, port) as server:
            yield server
