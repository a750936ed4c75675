"""A hash of a user's function or class as it stands in memory, with every value that it can reach.

Its source would not do: the same lines compute other things under another closure, global, decorator or helper module.
"""

import dis
import hashlib
import secrets
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from rulloss.fingerprint import built_in_code_digest, digest

_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_BOOKKEEPING = {
    *("__doc__", "__module__", "__qualname__", "__firstlineno__", "__annotations__", "__dict__", "__weakref__"),
    *("__builtins__", "__file__", "__cached__", "__path__", "__spec__", "__loader__", "__warningregistry__"),
    *("__slotnames__", "_abc_impl"),
}


def is_library(module_name: str) -> bool:
    """Whether it is installed, as opposed to a user's own file, cell or working copy."""
    package = module_name.partition(".")[0]
    if package in ("rulloss", *sys.stdlib_module_names):
        return True
    module = sys.modules.get(package)
    if module is None or package == "__main__":
        return False
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    places = [vars(module).get("__file__") or "", *vars(module).get("__path__", ())]
    return any(Path(place).is_relative_to(home) for place in places for home in homes)


def _release(module_name: str) -> list[str]:
    """What tells one installed version of a module from another."""
    package = module_name.partition(".")[0]
    if package == "rulloss":
        return [module_name, built_in_code_digest()]
    if package in sys.stdlib_module_names:
        return [module_name]
    file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    text = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return [module_name, str(getattr(sys.modules[package], "__version__", "")), hashlib.sha256(text).hexdigest()]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _of_code(code: CodeType) -> list[object]:
    """Neither line numbers nor the docstring, which no instruction loads."""
    steps = [
        (step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return [steps, names, code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable]


def _of_function(function: FunctionType) -> list[object]:
    code, names = function.__code__, function.__globals__
    # A library's decorator holds the user's function in its closure.
    held = [function.__closure__, vars(function)]
    if is_library(home := names.get("__name__", "")):
        return [_release(home), code.co_qualname, *held]
    used: dict[str, object] = {}
    for step in _instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in names:
            used[step.argval] = names[step.argval]
        elif step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                used[f"import {step.argval}"] = import_module(step.argval)
    return [code, function.__defaults__, function.__kwdefaults__, used, *held]


def _members(owner: type | ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}


def _parts(value: Any) -> list[object]:
    """All that makes it what it is."""
    match value:
        case torch.Tensor():
            data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), value.requires_grad, data]
        case np.ndarray() if type(value) is np.ndarray and not value.dtype.hasobject:
            return [digest(value)]
        case CodeType():
            return _of_code(value)
        case FunctionType():
            return _of_function(value)
        case CellType():
            return [value.cell_contents]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
        case ModuleType():
            return [_release(value.__name__) if is_library(value.__name__) else _members(value)]
        case type() if is_library(value.__module__):
            return [_release(value.__module__), value.__qualname__]
        case type():
            return [value.__name__, type(value), value.__bases__, _members(value)]
        case Mapping() if type(value).__module__ == "builtins":
            return list(value.items())
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        # It is pickled by its name, as a function under functools.cache is.
        return [type(value), recipe, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _walk(value: Any, met: dict[int, tuple[int, object]]) -> str:
    """`met` numbers what has been walked, and keeps it alive so that its id is not used again."""
    kind = type(value)
    if kind in _ATOMS:
        return repr(value)
    if kind in _LOCKS:
        return kind.__name__
    if kind in (set, frozenset):
        return digest("set", sorted(_walk(each, dict(met)) for each in value))
    if kind is not tuple:
        if id(value) in met:
            return f"as {met[id(value)][0]}"
        met[id(value)] = len(met), value
    return digest(kind.__name__, [_walk(part, met) for part in (value if kind in (tuple, list) else _parts(value))])


def identity(value: object) -> str:
    """Where some part can't be looked into, it is new each time, so that nothing stored is taken for the same."""
    try:
        return _walk(value, {})
    except Exception:
        return secrets.token_hex(10)
