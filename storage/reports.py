"""Reports in the store: loading what one is made from, and writing its folder."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from rulloss.report.findings import Findings, drawn_runs, drawn_sections, thinned
from storage import parquet, studies
from storage.store import Store

_LABELS = {"dataset": pl.String, "variant": pl.String, "loss": pl.String, "status": pl.String}


def _of_runs(store: Store, view: str, runs: pl.DataFrame) -> pl.DataFrame:
    """The rows of these runs, under their dataset, variant, loss and status."""
    parts = []
    for run in runs.iter_rows(named=True):
        rows = parquet.read(store.run(run["run_id"]) / f"{view}.parquet")
        rows = thinned(rows.filter("scored").drop("scored")) if view == "predictions" else rows.drop("loss")
        parts.append(rows.with_columns(**{name: pl.lit(run[name]) for name in _LABELS}))
    empty = pl.DataFrame(schema={**parquet.frame(view, []).schema, **_LABELS})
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


def save(store: Store, study_id: str, files: Mapping[str, bytes]) -> Path:
    """The page's path. Files that a user has put in the folder stay."""
    folder = store.report(study_id)
    # The page comes last, so that where it exists, the rest does.
    for name in sorted(files, key=lambda name: name == "report.html"):
        with store.writing(folder / name) as file:
            file.write_bytes(files[name])
    return folder / "report.html"
