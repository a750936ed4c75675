"""The forecast log in the store: one file for each dataset. A prediction that is in it never changes."""

from collections.abc import Callable

import polars as pl

from rulloss.storage import parquet
from rulloss.storage.store import Damaged, Store, locked


def extend(
    store: Store, dataset: str, target: str, new: pl.DataFrame, with_truth: Callable[[pl.DataFrame], pl.DataFrame]
) -> tuple[pl.DataFrame, int, list[str]]:
    """Adds the forecasts of steps that have none. Returns that target's log, how many were added, and any warning."""
    file, warnings = store.forecasts(dataset), []
    with locked(store.locks / "forecasts"):
        try:
            old = parquet.frame("forecasts", parquet.read(file) if file.exists() else None)
        except Damaged:
            old = parquet.frame("forecasts")
            warnings.append(f"The forecast log of {dataset} was damaged, and moved to {store.set_aside(file)}.")
        own, others = old.filter(target=target), old.filter(pl.col("target") != target)
        new = parquet.checked("forecasts", new.with_columns(target=pl.lit(target)) if len(new) else new)
        new = new.join(own, ["unit", "time"], "anti", nulls_equal=True, maintain_order="left")
        log = with_truth(pl.concat([own, new]))
        if not log.equals(own):
            with store.writing(file) as draft:
                parquet.write(draft, pl.concat([others, log]))
    return log, len(new), warnings
