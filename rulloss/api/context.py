"""Where a call's store and data are, and leaving the caller's process as it was."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rulloss.storage.store import Store

Folder = str | os.PathLike[str] | None


def store_at(given: Folder) -> Store:
    return Store(Path(given or os.environ.get("RULLOSS_STORE") or "rulloss-store").expanduser().resolve())


def data_and_offline(data: Folder, offline: bool | None) -> tuple[Path | None, bool]:
    data = data or os.environ.get("RULLOSS_DATA")
    if offline is None:
        offline = os.environ.get("RULLOSS_OFFLINE", "").lower() not in ("", "0", "false", "no", "n", "f")
    return Path(data).expanduser() if data else None, offline


@contextmanager
def caller_untouched() -> Iterator[None]:
    """Dask sets variables for its workers in the environment, planning times one thread, and a user's code may draw."""
    import numpy as np
    import torch

    variables, threads = dict(os.environ), torch.get_num_threads()
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        torch.set_num_threads(threads)
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
