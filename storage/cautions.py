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


def _of_run(store: Store, study_id: str, run: dict[str, Any]) -> str:
    of_run = {"dataset": run["dataset"], "variant": run["variant"]}
    means = table(store, study_id, "summary").filter(**of_run, loss=run["loss"]).row(0, named=True)
    simple, wins = table(store, study_id, "baselines").filter(**of_run), defaultdict[str, list[str]](list)
    for advice in table(store, study_id, "recommendations").filter(**of_run).iter_rows(named=True):
        winner, figures, name = advice["winning_baseline"], "", advice["metric"]
        column = CV + name if means.get(f"{CV}{name}_mean") is not None else name
        if (own := means.get(f"{column}_mean")) is not None and simple[column].count():
            sign = 1 if METRICS[name].better == "lower" else -1
            best, value = simple.drop_nulls(column).sort(sign * pl.col(column)).select("baseline", column).row(0)
            winner, figures = best if sign * value < sign * own else None, f" ({number(value)} against {number(own)})"
        if winner:
            wins[winner].append(advice["title"] + figures)
    return " ".join(f"The {winner} baseline beats this model on {listed(metrics)}." for winner, metrics in wins.items())


def caution(store: Store, run_id: str, study_ids: Sequence[str]) -> str:
    """That a simple baseline beats the run's loss, if the latest of these studies that has the run found so."""
    for study_id in reversed(study_ids):
        with suppress(Damaged):
            if len(found := results(store, study_id).filter(run_id=run_id)) and is_analysed(store, study_id):
                return _of_run(store, study_id, found.row(0, named=True))
    return ""
