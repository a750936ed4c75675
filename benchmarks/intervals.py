"""How often the 90% interval holds on each sample dataset: in all, in its worst tenth, and in magnetic storms.

python -m benchmarks.intervals --data FOLDER [--losses mse,quantiles] [NAME ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import forecasting, small_fleets
from rulloss.data.dataset import Dataset
from rulloss.engine.gathering import gather
from rulloss.evaluation.results import arranged
from rulloss.scoring import inference
from rulloss.scoring.assessment import assess, coverage, held_out_quantiles
from rulloss.scoring.calibration import Forecasts
from rulloss.scoring.metrics import METRICS
from rulloss.storage.sources.source import Places
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.plan import Planned, make_plan
from rulloss.training.runs import train

TURBOFANS, STORM = ("FD001", "FD002", "FD003", "FD004"), -100


def dataset_of(name: str, data: Path, validation: bool) -> Dataset:
    if name in small_fleets.FLEETS:
        return small_fleets.dataset_of(name, data)
    if name not in TURBOFANS:
        return forecasting.dataset_of(name, data, validation)
    with tempfile.TemporaryDirectory() as store:
        return gather(Study(name="b", datasets=[name]), Store(Path(store)), Places(data, True), False).datasets[name]


def measured(planned: Planned) -> str:
    """On the evidence of the verdicts."""
    prepared, seed = planned.group.prepared, planned.run.seed
    [trained] = train(prepared.problem, [planned.run], "cpu")
    result, answers = arranged(planned, trained), prepared.cv(seed) if prepared.cv else prepared.answers
    point, knots = result.cv_prediction if prepared.cv else result.prediction, None
    if trained.fits[0].knots is not None:
        knots = prepared.knots(seed, [fit.knots for fit in trained.fits])[bool(prepared.cv)]
    with np.errstate(all="ignore"):
        found = held_out_quantiles(answers, Forecasts(point, knots, answers.changes))
    own = assess(answers, point, found)
    score, crps = (METRICS[name].function(answers, own.sums) for name in ("coverage", "crps"))
    by_unit = score.units if answers.cells is None else np.bincount(answers.cells.unit, score.units - score.value)
    sums = by_unit if answers.cells is None else score.value + by_unit * len(by_unit) / len(score.units)
    error = inference.estimate(np.stack([sums, sums]), answers.neighbours).spread.total ** 0.5
    words = f"{score.value:.1%} ± {1.96 * error:.1%}, worst tenth {min(own.by_tenth):.0%}, CRPS {crps.value:.4g}"
    if (storm := point[found.steps] < STORM).any() and prepared.target_unit == "nT":
        words += (
            f", {coverage(found.values, answers.truth[found.steps])[storm].mean():.0%} of {storm.sum()} storm hours"
        )
    return words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[*TURBOFANS, *small_fleets.FLEETS, *forecasting.SAMPLES, *forecasting.OMNI]
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--losses", default="mse,quantiles")
    parser.add_argument("--validation", action="store_true", help="cut each series off before its test period")
    options = parser.parse_args()
    for name in options.names:
        study = Study(name="b", datasets=["b"], losses=options.losses, seeds=[0])
        for planned in make_plan(
            study, {"b": dataset_of(name, options.data.absolute(), options.validation)}, "cpu"
        ).runs:
            print(f"{name}, {planned.run.loss.label}: {measured(planned)}", flush=True)


if __name__ == "__main__":
    main()
