"""What must be said before a model is used: that a simple baseline beats it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from rulloss.records import CV
from rulloss.scoring.metrics import METRICS
from rulloss.storage.store import Damaged, Store
from rulloss.storage.studies import is_analysed, results, table
from rulloss.wording import listed, number


def _wins(simple: pl.DataFrame, means: dict[str, Any], metrics: list[str], prefix: str) -> list[str]:
    """Each a phrase."""
    by_winner = defaultdict[str, list[str]](list)
    for metric in (METRICS[name] for name in metrics if name in METRICS):
        column, sign = prefix + metric.name, 1 if metric.better == "lower" else -1
        if (own := means[f"{column}_mean"]) is not None and simple[column].count():
            best, value = simple.drop_nulls(column).sort(sign * pl.col(column)).select("baseline", column).row(0)
            if sign * value < sign * own:
                by_winner[best].append(f"{metric.title} ({number(value)} against {number(own)})")
    return [f"The {winner} baseline beats this model on {listed(figures)}" for winner, figures in by_winner.items()]


def _of_run(store: Store, study_id: str, run: dict[str, Any]) -> str:
    """The test figures are of the very model that predicts, and so come first. All are means over its loss's seeds."""
    of_run = {"dataset": run["dataset"], "variant": run["variant"]}
    means = table(store, study_id, "summary").filter(**of_run, loss=run["loss"]).row(0, named=True)
    simple, advice = (table(store, study_id, view).filter(**of_run) for view in ("baselines", "recommendations"))
    metrics = advice["metric"].to_list()
    if wins := _wins(simple, means, metrics, ""):
        return " ".join(f"{each}." for each in wins)
    if wins := _wins(simple, means, metrics, CV):
        return " ".join(f"{each} across folds, though not on the test set." for each in wins)
    # A loss that serves as a metric has no columns.
    of_costs = advice.filter(~pl.col("metric").is_in(list(METRICS))).drop_nulls("winning_baseline")
    return " ".join(
        f"The {w} baseline beats this model on {t}." for w, t in of_costs.select("winning_baseline", "title").rows()
    )


def caution(store: Store, run_id: str, study_ids: Sequence[str]) -> str:
    """That a simple baseline beats the run's loss, if the latest of these studies that has the run found so."""
    for study_id in reversed(study_ids):
        with suppress(Damaged):
            if len(found := results(store, study_id).filter(run_id=run_id)) and is_analysed(store, study_id):
                return _of_run(store, study_id, found.row(0, named=True))
    return ""
