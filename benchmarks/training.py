"""The CPU time and RMSE of one fit and of a whole run on each C-MAPSS subset, beside two peers. All use one thread.

python -m benchmarks.training --data FOLDER
"""

import argparse
import gzip
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import nasa
from rulloss.data.splitters import FOLDS
from rulloss.training import diagnostics
from rulloss.training.runs import train

SEEDS = 5


def ours(data: Path, subset: str, folds: int) -> tuple[float, float, float, float]:
    """A run's seconds, the RMSE of one fit and of the run, and the seconds that went into the diagnostics."""
    problem, run, rmse = nasa.problem(data, subset, folds)
    real, spent = diagnostics.of_epoch, []

    def timed(*arguments: object) -> object:
        started = time.process_time()
        measured = real(*arguments)
        spent.append(time.process_time() - started)
        return measured

    with mock.patch.object(diagnostics, "of_epoch", timed):
        started = time.process_time()
        errors = [rmse(train(problem, [replace(run, seed=seed)], "cpu")[0]) for seed in range(SEEDS)]
    return (time.process_time() - started) / SEEDS, *np.mean(errors, 0), sum(spent) / SEEDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        # rul-datasets reads this on import, and downloads nothing if the plain files are there.
        os.environ["RUL_DATASETS_DATA_ROOT"] = folder
        (plain := Path(folder, "CMAPSS")).mkdir()
        for name in (f"{part}_{subset}" for subset in nasa.SUBSETS for part in ("train", "test", "RUL")):
            file = nasa.find(data, name)
            (plain / f"{name}.txt").write_bytes(
                gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            )
        from benchmarks import peers

        ours(data, "FD001", 1)
        titles = "one fit", "a run of 5", "folds=1", "under Lightning", "rul-datasets LSTM"
        print("subset" + "".join(f"{title:>22}" for title in titles) + "  diagnostics")
        totals = np.zeros(len(titles))
        for subset in nasa.SUBSETS:
            (seconds, of_fit, of_run, diagnosed), alone = ours(data, subset, FOLDS), ours(data, subset, 1)
            cells = [(seconds / FOLDS, of_fit), (seconds, of_run), alone[:2]]
            cells += [peers.ours_under_lightning(data, subset), peers.rul_datasets_lstm(subset)]
            totals += [spent for spent, _ in cells]
            row = "".join(f"{spent:8.2f} s, RMSE {rmse:5.2f}" for spent, rmse in cells)
            print(f"{subset} {row}  {diagnosed / (seconds - diagnosed):.1%}", flush=True)
    for title, total in zip(titles, totals, strict=True):
        print(f"{title}: {total:.2f} s in all, {totals[-1] / total:.1f} times less than rul-datasets")


if __name__ == "__main__":
    main()
