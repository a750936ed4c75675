"""The time of calls of the Python API. `benchmarks.system` runs it, in a process of its own.

python -m benchmarks.calls STORE DATA new|stored
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch  # noqa: F401

import rulloss

ENGINES = "SELECT * EXCLUDE (subset, split, rul) FROM cmapss WHERE subset = 'FD001' AND split = '{}'"


def timed(what: str, call: Callable[[], Any], repeats: int = 1) -> Any:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    print(f"{what}: first {times[0]:.3f} s" + (f", then {np.median(times[1:]):.3f} s" if times[1:] else ""))
    return result


def main(store: str, data: str, stage: str) -> None:
    def run(*study: str, **options: Any) -> Any:
        return rulloss.run(*study, store=store, data=data, device="cpu", quiet=True, **options)

    if stage == "new":
        timed("run('quick') in a new store", partial(run, "quick"))
        return
    study = timed("run('quick'), all stored", partial(run, "quick"), 6)
    timed("  its report", lambda: study.report)
    engines = timed("sql", lambda: rulloss.sql(ENGINES.format("test"), store=store), 6)
    model = timed("load", lambda: rulloss.load("FD001", store=store), 6)
    timed(f"predict 100 engines, {len(engines):,} rows", partial(model.predict, engines), 21)
    timed("  from pandas", partial(model.predict, engines.to_pandas()), 21)
    many = pl.concat(engines.with_columns(pl.col("unit") + 100 * copy) for copy in range(100))
    timed(f"predict 10,000 engines, {len(many):,} rows", partial(model.predict, many), 3)
    own = rulloss.sql(ENGINES.format("train"), store=store)
    timed(
        "ingest 100 units", lambda: rulloss.ingest("fleet", own, name="own", unit="unit", time="cycle", store=store), 4
    )
    timed("one run on them", partial(run, datasets="own", losses="mse", seeds=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
