"""Files that were cut or garbled, as by a failed copy. They move to damaged/, so that all the rest can be used.

Each function returns a message for each thing that it mended.
"""

import json
import os
from pathlib import Path

from rulloss.storage.store import EMPTY, FORMAT, Damaged, Store

RUN_FILES = ("run.json", "weights.safetensors", "epochs.parquet", "predictions.parquet")
FILES_OF_SOME_RUNS = ("cv_predictions.parquet", "lowest.parquet", "quantiles.parquet", "sums.parquet", "tuning.parquet")


def is_whole(file: Path, thorough: bool = False) -> bool:
    """By its frame alone, which is quick, or by reading all of it."""
    if thorough and file.suffix == ".parquet":
        from rulloss.storage import parquet

        try:
            parquet.read(file)
        except Damaged:
            return False
    try:
        with file.open("rb") as handle:
            if file.suffix == ".parquet":
                handle.seek(max(0, os.fstat(handle.fileno()).st_size - 4))
                return handle.read() == b"PAR1"
            if file.suffix == ".json":
                return isinstance(json.load(handle), dict)
    except (FileNotFoundError, ValueError):
        return False
    from safetensors import SafetensorError, safe_open

    try:
        safe_open(file, "np")
    except SafetensorError:
        return False
    return True


def damage_in_run(store: Store, run_id: str, thorough: bool = False) -> Path | None:
    folder = store.run(run_id)
    files = [
        *(folder / name for name in RUN_FILES),
        *(file for name in FILES_OF_SOME_RUNS for file in folder.glob(name)),
    ]
    return next((file for file in files if not is_whole(file, thorough)), None)


def set_run_aside(store: Store, run_id: str, file: Path) -> str:
    return f"The run {run_id} had a damaged {file.name}, and was moved to {store.set_aside(store.run(run_id))}."


def mend_marker(store: Store) -> list[str]:
    if store.format() is not None:
        return []
    with store.writing(store.marker) as file:
        file.write_text(json.dumps({"format": FORMAT}))
    return [f"{store.marker} was damaged, and has been written again."]


def mend_states(store: Store, thorough: bool = False) -> list[str]:
    messages = []
    for study_id in store.study_ids():
        if not is_whole(store.study(study_id) / "study.parquet", thorough):
            from rulloss.storage.studies import restore_state

            messages += (lost := _mend_tables(store, study_id, thorough=True))
            restore_state(store, study_id, lost)
            messages.append(
                f"The record of the study {study_id} was damaged. Its results are kept, but not its name and settings."
            )
    return messages


def _mend_tables(store: Store, study_id: str, thorough: bool) -> list[str]:
    folder = store.study(study_id)
    return [
        f"The study {study_id} had a damaged {file.name}, now {store.set_aside(file)}. Run it again for those rows."
        for file in [*folder.glob("results-*.parquet"), *folder.glob("analysis/*.parquet")]
        if not is_whole(file, thorough) and file.exists()
    ]


def lost_results(warnings: list[str]) -> bool:
    """Whether the study with these warnings no longer names all of its runs."""
    return any("had a damaged results-" in warning for warning in warnings)


def mend_studies(store: Store, thorough: bool = False) -> list[str]:
    from rulloss.storage.studies import add_warnings

    messages = mend_states(store, thorough)
    for study_id in store.study_ids():
        if lost := _mend_tables(store, study_id, thorough):
            add_warnings(store, study_id, lost)
            messages += lost
    return messages


def mend(store: Store, thorough: bool = False) -> list[str]:
    from rulloss.storage.views import write_empty_files

    messages = mend_studies(store, thorough)
    for run_id in store.run_ids():
        if file := damage_in_run(store, run_id, thorough):
            messages.append(f"{set_run_aside(store, run_id, file)} Running its study again trains it again.")
    for name, file in store.dataset_files().items():
        if not is_whole(file, thorough):
            messages.append(f"The dataset {name} was damaged, and moved to {store.set_aside(file)}. Ingest it again.")
    for file in store.root.glob("forecasts/[!_]*.parquet"):
        if not is_whole(file, thorough):
            messages.append(f"The forecast log of {file.stem} was damaged, and moved to {store.set_aside(file)}.")
    empty = [*store.root.glob(f"*/*{EMPTY}/**/*.parquet"), *store.root.glob(f"data/*/{EMPTY}.parquet")]
    empty += store.root.glob(f"forecasts/{EMPTY}.parquet")
    if not all(is_whole(file, thorough) for file in empty):
        write_empty_files(store)
        messages.append(f"A file named {EMPTY} was damaged, and has been written again.")
    return messages
