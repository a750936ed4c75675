"""A user's own losses and models: loading their files, and sending their code to workers."""

import functools
import io
import linecache
import sys
import tokenize
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from rulloss.definitions import registered
from rulloss.errors import UserError
from rulloss.plugins.identity import is_library

_MODULE = "__main__.plugin"
"""It can't be imported by this name, so its code is pickled itself, and a worker needs no copy of the file."""


@contextmanager
def running_own_code(culprit: str) -> Iterator[None]:
    """Its errors become one message, and the caller's random numbers go on afterwards from where they were."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_globals.get("__name__") == _MODULE]
        place = f" at line {lines[-1]}" if lines else ""
        raise UserError(f"{culprit} failed{place}: {type(error).__name__}: {error}") from None


@contextmanager
def _importing_from(folders: list[Path]) -> Iterator[None]:
    """Modules from these folders are forgotten afterwards. So they are read anew each time, and sent like a plugin."""
    known, added, caching = set(sys.modules), list(map(str, folders)), sys.dont_write_bytecode
    sys.path += added
    # Python takes its cached bytecode for current if an edit kept the file's size and fell in the same second.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching
        # By identity, since a plugin may have added its own folder for good.
        sys.path[:] = [each for each in sys.path if not any(each is ours for ours in added)]
        files = {name: getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - known}
        own = [name for name, file in files.items() if file and not is_library(name)]
        for name in own:
            if any(Path(str(files[name])).resolve().is_relative_to(folder) for folder in folders):
                del sys.modules[name]


def _load(file: Path) -> list[tuple[str, str]]:
    """What it registered."""
    if not file.is_file():
        raise UserError(f"There is no plugin file {file}.")
    before = registered()
    with running_own_code(f"The plugin {file}"):
        with tokenize.open(file) as text:
            source = text.read()
        linecache.cache[str(file)] = (len(source), None, source.splitlines(keepends=True), str(file))
        exec(compile(source, file, "exec", dont_inherit=True), {"__name__": _MODULE, "__file__": str(file)})
    return [name for name, each in registered().items() if before.get(name) is not each and not each.built_in]


def load_plugins(given: Iterable[Path]) -> None:
    files = list(dict.fromkeys(file.resolve() for file in given))
    homes: dict[tuple[str, str], tuple[Path, str]] = {}
    with _importing_from([file.parent for file in files]):
        for file in files:
            if not (names := _load(file)):
                raise UserError(
                    f"{file} registers nothing. Put @rulloss.loss or @rulloss.model above a definition in it."
                )
            for name in names:
                source = registered()[name].text
                first, its_source = homes.setdefault(name, (file, source))
                # With the same source, one plugin has imported the other.
                if its_source != source:
                    raise UserError(f"Both {first} and {file} register the {' '.join(name)}. Give each its own name.")


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # It would be pickled by its name, which leads nowhere on a worker.
        if isinstance(value, functools._lru_cache_wrapper) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    """With the code of any plugin in it."""
    _Pickler(data := io.BytesIO()).dump(value)
    return data.getvalue()
