"""The forecast log in the store: one file for each dataset. A prediction that is in it never changes."""

from collections.abc import Callable

import polars as pl

from rulloss.storage import parquet
from rulloss.storage.store import Damaged, Store, locked


def extend(
    store: Store, dataset: str, new: pl.DataFrame, with_truth: Callable[[pl.DataFrame], pl.DataFrame]
) -> tuple[pl.DataFrame, int, list[str]]:
    """Adds the forecasts of steps that have none yet. Returns the whole log, how many were added, and any warning."""
    file, warnings = store.forecasts(dataset), []
    with locked(store.locks / "forecasts"):
        try:
            old = parquet.frame("forecasts", parquet.read(file) if file.exists() else None)
        except Damaged:
            old = parquet.frame("forecasts")
            warnings.append(f"The forecast log of {dataset} was damaged, and moved to {store.set_aside(file)}.")
        new = parquet.checked("forecasts", new).join(
            old, ["unit", "time"], "anti", nulls_equal=True, maintain_order="left"
        )
        log = with_truth(pl.concat([old, new]))
        if not log.equals(old):
            with store.writing(file) as draft:
                parquet.write(draft, log)
    return log, len(new), warnings
