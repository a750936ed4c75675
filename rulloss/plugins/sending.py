"""Sending a user's code to a worker as it stands in memory, which is what its runs' ids are made from."""

import functools
import io
import sys
import threading
from contextlib import ExitStack
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from rulloss.plugins.identity import is_library
from rulloss.plugins.loading import running_own_code

# cloudpickle has one list for the whole process of the modules that it sends whole.
_ONE_AT_A_TIME = threading.Lock()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Whole(cloudpickle.Pickler):
    """A worker that imported a user's module by name might find another version of it, or none."""

    undo: ExitStack

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, functools._lru_cache_wrapper) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType | FunctionType | type):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
            listed = cloudpickle.list_registry_pickle_by_value()
            if home in sys.modules and home not in listed and not is_library(home):
                cloudpickle.register_pickle_by_value(sys.modules[home])
                self.undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[home])
        return super().reducer_override(value)


class _ModulesByName(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (import_module, (value.__name__,)) if isinstance(value, ModuleType) else super().reducer_override(value)


def pickled(value: object) -> bytes:
    """If a module holds something that can't be pickled, such as a lock, the worker must import it after all."""
    with _ONE_AT_A_TIME:
        try:
            whole = _Whole(data := io.BytesIO())
            with ExitStack() as whole.undo:
                whole.dump(value)
        except Exception:
            _ModulesByName(data := io.BytesIO()).dump(value)
    return data.getvalue()


def check_pickles(own: object, culprit: str) -> None:
    with running_own_code(f"{culprit} can't be sent to a worker, since pickling it"):
        pickled(own)
