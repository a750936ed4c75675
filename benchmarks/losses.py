"""What a run costs with each loss of several outputs or of whole units, as a multiple of one with `mse`.

python -m benchmarks.losses --data FOLDER
"""

import argparse
import time
from pathlib import Path

from benchmarks.intervals import dataset_of
from rulloss.study.definition import Study
from rulloss.study.plan import Planned, make_plan
from rulloss.training.runs import train

ANY_DATA, REPEATS = "mse,gaussian,student_t,quantiles,histogram", 5


def seconds(planned: Planned) -> float:
    problem, started = planned.group.prepared.problem, time.process_time()
    train(problem, [planned.run], "cpu")
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data.absolute()
    for name, losses in (("FD001", f"{ANY_DATA},weibull,monotonic"), ("OMNI speed", ANY_DATA)):
        study = Study(name="b", datasets=["b"], losses=losses, seeds=[0])
        runs = make_plan(study, {"b": dataset_of(name, data, False)}, "cpu").runs
        least = list(map(min, *([seconds(planned) for planned in runs] for _ in range(REPEATS))))
        ratios = (f"{planned.run.loss.label} {own / least[0]:.2f}" for planned, own in zip(runs, least, strict=True))
        print(f"{name}, {least[0]:.2f} s: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
