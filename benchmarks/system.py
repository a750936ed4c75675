"""Wall time and memory of whole commands.

python -m benchmarks.system --data FOLDER [quick] [cmapss] [workers] [runs] [rows] [panel] [compare] [python]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import rulloss
from benchmarks.commands import measured, query, seconds
from rulloss.data import simulation
from rulloss.storage import parquet
from rulloss.storage.store import Store


def _settled(store: Path, view: str = "comparisons") -> str:
    [(settled, count)] = query(
        store,
        f"SELECT count(*) FILTER (verdict IN ('better', 'worse', 'same', 'no_gain')), count(verdict) FROM {view} "
        "WHERE study_id = (SELECT max(study_id) FROM studies)",
    )
    return f"{settled} of {count}"


def quick(store: Path, data: Path) -> None:
    for what in ("in a new store", "again"):
        print(f"quick, {what}: {measured(store, 'run', 'quick', '--data', data, '--device', 'cpu')}")
    print(f"  settled: {_settled(store)}")
    print(f"report: {measured(store, 'report')}")


def cmapss(store: Path, data: Path) -> None:
    print(f"ingest cmapss, in a new store: {measured(store, 'ingest', 'cmapss', data)}")
    cost = measured(store, "run", "cmapss", "--device", "cpu", "--workers", 2)
    [(training,)] = query(store, "SELECT sum(train_seconds) / 2 FROM results")
    print(f"cmapss: {cost}; {cost.seconds / training:.3f} times its training time over 2 workers ({training:.1f} s)")
    print(f"  settled: {_settled(store)}, and pooled {_settled(store, 'pooled')}")
    print(
        "  RMSE of a run with mse:",
        query(store, "SELECT dataset, round(rmse_mean, 2) FROM summary WHERE loss = 'mse' ORDER BY ALL"),
    )


def workers(store: Path, data: Path) -> None:
    measured(store, "ingest", "cmapss", data)
    study = ["run", "cmapss", "--datasets", "FD002", "--device", "cpu", "--no-reuse", "--workers"]
    one, two = (seconds(store, *study, count) for count in (1, 2))
    print(f"70 runs on FD002: 1 worker {one:.1f} s, 2 workers {two:.1f} s: {one / two:.2f} times faster")


def _copy_study(store: Store, study_id: str, copy: int) -> None:
    """Under new ids, with its runs."""
    for file in store.study(study_id).rglob("*.parquet"):
        table = parquet.read(file)
        for run_id in table["run_id"] if "run_id" in table.columns else ():
            shutil.copytree(store.run(run_id), store.run(f"{run_id}{copy}"), copy_function=os.link)
        target = store.study(f"{study_id}{copy}") / file.relative_to(store.study(study_id))
        parquet.write(target, table.with_columns(pl.col("^(study|run)_id$") + str(copy)))


def runs(store: Path, _: Path) -> None:
    """Runs of one fit and epoch, so that what is timed is everything but training."""
    study = ["run", "--datasets", "simulated-fleet", "--losses", "mse,mae", "--set", "epochs=1,folds=1"]
    study += ["--device", "cpu", "--seeds"]
    measured(store, *study, 999)
    for count, seeds in ((100, "500-549"), (1000, "0-499")):
        print(f"{count} runs of one epoch: {measured(store, *study, seeds)}")
    largest = Store(store).study_ids()[-1]
    for copy in range(9):
        _copy_study(Store(store), largest, copy)
    [(count, run_id)] = query(store, "SELECT count(DISTINCT run_id), min(run_id) FROM results")
    print(f"With {count:,} stored runs:")
    for arguments in (
        ["--help"],
        ["list", "datasets"],
        ["sql", "FROM summary"],
        ["sql", "SELECT loss, avg(rmse) FROM results GROUP BY ALL"],
        ["sql", "FROM results", "--csv"],
        ["sql", f"FROM predictions WHERE run_id = '{run_id}'"],
        ["sql", "SELECT epoch, avg(rmse) FROM epochs GROUP BY ALL"],
    ):
        print(f"  {' '.join(arguments)}: {min(seconds(store, *arguments) for _ in range(3)):.2f} s")


def rows(store: Path, _: Path) -> None:
    for units in (1_000, 10_100):
        table = simulation.fleet(units=units, sensors=24).rows.filter(split="train").drop("split", "target")
        table.rename(lambda name: name.removeprefix("input:")).write_csv(
            file := store.with_name("fleet.csv"), float_precision=4
        )
        print(
            f"A fleet of {units:,} units, {len(table):,} rows and 24 sensors "
            f"({file.stat().st_size / 1e6:.0f} MB of CSV):"
        )
        print(
            f"  ingest: {measured(store, 'ingest', 'fleet', file, '--name', units, '--unit', 'unit', '--time', 'time')}"
        )
        print(
            "  2 runs of 5 folds: "
            f"{measured(store, 'run', '--datasets', units, '--losses', 'mse,mae', '--seeds', 0, '--device', 'cpu')}"
        )
        [(run_id, rmse)] = query(store, f"SELECT run_id, rmse FROM results WHERE dataset = '{units}' AND loss = 'mse'")
        print(f"  predict (RMSE {rmse:.2f}): {measured(store, 'predict', run_id, file)}")


def panel(store: Path, _: Path) -> None:
    random, count, day = np.random.default_rng(0), 1000, np.arange(2000)
    promo, week = (
        (random.random((count, len(day))) < 0.1) * 1,
        np.sin(2 * np.pi * day / 7 + random.uniform(0, 6, (count, 1))),
    )
    sales = 30 + 0.1 * np.cumsum(random.normal(size=len(day))) + 4 * week + 6 * promo + random.normal(size=promo.shape)
    columns = {"shop": np.repeat(np.arange(count), len(day)), "day": np.tile(np.datetime64("2019-01-01") + day, count)}
    columns |= {"sales": (sales * np.exp(random.normal(0, 2, (count, 1)))).ravel(), "promo": promo.ravel()}
    pl.DataFrame(columns).write_csv(file := store.with_name("shops.csv"), float_precision=4)
    options = ["--name", "shops", "--time", "day", "--target", "sales", "--id", "shop", "--known", "promo"]
    print(f"1,000 series of 2,000 days:\n  ingest: {measured(store, 'ingest', 'series', file, *options)}")
    study = ["--datasets", "shops", "--losses", "mse,mae", "--seeds", 0, "--device", "cpu"]
    print(f"  2 runs: {measured(store, 'run', *study)}")
    print(f"  predict: {measured(store, 'predict', 'shops', file, '--every-step')}")


def compare(store: Path, _: Path) -> None:
    random = np.random.default_rng(0)
    for steps in (100, 40_000):
        truth = random.uniform(0, 125, steps)
        columns = {"unit": np.arange(steps) % 100, "truth": truth}
        table = pl.concat(
            pl.DataFrame(columns | {"loss": loss, "seed": seed, "prediction": truth + random.normal(0, 10, steps)})
            for loss in ("mse", "a", "b", "c", "d")
            for seed in range(10)
        )
        table.write_csv(file := store.with_name("predictions.csv"), float_precision=3)
        function, started = rulloss.compare, time.perf_counter()
        function(table)
        print(
            f"compare, {len(table):,} rows: in Python {time.perf_counter() - started:.2f} s; "
            f"command {measured(store, 'compare', file)}"
        )


def python(store: Path, data: Path) -> None:
    """In new processes that have imported torch, as a notebook has. A first call also imports the rest."""
    for stage in ("new", "stored"):
        subprocess.run([sys.executable, "-m", "benchmarks.calls", store, data, stage], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (quick, cmapss, workers, runs, rows, panel, compare, python)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder, "store").resolve(), options.data)


if __name__ == "__main__":
    main()
