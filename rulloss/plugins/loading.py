"""A user's own losses and models: loading their files."""

import linecache
import os
import sys
import tokenize
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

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
def _importing_from(folder: Path) -> Iterator[None]:
    """Modules from the folder are forgotten afterwards, so each plugin gets its own, as they are now."""
    known, added, caching = set(sys.modules), str(folder) + os.sep, sys.dont_write_bytecode
    sys.path.append(added)
    # Python takes its cached bytecode for current if an edit kept the file's size and fell in the same second.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching
        # By identity, since a plugin may have added its own folder for good.
        sys.path[:] = [each for each in sys.path if each is not added]
        files = {name: getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - known}
        for name, file in [(name, file) for name, file in files.items() if file and not is_library(name)]:
            if Path(file).resolve().is_relative_to(folder):
                del sys.modules[name]


def _load(file: Path) -> list[tuple[str, str]]:
    """What it registered."""
    if not file.is_file():
        raise UserError(f"There is no plugin file {file}.")
    before = registered()
    with running_own_code(f"The plugin {file}"), _importing_from(file.parent):
        with tokenize.open(file) as text:
            source = text.read()
        linecache.cache[str(file)] = (len(source), None, source.splitlines(keepends=True), str(file))
        exec(compile(source, file, "exec", dont_inherit=True), {"__name__": _MODULE, "__file__": str(file)})
    return [name for name, each in registered().items() if before.get(name) is not each and not each.built_in]


def load_plugins(files: Iterable[Path]) -> None:
    homes: dict[tuple[str, str], tuple[Path, str]] = {}
    for file in dict.fromkeys(file.resolve() for file in files):
        if not (names := _load(file)):
            raise UserError(f"{file} registers nothing. Put @rulloss.loss or @rulloss.model above a definition in it.")
        for name in names:
            text = registered()[name].text
            first, its_text = homes.setdefault(name, (file, text))
            # With the same text, one plugin has imported the other.
            if its_text != text:
                raise UserError(f"Both {first} and {file} register the {' '.join(name)}. Give each its own name.")
