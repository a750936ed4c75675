"""`rulloss compare`: from a file of predictions to the findings that a report is made from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from rulloss.evaluation import external
from rulloss.records import StudyState
from rulloss.report.findings import Findings
from rulloss.storage import parquet, studies
from rulloss.storage.readers.cells import key
from rulloss.storage.readers.files import one_file
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.tables import read_table


def findings_of(
    file: Path, baseline: str, metrics: Sequence[str], margin: float, series: bool, scale: float
) -> Findings:
    table = read_table(one_file(file), external.COLUMNS)
    # An infinite prediction is a diverged run, which a missing one stands for too.
    infinite = pl.col(table.column("prediction").name).cast(pl.Float64, strict=False).abs().fill_null(0) >= 1e30
    numbers = Numbers(
        replace(table, cells=table.cells.with_columns(pl.when(~infinite).then(table.column("prediction").name)))
    )
    rows = table.cells.rename(key).with_columns(truth=numbers.of("truth"), prediction=numbers.of("prediction"))
    now = studies.now()
    study = StudyState(study_id=f"compare-{now:%Y%m%d-%H%M%S-%f}", name=table.name, started_at=now)
    tables = studies.tables_of(external.analyse(rows, baseline, metrics, margin, series, scale), dataset=table.name)
    tables["results"] = parquet.frame("results")
    sound = rows.filter(~pl.col("prediction").has_nulls().over("loss", "seed")).drop_nulls("truth")
    tables["predictions"] = sound.filter(pl.col("seed") == pl.col("seed").min().over("loss")).select(
        "loss", "truth", "prediction"
    )
    tables["epochs"] = pl.DataFrame(schema={"status": pl.String})
    return Findings(study, tables, tables["summary"]["loss"].to_list())
