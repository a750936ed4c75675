"""Using a trained model. This loads neither Prefect nor Dask."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from rulloss.api.context import Folder, caller_untouched, store_at
from rulloss.engine.predictor import Predictor, find_predictor, from_folder
from rulloss.plugins.loading import load_plugins

Plugins = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def plugin_files(plugin: Plugins) -> list[Path]:
    files = [plugin] if isinstance(plugin, str | os.PathLike) else plugin or []
    return [Path(each).expanduser().absolute() for each in files]


def load(model: str | os.PathLike[str], /, *, plugin: Plugins = (), store: Folder = None) -> Predictor:
    """A dataset's recommended model, a run by its id, or a saved model's folder.

    Where a dataset and a folder have one name, that name means the dataset, and a `Path` or "./name" the folder.
    """
    with caller_untouched():
        load_plugins(plugin_files(plugin))
        found = find_predictor(store_at(store), model) if isinstance(model, str) else from_folder(Path(model))
    if found.caution:
        warnings.warn(found.caution, RuntimeWarning, stacklevel=2)
    return found
