"""Where a call's store and data are, and leaving the caller's process as it was."""

import gc
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rulloss.storage.store import DEFAULT_STORE, Store

Folder = str | os.PathLike[str] | None


def store_at(given: Folder) -> Store:
    return Store(Path(given or os.environ.get("RULLOSS_STORE") or DEFAULT_STORE).expanduser().resolve())


def data_and_offline(data: Folder, offline: bool | None) -> tuple[Path | None, bool]:
    data = data or os.environ.get("RULLOSS_DATA")
    if offline is None:
        offline = os.environ.get("RULLOSS_OFFLINE", "").lower() not in ("", "0", "false", "no", "n", "f")
    return Path(data).expanduser() if data else None, offline


@contextmanager
def python_untouched() -> Iterator[None]:
    """Polars and Dask set variables in the environment, and Dask draws random numbers, even when they are imported."""
    variables, state = dict(os.environ), random.getstate()
    try:
        yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        random.setstate(state)


@contextmanager
def caller_untouched() -> Iterator[None]:
    """Planning also times one thread of torch, and a user's code may draw from NumPy's or torch's numbers."""
    import numpy as np
    import torch

    from rulloss.training.applying import as_in_training

    threads, state = torch.get_num_threads(), np.random.get_state()  # noqa: NPY002
    try:
        with python_untouched(), as_in_training():
            yield
    finally:
        torch.set_num_threads(threads)
        np.random.set_state(state)  # noqa: NPY002


def imported(module: str) -> ModuleType:
    """torch and Dask make very many lasting objects, and collecting among them takes a third of their import."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with python_untouched():
            return import_module(module)
    finally:
        if collecting:
            gc.enable()
