"""Reports in the store: loading what one is made from, and writing its folder."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from rulloss.report.findings import Findings, drawn_runs, drawn_sections, thinned
from rulloss.storage import first_release, parquet, repair, studies
from rulloss.storage.store import Store

if TYPE_CHECKING:
    from rulloss.report.document import Document

_WRITTEN = ".written.json"
"""The checksum of each file as rulloss wrote it."""
_LABELS = {"dataset": pl.String, "variant": pl.String, "loss": pl.String, "status": pl.String}


def _of_runs(store: Store, view: str, runs: pl.DataFrame) -> pl.DataFrame:
    """The rows of these runs, under their dataset, variant, loss and status."""
    parts = []
    for run in runs.iter_rows(named=True):
        if repair.damage_in_run(store, run["run_id"]):
            continue
        rows = parquet.read(store.run(run["run_id"]) / f"{view}.parquet")
        rows = thinned(rows.filter("scored").drop("scored")) if view == "predictions" else rows.drop("loss")
        parts.append(rows.with_columns(**{name: pl.lit(run[name]) for name in _LABELS}))
    empty = pl.DataFrame(schema={**parquet.schema_of(view), **_LABELS})
    return pl.concat([empty, *parts], how="diagonal")


def load_findings(store: Store, study_id: str, with_runs: bool = True) -> Findings:
    tables = studies.analysis(store, study_id) | {"results": studies.results(store, study_id)}
    found = Findings(
        studies.state(store, study_id), tables, tables["summary"]["loss"].unique(maintain_order=True).to_list()
    )
    if not with_runs:
        return found
    wanted = drawn_runs(tables["results"], drawn_sections(found))
    for view, runs in zip(("epochs", "predictions"), wanted, strict=True):
        tables[view] = _of_runs(store, view, runs.sort(pl.col("loss").cast(pl.Enum(found.losses)), "seed"))
    return found


def page_of(store: Store, study_id: str) -> Path:
    return store.report(study_id) / "report.html"


def write(store: Store, found: Findings) -> "Document":
    from rulloss.report import formats
    from rulloss.report.document import document

    save(store, found.study.study_id, formats.files(report := document(found)))
    return report


def save(store: Store, study_id: str, files: Mapping[str, bytes]) -> None:
    """Files that a user has put in the folder stay."""
    folder = store.report(study_id)
    written = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    # The page comes last, so that where it exists, the rest does.
    in_order = sorted(files.items(), key=lambda pair: pair[0] == "report.html")
    for name, data in [(_WRITTEN, json.dumps(written).encode()), *in_order]:
        with store.writing(folder / name) as file:
            file.write_bytes(data)


def untouched_files(store: Store, study_id: str) -> list[Path]:
    """Those of a report's folder that rulloss wrote, and nobody has edited."""
    folder = store.report(study_id)
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    if _WRITTEN not in files:
        return [file for name, file in files.items() if first_release.REPORT_FILE.fullmatch(name)]
    written = {}
    with suppress(ValueError):
        written = json.loads(files[_WRITTEN].read_bytes())
    ours = [files[name] for name in written.keys() & files.keys()]
    same = [f for f in ours if hashlib.sha256(f.read_bytes()).hexdigest() == written[f.relative_to(folder).as_posix()]]
    return [*same, files[_WRITTEN]]
