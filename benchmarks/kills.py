"""`kill -9` at random moments of a study, ingest included, checking the store after each.

python -m benchmarks.kills --data FOLDER
"""

import argparse
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.commands import RULLOSS, measured, query

STUDY = [
    "run",
    "--datasets",
    "FD001,omni",
    "--losses",
    "mse,mae,huber",
    "--seeds",
    "0-3",
    "--epochs",
    "10",
    "--device",
    "cpu",
]
CHECKS = {
    "a run is in some views only": """SELECT run_id FROM results EXCEPT (SELECT run_id FROM predictions
        INTERSECT SELECT run_id FROM epochs GROUP BY ALL HAVING count(*) = 10)""",
    "a dataset is partial": """SELECT dataset, rows FROM datasets
        EXCEPT (SELECT subset, count(*) FROM cmapss GROUP BY ALL UNION SELECT 'omni', count(*) FROM omni)""",
    "a study is still running": "FROM studies WHERE status = 'running'",
}
EVERYTHING = "SELECT bit_xor(hash(trajectories)), count(DISTINCT run_id) FROM trajectories"


def _phase(store: Path) -> str:
    runs = len(list(store.glob("runs/*/run.json")))
    if len(list(store.glob("data/*/[!_]*"))) < 5:
        return "reading, starting or ingesting"
    return "analysing or reporting" if runs == 24 else "training and writing" if runs else "starting the workers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=30)
    options = parser.parse_args()
    study, moments = [*STUDY, "--data", str(options.data)], random.Random(0)
    phases, faults = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        whole = measured(clean := Path(folder, "clean").resolve(), *study).seconds
        while phases.total() < options.kills:
            store, started = Path(tempfile.mkdtemp(dir=clean.parent)), time.monotonic()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen([RULLOSS, *study, "--store", store], **quiet)
            with suppress(subprocess.TimeoutExpired):
                if process.wait(moments.uniform(0.05, 1) * whole):
                    raise SystemExit("The study failed by itself.")
                # It was over before its moment came, so later moments are drawn from this shorter time.
                whole = time.monotonic() - started
                continue
            children, phase = psutil.Process(process.pid).children(recursive=True), _phase(store)
            process.kill()
            process.wait()
            deadline = time.monotonic() + 15
            while (
                alive := [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]
            ) and time.monotonic() < deadline:
                time.sleep(0.1)
            found = [fault for fault, sql in CHECKS.items() if query(store, sql)] + ["a process was left"] * bool(alive)
            kept = len(list(store.glob("runs/*/run.json")))
            measured(store, *study)
            if query(store, "SELECT reused, trained FROM studies ORDER BY study_id DESC LIMIT 1") != [
                (kept, 24 - kept)
            ]:
                found.append("a stored run was trained again")
            if query(store, EVERYTHING) != query(clean, EVERYTHING):
                found.append("the results differ from an unbroken study's")
            phases[phase] += 1
            faults.update(found)
            print(f"{phases.total()}: while {phase}, {kept} runs kept: {', '.join(found) or 'sound'}", flush=True)
    print(dict(phases), dict(faults) or "no faults")


if __name__ == "__main__":
    main()
