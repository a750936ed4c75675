"""The error and CPU time of one fit on each sample series and on OMNI, beside naive forecasts and three peers.

    python -m benchmarks.forecasting --data FOLDER [--validation] [--no-networks] [NAME ...]

All are scored on the same rows, use one thread, and stop or choose their penalty on the same validation period.
With --validation each series is first cut off before its test period, so that a recipe can be chosen.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import forecasters
from rulloss.data.dataset import Dataset
from rulloss.data.series_grid import on_grid
from rulloss.data.steps import Cadence
from rulloss.evaluation.results import arranged
from rulloss.storage.requests import request_of
from rulloss.storage.sources.source import SOURCES, Reading, read_source
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.plan import make_plan
from rulloss.training.runs import train

_MARKET = {"time": "ds", "target": "y", "known": "Exogenous1,Exogenous2", "exclude": [f"day_{n}" for n in range(7)]}
_WEATHER = "holiday,workingday,weathersit,temp,atemp,hum,windspeed"
SAMPLES = {
    "Mauna Loa": ("mauna_loa_co2.csv", {"time": "year,month", "target": "average"}),
    "Air passengers": ("air_passengers.csv", {"time": "timestamp", "target": "value"}),
    "ETTh1": ("ett_h1.csv", {"time": "date", "target": "OT"}),
    "Bike sharing": ("bike_sharing.csv", {"time": "dteday,hr", "target": "cnt", "known": _WEATHER}),
    "Beijing": ("beijing_pm25.csv", {"time": "year,month,day,hour", "target": "pm2.5"}),
    "Belgium": ("belgian_day_ahead_price.csv", {"time": "Date", "target": "Euro", "duplicates": "mean"}),
    "Air quality": ("air_quality.csv", {"time": "Date,Time", "target": "CO(GT)"}),
    "Irradiance": ("midc_minutes.txt", {"time": "Year,DOY,MST", "target": "Direct Normal [W/m^2]"}),
    **{
        f"Market {name}": ("four_power_markets.csv", _MARKET | {"where": f"unique_id={name}"})
        for name in ("BE", "DE", "FR", "NP")
    },
}
OMNI = {"OMNI speed": ("omni", "omni"), "OMNI Dst": ("omni-dst", "samples/omni_years")}
SEEDS = 3


def dataset_of(name: str, data: Path, validation: bool) -> Dataset:
    with tempfile.TemporaryDirectory() as folder:
        reading = Reading(Store(Path(folder)))
        if name in OMNI:
            [stored] = read_source(request_of("omni", data / OMNI[name][1])[0], reading)
            dataset = SOURCES["omni"].for_study(stored, OMNI[name][0])
        else:
            file, options = SAMPLES[name]
            request, _ = request_of("series", data / "samples/series" / f"{file}.gz", name="sample", **options)
            [dataset] = read_source(request, reading)
    if not validation:
        return dataset
    past = dataset.conventions.periods[1] if name in OMNI else int((dataset.rows["split"] != "test").sum())
    return replace(dataset, rows=dataset.rows[:past], conventions=replace(dataset.conventions, periods=()))


def ours(dataset: Dataset) -> tuple[dict[str, float], float, forecasters.Task]:
    """The RMSE of mse and of the simple baselines, and the seconds of a fit, without its preparation."""
    study = Study(name="b", datasets=["b"], losses=["mse"], seeds=f"0-{SEEDS - 1}", settings={"folds": 1})
    started = time.process_time()
    plan = make_plan(study, {"b": dataset}, "cpu")
    planning, prepared = time.process_time() - started, plan.runs[0].group.prepared
    results = [arranged(each, train(prepared.problem, [each.run], "cpu")[0]) for each in plan.runs]
    seconds, answers = (time.process_time() - started - planning) / SEEDS, prepared.answers
    grid, test = (
        on_grid(dataset.rows.select(pl.exclude("split")), Cadence(dataset.shape.step, dataset.shape.every)),
        answers.step,
    )
    validation = (dataset.conventions.periods or [int(0.7 * (test[-1] + 1))])[0]
    task = forecasters.Task(grid[: test[-1] + 1], dataset.shape, validation, int(test[0]))
    errors = {"rulloss": float(np.mean([task.rmse(each.prediction) for each in results]))}
    naive = min(
        task.rmse(answers.baselines[name]) for name in ("persistence", "recurrence") if name in answers.baselines
    )
    errors |= {
        "naive": min(naive, *map(task.rmse, forecasters.seasonal_naive(task))),
        "own ridge": task.rmse(answers.baselines["ridge"]),
    }
    return errors, seconds, task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--no-networks", action="store_true", help="leave out NHITS, which takes minutes")
    parser.add_argument("names", nargs="*", default=[*SAMPLES, *OMNI])
    options, ratios, speeds = parser.parse_args(), [], []
    peers = {"ridge": forecasters.ridge, "LightGBM": forecasters.boosting}
    peers |= {} if options.no_networks else {"NHITS": forecasters.nhits}
    for name in options.names:
        errors, seconds, task = ours(dataset_of(name, options.data, options.validation))
        times = {"rulloss": seconds}
        for peer, forecast in peers.items():
            prediction, times[peer] = forecast(task)
            errors[peer] = task.rmse(prediction)
        ratios.append(errors["rulloss"] / min(errors.get(peer, np.inf) for peer in ("LightGBM", "NHITS")))
        speeds.append(times.get("NHITS", np.nan) / seconds)
        figures = (
            f"{who} {error:.4g}" + (f" ({times[who]:.2f} s)" if who in times else "") for who, error in errors.items()
        )
        print(f"{name}: {', '.join(figures)}", flush=True)
    ratio, speed = np.exp(np.log([ratios, speeds]).mean(1))
    print(f"Geometric means: RMSE {ratio:.3f} of the better peer's, and {speed:.0f} times less CPU than NHITS")


if __name__ == "__main__":
    main()
