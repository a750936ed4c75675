"""Which loss should I train with on this data, and is the difference real?

Names load on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulloss import losses
    from rulloss.api.comparing import compare
    from rulloss.api.loading import load
    from rulloss.api.running import run
    from rulloss.api.tables import ingest, sql
    from rulloss.data.splitters import splitter
    from rulloss.errors import UserError
    from rulloss.losses.loss import loss
    from rulloss.models.model import model
    from rulloss.parameters import Length
    from rulloss.storage.sources.declared import source

__all__ = [
    "Length",
    "UserError",
    "compare",
    "ingest",
    "load",
    "loss",
    "losses",
    "model",
    "run",
    "source",
    "splitter",
    "sql",
]

_HOMES = {
    "Length": "parameters",
    "UserError": "errors",
    "compare": "api.comparing",
    "ingest": "api.tables",
    "load": "api.loading",
    "loss": "losses.loss",
    "model": "models.model",
    "run": "api.running",
    "source": "storage.sources.declared",
    "splitter": "data.splitters",
    "sql": "api.tables",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module("rulloss.losses")
    if name in _HOMES:
        return getattr(import_module("rulloss.api.context").imported(f"rulloss.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rulloss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
