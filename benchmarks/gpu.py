"""The 280 runs of `cmapss` in packs on one GPU, beside their 1,400 fits one after another.

    python -m benchmarks.gpu --data FOLDER

It needs only torch, NumPy and NASA's files.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import nasa
from rulloss.losses.loss import find_loss
from rulloss.training.runs import train

CORE = ("mse", "mae", "linear_weighted", "exponential_weighted", "huber", "nasa_score", "soft_asymmetric")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--every", type=int, default=35, help="time the single fits of every nth run, and scale up")
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if options.device == "cuda" else "CPU", "torch", torch.__version__)
    problem, run, _ = nasa.problem(options.data, "FD001")
    train(problem, [run], options.device)
    totals = np.zeros(2)
    for subset in nasa.SUBSETS:
        problem, run, rmse = nasa.problem(options.data, subset)
        runs = [replace(run, loss=find_loss(loss), seed=seed) for loss in CORE for seed in range(options.seeds)]
        alone = replace(run.model, stackable=False)
        times = [time.perf_counter()]
        packed = train(problem, runs, options.device)[:: options.every]
        times.append(time.perf_counter())
        single = [train(problem, [replace(each, model=alone)], options.device)[0] for each in runs[:: options.every]]
        seconds = np.diff([*times, time.perf_counter()]) * [1, len(runs) / len(single)]
        totals += seconds
        errors = [np.mean([rmse(outcome)[1] for outcome in each]) for each in (packed, single)]
        print(
            f"{subset}: packed {seconds[0]:.1f} s, RMSE {errors[0]:.2f}; "
            f"single {seconds[1]:.1f} s, RMSE {errors[1]:.2f}"
        )
    print(
        f"{4 * len(runs)} runs: packed {totals[0]:.1f} s, single {totals[1]:.1f} s: "
        f"{totals[1] / totals[0]:.2f} times faster"
    )


if __name__ == "__main__":
    main()
