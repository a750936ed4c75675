"""From the options of an ingest, as a command, a form or Python gives them, to a request."""

import os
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

_OWN: tuple[str, ...] = (
    "name",
    "time",
    "exclude",
    "keep",
    "rename",
    "duplicates",
    "date_format",
    "decimal",
    "missing",
    "moving_window",
)
_OWN += ("sheet", "where", "target_unit")
OPTIONS = {
    "cmapss": ("subset", "split", "name"),
    "omni": ("speed_column",),
    "fleet": (*_OWN, "unit", "rul", "failed", "test", "cap"),
    "series": (*_OWN, "target", "lead", "season", "id", "known", "test_from"),
}
_CHOICES = {"duplicates": ("first", "last", "mean"), "split": ("train", "test")}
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
    """With the data itself if any of it is a frame. Such a request has no paths, and can't be read again."""
    if not isinstance(kind, str):
        raise UserError(f"Name the kind of data first: {', '.join(OPTIONS)}.")
    if kind not in OPTIONS:
        raise unknown("kind of data", kind, OPTIONS)
    options = {name: v for name, v in options.items() if v is not None and not (isinstance(v, str) and not v)}
    if strangers := options.keys() - OPTIONS[kind]:
        raise unknown(f"option of a {kind}'s ingest", min(strangers), OPTIONS[kind])
    named = {"path": data, "test": options.pop("test", None)}
    given = {name: as_given(each) for name, each in named.items() if each is not None}
    values = {name: accepted(name, value) for name, value in options.items()}
    if any(isinstance(each, pl.DataFrame) for each in given.values()):
        return Request(kind, **values), given
    # Absolute, so that the nightly run finds the file; but not resolved, since a link may be moved to a new export.
    paths = {name: os.fspath(each.absolute()) for name, each in given.items() if isinstance(each, Path)}
    values.update(paths)
    return Request(kind, **values), {}
