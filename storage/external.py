"""`rulloss compare`: from predictions that were made elsewhere to the findings that a report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.errors import UserError
from rulloss.evaluation import external, forecasts
from rulloss.records import Analysis, StudyState
from rulloss.report.findings import Findings
from rulloss.storage import parquet, studies
from rulloss.storage.readers.cells import key
from rulloss.storage.readers.files import as_given, one_file
from rulloss.storage.readers.forecasts import read_forecasts
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.tables import read_table
from rulloss.storage.requests import request_of, several


@dataclass(frozen=True)
class Judging:
    baseline: str
    metrics: Sequence[str]
    margin: float
    series: bool
    scale: float


@dataclass(frozen=True)
class Compared:
    name: str
    analysis: Analysis
    predictions: pl.DataFrame
    """The loss, truth and prediction of what is drawn."""
    notes: Sequence[str] = ()


def _of_runs(file: Path, how: Judging) -> Compared:
    table = read_table(one_file(file), external.COLUMNS)
    # An infinite prediction is a diverged run, which a missing one stands for too.
    infinite = pl.col(table.column("prediction").name).cast(pl.Float64, strict=False).abs().fill_null(0) >= 1e30
    numbers = Numbers(
        replace(table, cells=table.cells.with_columns(pl.when(~infinite).then(table.column("prediction").name)))
    )
    rows = table.cells.rename(key).with_columns(truth=numbers.of("truth"), prediction=numbers.of("prediction"))
    analysis = external.analyse(rows, how.baseline, how.metrics, how.margin, how.series, how.scale)
    sound = rows.filter(~pl.col("prediction").has_nulls().over("loss", "seed")).drop_nulls("truth")
    first = sound.filter(pl.col("seed") == pl.col("seed").min().over("loss"))
    return Compared(table.name, analysis, first.select("loss", "truth", "prediction"))


def of_forecasts(data: Any, how: Judging, time: Any, truth: str, names: Any, **reading: Any) -> Compared:
    """`reading` are options of a series' ingest."""
    if not (time and truth and names):
        raise UserError("Forecasts side by side need all of --time, --truth and --forecasts.")
    request, _ = request_of("series", None, time=time, target=truth, **reading)
    found = read_forecasts(as_given(data), request, several(names), how.scale)
    first = [name for name in found.columns if key(name) == key(how.baseline)]
    if how.baseline and not first:
        raise UserError(f"The baseline {how.baseline} is not among the forecasts: {', '.join(found.columns)}.")
    columns = {name: found.columns[name] for name in (*first, *found.columns)}
    metrics = [external.metric_for(name, found.answers) for name in dict.fromkeys([*how.metrics, "bias"])]
    drawn = (pl.DataFrame({"loss": n, "truth": found.answers.truth, "prediction": own}) for n, own in columns.items())
    analysis = forecasts.analyse(found.answers, columns, metrics, how.margin)
    return Compared(found.file, analysis, pl.concat(drawn), [forecasts.ABOUT, *found.notes])


def findings_of(file: Path, how: Judging, time: Any, truth: str, names: Any, **reading: Any) -> Findings:
    wide = time or truth or names or any(reading.values())
    judged = of_forecasts(file, how, time, truth, names, **reading) if wide else _of_runs(file, how)
    now = studies.now()
    study = StudyState(
        study_id=f"compare-{now:%Y%m%d-%H%M%S-%f}", name=judged.name, started_at=now, notes=[*judged.notes]
    )
    tables = studies.tables_of(judged.analysis, dataset=judged.name)
    tables |= {"results": parquet.frame("results"), "predictions": judged.predictions}
    tables["epochs"] = pl.DataFrame(schema={"status": pl.String})
    return Findings(study, tables, tables["summary"]["loss"].to_list())
