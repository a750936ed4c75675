"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from rulloss.storage.store import DEFAULT_STORE

StoreDir = Annotated[Path, Parameter(env_var="RULLOSS_STORE", help="The folder of data, results and reports.")]
Data = Annotated[Path | None, Parameter(env_var="RULLOSS_DATA", help="A folder of NASA files already downloaded.")]
Offline = Annotated[bool, Parameter(env_var="RULLOSS_OFFLINE", help="Forbid downloads.")]
PluginFiles = Annotated[
    tuple[Path, ...], Parameter(help="A Python file with your own losses or models. May be repeated.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Parameter(help="auto takes a GPU if there is one.")]
WorkerCount = Annotated[
    int,
    Parameter(
        validator=validators.Number(gte=0, lte=256),
        help=("Local workers; 0 for one per GPU, or per core if memory allows."),
    ),
]
Scheduler = Annotated[str, Parameter(help="The address of an existing Dask scheduler to train on.", show_default=False)]
Renames = Annotated[tuple[str, ...], Parameter(help="OLD=NEW renames a column of FILE. May be repeated.")]


def flags_for(store: Path, plugins: Iterable[Path | str], device: str, scheduler: str) -> list[str]:
    """What a later `rulloss run` needs in order to find and share this one's runs."""
    pairs = [("--plugin", str(file)) for file in plugins]
    pairs += [("--device", device)] if device != "auto" else []
    pairs += [("--scheduler", scheduler)] if scheduler else []
    pairs += [("--store", str(store))] if store != DEFAULT_STORE else []
    return [word for pair in pairs for word in pair]
