"""From the options of an ingest, as a command, a form or Python gives them, to a request."""

import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import Request
from rulloss.errors import UserError, unknown
from rulloss.parameters import split_commas
from rulloss.storage.readers.files import Given, as_given
from rulloss.storage.readers.unit_files import pattern_of

_READING = ("rename", "duplicates", "date_format", "decimal", "missing", "sheet", "where")
_OWN = ("name", "time", "exclude", "keep", *_READING, "moving_window", "target_unit")
OPTIONS = {
    "cmapss": ("subset", "split", "name"),
    "omni": ("speed_column",),
    "fleet": (*_OWN, "unit", "unit_from", "rul", "failed", "events", "join", "age", "test", "cap"),
    "series": (*_OWN, "target", "lead", "season", "id", "known", "test_from"),
}
_BESIDE = ("test", "events", "join")
_CHOICES = {
    "duplicates": ("first", "last", "mean"),
    "split": ("train", "test"),
    "unit_from": ("file", "folder", "reset"),
}
_DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Request)}


def several(value: Any) -> tuple[str, ...]:
    """Text is split at commas. A list is not, so that a column's name can hold one."""
    if isinstance(value, dict):
        lists = {name: own if isinstance(own, list | tuple | set) else [own] for name, own in value.items()}
        return tuple(f"{name}={each}" for name, own in lists.items() for each in own)
    return (
        tuple(map(str, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else split_commas([str(value)])
    )


def _steps(values: tuple[str, ...]) -> tuple[int, ...]:
    if not all(each.isdecimal() and int(each) for each in values):
        raise UserError("--lead and --season count steps, so they take whole numbers from 1, such as --season 24,168.")
    return tuple(map(int, values))


def accepted(name: str, value: Any) -> Any:
    if name in _BESIDE:
        return as_given(value)
    if name in ("lead", "season"):
        steps = _steps(several(value) if name == "season" else (str(value),))
        return steps if name == "season" else steps[0]
    if name in _CHOICES and value not in _CHOICES[name]:
        raise unknown(f"value of {name}", str(value), _CHOICES[name])
    if name == "where":
        # A value may hold commas, so one parts conditions only where another begins.
        conditions = [value] if isinstance(value, str) else several(value)
        return tuple(each for text in conditions for each in re.split(r",(?=[^,=]+=)", text))
    if isinstance(_DEFAULTS[name], tuple):
        return several(value)
    try:
        value = type(_DEFAULTS[name])(value)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be a number, not {value!r}.") from None
    if name == "cap" and not value > 0:
        raise UserError(f"--cap must be above 0, not {value:g}.")
    return value


def request_of(kind: str, data: Any, /, **options: Any) -> tuple[Request, dict[str, Given]]:
    """With the data itself if any of it is a frame. Such a request has no path, and can't be read again."""
    if not isinstance(kind, str):
        raise UserError(f"Name the kind of data first: {', '.join(OPTIONS)}.")
    if kind not in OPTIONS:
        raise unknown("kind of data", kind, OPTIONS)
    options = {name: v for name, v in options.items() if v is not None and not (isinstance(v, str) and not v)}
    if strangers := options.keys() - OPTIONS[kind]:
        raise unknown(f"option of a {kind}'s ingest", min(strangers), OPTIONS[kind])
    values = {name: accepted(name, value) for name, value in options.items()}
    given = {name: values.pop(name) for name in _BESIDE if name in values}
    given |= {} if data is None else {"path": as_given(data)}
    several_files = [name for name, each in given.items() if isinstance(each, tuple)]
    if several_files and (kind, several_files) != ("fleet", ["path"]):
        raise UserError("Only a fleet's rows may be a list of files. Name one file or folder.")
    # Absolute, so that the nightly run finds the file; but not resolved, since a link may be moved to a new export.
    paths = {name: each.absolute() for name, each in given.items() if isinstance(each, Path)}
    if any(isinstance(each, pl.DataFrame) for each in given.values()):
        # `predict` still reads the log and the facts from their files.
        values.update({name: str(paths[name]) for name in paths.keys() & {"events", "join"}})
        return Request(kind, **values), given
    if several_files:
        files = [each.absolute() for each in given["path"]]
        pattern = pattern_of(files, list(paths.values()), values.get("unit_from") in ("file", "folder"))
        paths["path"], *more = [pattern] if pattern else files
        values["more_paths"] = tuple(map(str, more))
    values.update({name: str(path) for name, path in paths.items()})
    return Request(kind, **values), {}


def paths_in(request: Request) -> dict[str, Given]:
    """Those that it has, by their option."""
    paths: dict[str, Given] = {name: Path(path) for name in ("path", *_BESIDE) if (path := getattr(request, name))}
    return paths | ({"path": tuple(map(Path, (request.path, *request.more_paths)))} if request.more_paths else {})
