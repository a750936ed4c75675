"""Running a study: the engine, on threads of this process and Dask's workers, with no Prefect."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, overload

import numpy as np

from rulloss.api.context import Folder, caller_untouched, data_and_offline, store_at
from rulloss.api.finished import FinishedStudy
from rulloss.api.loading import Plugins, plugin_files
from rulloss.data.splitters import splitter
from rulloss.definitions import register_of
from rulloss.engine import pipeline
from rulloss.engine.order import Order
from rulloss.engine.seams import Events, Executor
from rulloss.errors import UserError
from rulloss.losses.loss import loss
from rulloss.models.model import model as register_model
from rulloss.parameters import Value, parse_all
from rulloss.report.progress import Progress, opening
from rulloss.report.terminal import WARNING, plain_console, printable
from rulloss.status import StudyStatus
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Overrides, ordered_study
from rulloss.study.packs import Pack
from rulloss.study.plan import Plan
from rulloss.tasks.machines import DaskMachines

Named = str | Callable[..., Any]
_REGISTER: dict[str, Callable[[Any], object]] = {"loss": loss, "model": register_model, "splitter": splitter}


class _Printed(Events):
    def __init__(self, quiet: bool) -> None:
        self.console = plain_console(quiet=quiet, force_jupyter=False if quiet else None)

    def say(self, text: str, style: str = "") -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def starting(self, plan: Plan, packs: list[Pack], workers: int) -> None:
        self.say(opening(plan, packs, workers))

    @contextmanager
    def training(self, plan: Plan, packs: list[Pack], workers: int) -> Iterator[Callable[[Pack], None]]:
        with Progress(packs, workers, self.console) as progress:
            yield progress.advance

    def wants_report(self, trained: bool) -> bool:
        """Its figures take seconds, and a study that is only looked at again should not."""
        return trained


def _name_of(given: Named, what: str) -> str:
    """A function or class that is not the one registered under its name is registered now."""
    if isinstance(given, str):
        return given
    if not callable(given):
        raise UserError(f"A {what} is a name or a function, not {given!r}.")
    known = register_of(what).get(getattr(given, "__name__", ""))
    if not known or given not in (known.function, getattr(known.function, "__wrapped__", None)):
        if what not in _REGISTER:
            raise UserError(f"Put @rulloss.{what}(...) above {given!r}, to say how it is read.")
        _REGISTER[what](given)
    return given.__name__


def _several(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _labels(given: Named | Iterable[Named], what: str) -> str:
    if hasattr(given, "columns"):
        raise UserError("A study takes a dataset's name. Store the frame under one with rulloss.ingest first.")
    return ",".join(_name_of(each, what) for each in _several(given))


def _values(name: str, given: Any) -> list[Value]:
    values = [each.item() if isinstance(each, np.generic) else each for each in _several(given)]
    if name in ("model", "splitter"):
        return [_name_of(each, name) for each in values]
    if not values or not all(isinstance(each, bool | int | float | str) for each in values):
        raise UserError(
            f"'{name}' must be a number, a word, True or False, or a list of those to sweep, not {given!r}."
        )
    return values


@overload
def run(study: Any = ..., /, *, dry_run: Literal[True], **options: Any) -> None: ...
@overload
def run(study: Any = ..., /, **options: Any) -> FinishedStudy: ...
def run(
    study: str | os.PathLike[str] | Mapping[str, Any] = "quick",
    /,
    *,
    name: str = "",
    datasets: Named | Iterable[Named] = (),
    losses: Named | Iterable[Named] = (),
    seeds: str | int | Iterable[int] = "",
    metrics: Named | Iterable[Named] = (),
    set: str = "",
    device: str = "auto",
    workers: int = 0,
    scheduler: str = "",
    plugin: Plugins = (),
    no_reuse: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    data: Folder = None,
    offline: bool | None = None,
    store: Folder = None,
    **settings: Any,
) -> FinishedStudy | None:
    """Train a study's runs and compare them. The options are those of `rulloss run`, and override the study.

    `study` is a built-in one's name, a TOML file, or a dict of such a file's keys. A loss, metric, model, splitter or
    source may be given as the function or class itself. Any other keyword is a setting, such as `epochs=20`, and a
    list sweeps it.
    """
    if not isinstance(study, str | os.PathLike | Mapping):
        raise UserError('A study is a name, a TOML file or a dict. For data, write datasets=["NAME"].')
    with caller_untouched():
        fixed = {key: [value] for key, value in parse_all(set).items()}
        if twice := fixed.keys() & settings.keys():
            raise UserError(f"'{min(twice)}' is given twice. Give it once.")
        overrides = Overrides(
            name=name,
            datasets=_labels(datasets, "source"),
            losses=_labels(losses, "loss"),
            seeds=",".join(map(str, _several(seeds))),
            metrics=_labels(metrics, "loss"),
            settings=fixed | {key: _values(key, value) for key, value in settings.items() if value is not None},
            plugins=plugin_files(plugin),
        )
        chosen = ordered_study(study if isinstance(study, Mapping) else os.fspath(study), overrides)
        places, machines = Places.checked(*data_and_offline(data, offline)), DaskMachines(device, workers, scheduler)
        order, events = Order(chosen, store_at(store), places, machines, not no_reuse), _Printed(quiet and not dry_run)
        for warning in order.warnings:
            events.say(warning, WARNING)
        for note in order.plan.notes:
            events.say(note)
        if dry_run:
            events.say(order.outlook())
            return None
        state = pipeline.run(order, Executor(), events)
    if state.status == StudyStatus.FAILED:
        warnings.warn(state.warnings[-1], RuntimeWarning, stacklevel=2)
    return FinishedStudy(order.store, state.study_id)
