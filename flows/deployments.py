"""The three served flows. Their parameters are the UI's forms, and name registered things, never code."""

import json
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner
from pydantic import Field

from rulloss.engine.gathering import dataset_names
from rulloss.engine.ingesting import Staged
from rulloss.engine.order import Order
from rulloss.engine.seams import THREADS
from rulloss.errors import unknown
from rulloss.flows.ingest import store_as_task
from rulloss.flows.options import flags_for
from rulloss.flows.study import conduct
from rulloss.losses.loss import LOSSES
from rulloss.models.model import MODELS
from rulloss.storage.catalog import open_store
from rulloss.storage.requests import OPTIONS, request_of
from rulloss.storage.sources.source import Places, Reading
from rulloss.storage.store import Store, is_held, locked
from rulloss.study.definition import Overrides, Study, built_in_studies, ordered_study
from rulloss.tasks.machines import DaskMachines

_VARIABLE, _AS_IN_STUDY = "RULLOSS_SERVICE", "as in the study"
DOUBLE_CLICK = timedelta(seconds=2)


@dataclass(frozen=True)
class Service:
    """What `serve` was told. It reaches each served run through the environment, out of any form's reach."""

    root: str
    data: str
    offline: bool
    nightly: str
    plugins: list[str]
    compute: dict[str, Any]

    def export(self) -> None:
        os.environ[_VARIABLE] = json.dumps(asdict(self))

    @classmethod
    def current(cls) -> "Service":
        return cls(**json.loads(os.environ[_VARIABLE]))

    @property
    def store(self) -> Store:
        return Store(Path(self.root))

    @property
    def places(self) -> Places:
        return Places(Path(self.data) if self.data else None, self.offline)

    @property
    def flags(self) -> list[str]:
        return flags_for(Path(self.root), self.plugins, self.compute["device"], self.compute["scheduler"])

    def studies(self) -> dict[str, str]:
        """The built-in ones and the nightly file, by the names that the form shows."""
        own = self.nightly if self.nightly in built_in_studies() else Path(self.nightly).name
        return {name: name for name in built_in_studies()} | {own: self.nightly}

    def conduct(self, study: Study, reuse: bool = True) -> str:
        """Each study takes the whole machine. Prefect queues those on demand, and they take turns with the night."""
        study = study.model_copy(update={"plugins": [*map(Path, self.plugins), *study.plugins]})
        turn = self.store.locks / "served-study"
        if is_held(turn):
            get_run_logger().info("Waiting for the study that is running.")
        with locked(turn):
            study_id = conduct(Order(study, open_store(self.store), self.places, DaskMachines(**self.compute), reuse))
        if threading.current_thread() is threading.main_thread():
            # All that is left is to record the run's end, and a Ctrl-C in that would print a traceback.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        return study_id


def _attended() -> Service:
    """A served run ends with `serve`, also when that is killed outright."""
    service = Service.current()

    def watch() -> None:
        with locked(service.store.locks / "serve", shared=True):
            os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return service


def _is_second_click() -> bool:
    """Whether a run with the same parameters, submitted at the same moment, has just trained the same."""
    with get_client(sync_client=True) as client:
        own = client.read_flow_run(flow_run.id)
        finished = {"deployment_id": {"any_": [own.deployment_id]}, "state": {"type": {"any_": ["COMPLETED"]}}}
        latest = client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(finished), sort=FlowRunSort.END_TIME_DESC, limit=10
        )
    return any(
        other.parameters == own.parameters and abs(other.created - own.created) < DOUBLE_CLICK
        for other in latest
        if other.created and own.created
    )


@dataclass(frozen=True)
class FormList:
    """A list for the form. It is read anew for each schema, since a dataset may have been ingested."""

    names: Callable[[Service], Any]

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {"type": "string"} | ({"enum": list(self.names(Service.current()))} if _VARIABLE in os.environ else {})


StudyName = Annotated[str, FormList(Service.studies)]
DatasetName = Annotated[str, FormList(lambda service: dataset_names(service.store))]
LossName = Annotated[str, FormList(lambda _: LOSSES)]
ModelName = Annotated[str, FormList(lambda _: [_AS_IN_STUDY, *MODELS])]


@flow(name="study", flow_run_name="{study}", task_runner=ThreadPoolTaskRunner(THREADS))
def on_demand(
    study: StudyName = "quick",
    datasets: list[DatasetName] = [],  # noqa: B006
    losses: list[LossName] = [],  # noqa: B006
    seeds: str = "",
    model: ModelName = _AS_IN_STUDY,
    epochs: Annotated[int, Field(ge=0)] = 0,
    reuse: bool = True,
    name: str = "",
    folds: Annotated[int, Field(ge=0, le=20)] = 0,
    minutes: Annotated[float, Field(ge=0)] = 0,
) -> str:
    """Compare losses. The verdicts and plots appear under the run's Artifacts.

    Args:
        study: What to start from. quick takes a minute or two; cmapss, solar-wind, storms, stability and
            distributions a few;
            protocol, amnl and claims up to an hour; amnl-published needs a GPU.
        datasets: Leave empty for the study's own. FD001 to FD004 are turbofans, and omni is the solar wind.
        losses: Leave empty for the study's own. Each is compared with mse, or with the first if mse is not among them.
        seeds: For example 0-9, or 42,123,456, or auto. Leave empty for the study's own. A verdict needs three.
        model: causal is the fast default. The others take minutes a run on a CPU.
        epochs: Passes over the training data; 0 for the study's own.
        reuse: Take finished runs from the store instead of training them again.
        name: The study's name. Leave empty for its own; quick on chosen datasets is named for those.
        folds: Fits in a run; 0 for the study's own. With 1, verdicts rest on the test set alone.
        minutes: The training time that the seeds auto may take; 0 for the study's own, which is usually 10.
    """
    service = _attended()
    if study not in service.studies():
        raise unknown("study", study, service.studies())
    settings: dict[str, list[Any]] = {} if model == _AS_IN_STUDY else {"model": [model]}
    settings |= {key: [value] for key, value in (("epochs", epochs), ("folds", folds)) if value}
    lists = ",".join(datasets), ",".join(losses), seeds
    options = Overrides(name, *lists, settings=settings, minutes=minutes or None, flags=service.flags)
    return service.conduct(ordered_study(service.studies()[study], options), reuse or _is_second_click())


@flow(name="study", flow_run_name="nightly", task_runner=ThreadPoolTaskRunner(THREADS))
def nightly() -> str:
    """Read the sources again, retrain what they changed, recheck a few stored runs, and report what is new."""
    service = _attended()
    return service.conduct(
        ordered_study(service.nightly, Overrides(flags=service.flags)).model_copy(update={"refresh": True})
    )


@flow(name="ingest", flow_run_name="ingest {kind}")
def ingest(
    kind: Literal["cmapss", "omni", "fleet", "series"] = "omni",
    path: str = "",
    name: str = "",
    time: str = "",
    unit: str = "",
    rul: str = "",
    failed: str = "",
    test: str = "",
    target: str = "",
    exclude: str = "",
    duplicates: Literal["refuse", "first", "last", "mean"] = "refuse",
    moving_window: bool = False,
    sheet: str = "",
    where: str = "",
    missing: str = "",
    keep: str = "",
    date_format: str = "",
    decimal: str = "",
    id: str = "",
    known: str = "",
    test_from: str = "",
    lead: Annotated[int, Field(ge=0)] = 0,
    unit_from: Literal["its column", "file", "folder", "reset"] = "its column",
    events: str = "",
    join: str = "",
    age: str = "",
) -> None:
    """Read data into the store. `rulloss ingest` has further options.

    Args:
        kind: NASA's turbofans or solar wind, or your own fleet (units that run towards failure) or series.
        path: The full path of a file, or of a fleet's folder, on the server's machine. For NASA's data, empty means
            the data folder or a download.
        name: The name for your own dataset.
        time: Your time column, or several with commas between them.
        unit: A fleet's column of unit ids.
        rul: A fleet's column of remaining life, if it has one.
        failed: A fleet's column that flags failures, or a limit such as capacity<1.4. Without this, a log or a RUL,
            every unit fails at its last row.
        test: The full path of a fleet's test file, if it has one.
        target: A series' column to forecast.
        exclude: Columns that are not inputs, with commas between them.
        duplicates: What to do with repeated times whose rows disagree.
        moving_window: Your file is meant to drop its oldest rows, or whole units, so the nightly run accepts that.
        sheet: The sheet of a workbook to read, or several with commas between them.
        where: Read only the rows with COLUMN=VALUE.
        missing: Words or numbers that stand for a missing value, with commas between them.
        keep: Inputs that look like the target but are known in time; or COLUMN=VALUE, for a reading like a fill.
        date_format: The time's spelling, such as %d/%m/%Y, if it is ambiguous.
        decimal: The decimal mark, a point or a comma, if numbers are ambiguous.
        id: For many series in one file, the column that names each.
        known: A series' inputs that are known in advance, with commas between them.
        test_from: The time at which a series' test period starts; empty for 80% of its steps.
        lead: How many steps ahead a series is forecast; 0 for 24 on hourly data, and else 1.
        unit_from: What tells a fleet's units: each file or folder is one, or one begins where the time starts again.
        events: The full path of a fleet's log of failures, with the unit and time of each.
        join: The full path of a table of facts about each unit.
        age: For records that start after a unit entered service: the column of its age, or of that date.
    """
    service = _attended()
    fields = {"name": name, "time": time, "unit": unit, "rul": rul, "failed": failed, "test": test, "target": target}
    fields |= {"exclude": exclude, "duplicates": "" if duplicates == "refuse" else duplicates}
    fields |= {"sheet": sheet, "where": where, "missing": missing, "keep": keep}
    fields |= {"date_format": date_format, "decimal": decimal, "id": id, "known": known, "test_from": test_from}
    fields |= {"lead": str(lead or ""), "events": events, "join": join, "age": age}
    fields |= {"unit_from": "" if unit_from == "its column" else unit_from}
    # The form has the fields of every kind.
    options = {key: value for key, value in (fields | {"moving_window": moving_window}).items() if key in OPTIONS[kind]}
    request, _ = request_of(kind, path or None, **options)
    store_as_task(Staged(request, Reading(open_store(service.store), service.places)))
