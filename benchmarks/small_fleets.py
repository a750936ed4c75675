"""RMSE on small real fleets, beside a constant, age alone and gradient boosting on the same folds.

python -m benchmarks.small_fleets --data FOLDER
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from rulloss.data.dataset import Dataset
from rulloss.data.fleet_folds import FleetFolds
from rulloss.data.sequences import Fold, Prepared
from rulloss.data.splitters import Split
from rulloss.evaluation.results import arranged
from rulloss.scoring.metrics import rmse
from rulloss.storage.requests import request_of
from rulloss.storage.sources.source import Reading, read_source
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.plan import make_plan
from rulloss.training.runs import train

SEEDS = 10
FLEETS = {
    "hnei_batteries": {"unit_from": "reset", "time": "Cycle_Index", "rul": "RUL"},
    "femto_bearings": {"unit": "bearing", "time": "t"},
    "filter_quality_train": {"unit": "Data_No", "time": "Time", "rul": "RUL", "rename": "RUL=Dust_feed,Dust_feed=RUL"},
}


def dataset_of(name: str, data: Path) -> Dataset:
    request, _ = request_of("fleet", data / "samples" / "fleets" / f"{name}.csv.gz", name="b", **FLEETS[name])
    with tempfile.TemporaryDirectory() as store:
        return read_source(request, Reading(Store(Path(store))))[0]


def _boosted(inputs: np.ndarray, target: np.ndarray, new: np.ndarray) -> np.ndarray:
    import lightgbm

    return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(inputs, target)).predict(new)


def _others(folds: FleetFolds, split: Split, fold: Fold) -> dict[str, np.ndarray]:
    raw = [np.column_stack([part.values, part.age]) for part in map(folds.fleet.take, (split.train, split.test))]
    return {
        "constant": np.full(len(fold.test.target), fold.train.baselines["constant"][0]),
        "age": folds.age_alone(split),
        "boosting on the columns and age": _boosted(raw[0], fold.train.target, raw[1]),
        "boosting on drift, baseline and age": _boosted(fold.train.inputs, fold.train.target, fold.test.inputs),
    }


def _of_others(prepared: Prepared, seed: int) -> dict[str, float]:
    folds: FleetFolds = prepared.problem.make.__self__
    by_fit = [_others(folds, split, folds.of(split, "history")) for split in folds.deals.of(seed)]
    predictions = {name: prepared.predictions(seed, [each[name] for each in by_fit])[0] for name in by_fit[0]}
    return {name: rmse(prepared.answers, own).value for name, own in predictions.items()}


def measure(dataset: Dataset) -> None:
    study = Study(name="b", datasets=["b"], losses=["mse"], seeds=f"0-{SEEDS - 1}")
    rows: list[dict[str, float]] = [{} for _ in range(SEEDS)]
    for sensors in ("auto", "history"):
        plan = make_plan(study.model_copy(update={"settings": {"sensors": [sensors]}}), {"b": dataset}, "cpu")
        prepared, seconds, chosen = plan.runs[0].group.prepared, 0.0, Counter[str]()
        for row, planned in zip(rows, plan.runs, strict=True):
            result = arranged(planned, *train(prepared.problem, [planned.run], "cpu"))
            row[f"sensors={sensors}"], seconds = (
                rmse(prepared.answers, result.prediction).value,
                seconds + result.seconds,
            )
            chosen.update(each["sensors"] for each in result.preparations)
        print(f"  sensors={sensors}: {seconds / SEEDS:.1f} s a run; {dict(chosen)}")
    rows = [row | _of_others(prepared, seed) for seed, row in enumerate(rows)]
    for name in rows[0]:
        print(
            f"  {name}: {np.mean([row[name] for row in rows]):.4g} ± {np.std([row[name] for row in rows], ddof=1):.2g}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    for name in FLEETS:
        print(name, flush=True)
        measure(dataset_of(name, data))


if __name__ == "__main__":
    main()
