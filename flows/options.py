"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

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
