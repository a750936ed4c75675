"""Many studies of one question, each on fresh data, trained for real and kept in a folder."""

import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

from rulloss.data.dataset import Dataset
from rulloss.evaluation.results import arranged, compared_metrics, trial_of
from rulloss.evaluation.trials import Arms
from rulloss.study.definition import Study
from rulloss.study.plan import make_plan
from rulloss.training.runs import train

LOSSES = ["mse", "mae", "soft_asymmetric"]
World = Callable[[int], Dataset]


def study(dataset: Dataset, seeds: int, **settings: int | str) -> Arms:
    """With the default recipe and folds. A seed's runs train as one pack, which is a third faster."""
    grid = {"datasets": [dataset.name], "losses": LOSSES, "seeds": f"0-{seeds - 1}", "settings": settings}
    defined = Study.model_validate({"name": "replicate", "metrics": ["rmse", "mae", "nasa_score", "crps"]} | grid)
    plan, arms = make_plan(defined, {dataset.name: dataset}, "cpu"), {loss: {} for loss in LOSSES}
    for seed, same in groupby(sorted(plan.runs, key=lambda each: each.run.seed), lambda each: each.run.seed):
        pack = list(same)
        results = train(pack[0].group.prepared.problem, [each.run for each in pack], "cpu")
        for planned, result in zip(pack, results, strict=True):
            trial = trial_of(planned, arranged(planned, result), False, compared_metrics(plan))
            arms[trial.loss][seed] = replace(trial, figures={}, settings={})
    return arms


def _keep(file: Path, world: World, number: int, seeds: int) -> None:
    file.with_suffix(".draft").write_bytes(pickle.dumps(study(world(number), seeds)))
    file.with_suffix(".draft").rename(file)


def replicates(folder: Path, world: World, count: int, seeds: int) -> list[Arms]:
    """Those that the folder lacks are trained, on every core."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number}.pickle" for number in range(count)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for pending in [
            pool.submit(_keep, file, world, number, seeds) for number, file in enumerate(files) if not file.exists()
        ]:
            pending.result()
    return [pickle.loads(file.read_bytes()) for file in files]
