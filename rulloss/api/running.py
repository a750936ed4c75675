"""Running a study: the engine, on threads of this process and Dask's workers, with no Prefect."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, overload

from rulloss.api.context import Folder, caller_untouched, data_and_offline, store_at
from rulloss.api.finished import FinishedStudy
from rulloss.api.loading import Plugins, plugin_files
from rulloss.api.naming import Named, each_of, naming
from rulloss.engine import pipeline
from rulloss.engine.order import Order
from rulloss.engine.seams import Events, Executor
from rulloss.errors import UserError
from rulloss.parameters import parse_all
from rulloss.report.progress import Progress, opening
from rulloss.report.terminal import plain_console, say
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Overrides, ordered_study
from rulloss.study.packs import Pack
from rulloss.study.plan import Plan
from rulloss.tasks.machines import DaskMachines


class _Printed(Events):
    def __init__(self, quiet: bool) -> None:
        self.console = plain_console(quiet=quiet, force_jupyter=False if quiet else None)
        self.say = partial(say, self.console)

    def noted(self, note: str) -> None:
        self.say(note)

    def starting(self, plan: Plan, packs: list[Pack], workers: int) -> None:
        self.say(opening(plan, packs, workers))

    @contextmanager
    def training(self, plan: Plan, packs: list[Pack], workers: int) -> Iterator[Callable[[Pack], None]]:
        with Progress(packs, workers, self.console) as progress:
            yield progress.advance

    def wants_report(self, trained: bool) -> bool:
        """Its figures take seconds, and a study that is only looked at again should not."""
        return trained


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
    minutes: float | None = None,
    metrics: Named | Iterable[Named] = (),
    set: str | Mapping[str, Any] = "",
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
    with caller_untouched(), naming() as names:
        fixed = parse_all(set) if isinstance(set, str) else dict(set)
        if twice := fixed.keys() & settings.keys():
            raise UserError(f"'{min(twice)}' is given twice. Give it once.")
        overrides = Overrides(
            name=name,
            datasets=names.labels(datasets, "source"),
            losses=names.labels(losses, "loss"),
            seeds=",".join(map(str, each_of(seeds))),
            metrics=names.labels(metrics, "loss"),
            settings={key: names.values(key, value) for key, value in (fixed | settings).items() if value is not None},
            plugins=plugin_files(plugin),
            minutes=minutes,
        )
        chosen = ordered_study(study if isinstance(study, Mapping) else os.fspath(study), overrides)
        places, machines = Places.checked(*data_and_offline(data, offline)), DaskMachines(device, workers, scheduler)
        order, events = Order(chosen, store_at(store), places, machines, not no_reuse), _Printed(quiet and not dry_run)
        names.refuse_namesakes()
        order.announce(events.say, dry_run)
        if dry_run:
            return None
        state = pipeline.run(order, Executor(), events)
    for warning in state.warnings if quiet else state.warnings[len(order.warnings) :]:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return FinishedStudy(order.store, state.study_id)
