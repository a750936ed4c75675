"""The CPU time and RMSE of one run on each C-MAPSS subset, beside two peers. All use one thread.

python -m benchmarks.training --data FOLDER
"""

import argparse
import gzip
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import nasa
from rulloss.training import diagnostics
from rulloss.training.runs import train

SEEDS = 3


def ours(data: Path, subset: str) -> tuple[float, float, float]:
    """Seconds, RMSE, and the seconds that went into the diagnostics."""
    problem, rmse = nasa.problem(data, subset)
    real, spent = diagnostics.of_epoch, []

    def timed(*arguments: object) -> object:
        started = time.process_time()
        measured = real(*arguments)
        spent.append(time.process_time() - started)
        return measured

    with mock.patch.object(diagnostics, "of_epoch", timed):
        started = time.process_time()
        errors = [rmse(train(problem, [nasa.run(seed=seed)], "cpu")[0].prediction) for seed in range(SEEDS)]
    return (time.process_time() - started) / SEEDS, float(np.mean(errors)), sum(spent) / SEEDS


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

        ours(data, "FD001")
        print("subset  rulloss (diagnostics)     ours under Lightning  rul-datasets LSTM")
        totals = np.zeros(3)
        for subset in nasa.SUBSETS:
            own, lightning, peer = (
                ours(data, subset),
                peers.ours_under_lightning(data, subset, SEEDS),
                peers.rul_datasets_lstm(subset),
            )
            totals += [own[0], lightning[0], peer[0]]
            cells = [f"{seconds:6.2f} s, RMSE {rmse:5.2f}" for seconds, rmse, *_ in (own, lightning, peer)]
            print(f"{subset}  {cells[0]} ({own[2] / (own[0] - own[2]):.1%})  {cells[1]}  {cells[2]}", flush=True)
    print(
        f"Total {totals.round(2)} s: {totals[2] / totals[0]:.1f} times less than rul-datasets, "
        f"{totals[1] / totals[0]:.2f} times less than under Lightning"
    )


if __name__ == "__main__":
    main()
