"""How often the comparison test and the prediction intervals are wrong, on a store's real errors.

    python -m benchmarks.calibration STORE

The store needs the study cmapss. Coverage is also given for any other dataset that has been studied.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from rulloss.scoring.inference import estimate
from rulloss.scoring.intervals import with_interval
from rulloss.storage.catalog import connect, open_store
from rulloss.storage.store import Store

RESAMPLES, SPLITS = 1000, 100
ERRORS = {
    "squared error": "(prediction - truth) ^ 2",
    "NASA score": "exp(if(prediction < truth, (truth - prediction) / 13, (prediction - truth) / 10)) - 1",
}
RUNS = """SELECT DISTINCT run_id, dataset, loss, seed FROM results JOIN studies USING (study_id)
    WHERE variant = 'default' AND (name = 'cmapss' OR dataset NOT LIKE 'FD%')"""


def false_alarms(differences: np.ndarray, seeds: int, random: np.random.Generator) -> list[float]:
    """Seeds and units are drawn from real differences whose mean is taken out, so any alarm is false."""
    centred, alarms = differences - differences.mean(), []
    for _ in range(RESAMPLES):
        rows, columns = (
            random.integers(n, size=size) for n, size in zip(centred.shape, (seeds, centred.shape[1]), strict=True)
        )
        drawn = centred[rows][:, columns]
        alarms.append([estimate(drawn).p < 0.05, stats.ttest_1samp(drawn.mean(1), 0).pvalue < 0.05])
    return np.mean(alarms, 0).tolist()


def coverage(held_out: pl.DataFrame, cap: float | None, series: bool, random: np.random.Generator) -> float:
    """Calibrated on one half of the units and counted on the other. For a series, the earlier half calibrates."""
    units, shares = held_out["unit"].unique(maintain_order=True).to_numpy(), []
    for _ in range(1 if series else SPLITS):
        half = pl.col("unit").is_in((units if series else random.permutation(units))[: len(units) // 2].tolist())
        inside = (
            with_interval(held_out.filter(~half), held_out.filter(half), 0.9, cap)
            .group_by("unit")
            .agg(pl.col("truth").is_between("low", "high").mean())
        )
        shares.append(inside["truth"].mean())
    return float(np.mean(shares))


def main() -> None:
    random = np.random.default_rng(0)
    with connect(open_store(Store(Path(sys.argv[1]).resolve()))) as database:
        print(
            "False alarms at a nominal 5%, worst of mae, huber and soft_asymmetric against mse: "
            "rulloss (t-test over seeds)"
        )
        for dataset in ("FD001", "FD002"):
            for name, error in ERRORS.items():
                rows = database.sql(
                    f"SELECT loss, {error} AS error FROM predictions JOIN ({RUNS}) USING (run_id) WHERE dataset "
                    f"= '{dataset}' ORDER BY loss, seed, unit"
                ).pl()
                by_loss = {
                    loss: part["error"].to_numpy().reshape(10, -1)
                    for (loss,), part in rows.group_by("loss")
                    if loss in ("mse", "mae", "huber", "soft_asymmetric")
                }
                baseline = by_loss.pop("mse")
                worst = {
                    s: np.max([false_alarms(by_loss[loss] - baseline, s, random) for loss in sorted(by_loss)], 0)
                    for s in (3, 5, 10)
                }
                print(
                    f"  {dataset}, {name}: "
                    + "; ".join(f"{s} seeds {ours:.1%} ({plain:.0%})" for s, (ours, plain) in worst.items())
                )
        print("Coverage of the 90% interval, for mse with seed 0")
        described = "SELECT DISTINCT dataset, kind, cap FROM study_datasets"
        for run_id, dataset, kind, cap in database.sql(
            f"SELECT min(run_id), dataset, kind, cap FROM ({RUNS}) JOIN ({described}) USING (dataset) WHERE loss "
            "= 'mse' AND seed = 0 GROUP BY ALL ORDER BY dataset"
        ).fetchall():
            held_out = database.sql(f"FROM predictions WHERE run_id = '{run_id}' ORDER BY step").pl()
            print(f"  {dataset}: {coverage(held_out, cap, kind == 'series', random):.1%}")


if __name__ == "__main__":
    main()
