"""What changed since a study's last execution: data, metrics and verdicts."""

from collections.abc import Iterator, Mapping

import polars as pl

from rulloss.records import Change
from rulloss.wording import number

Views = Mapping[str, pl.DataFrame]


def _paired(before: Views, now: Views, view: str, keys: list[str], *values: str) -> list[tuple]:
    """For the rows that both have: the keys, the values as they were, and as they are."""
    old, new = (each[view].select(*keys, *values) for each in (before, now))
    return old.join(new, keys, maintain_order="right").rows()


def _where(loss: str, variant: str) -> str:
    return loss if variant == "default" else f"{loss} ({variant})"


def _of_data(before: Views, now: Views) -> Iterator[tuple[str, str]]:
    old, new = (dict(each["study_datasets"].select("dataset", "rows").rows()) for each in (before, now))
    for dataset, was, became in _paired(before, now, "study_datasets", ["dataset"], "content"):
        if old[dataset] != new[dataset]:
            yield dataset, f"the data used has changed: {old[dataset]:,} rows became {new[dataset]:,}"
        # The first release's hashes are of something else, and have no prefix.
        elif was != became and was.startswith("rows:"):
            yield dataset, "the data used has changed: values were revised"
    yield from ((name, f"new in this study, with {rows:,} rows") for name, rows in new.items() if name not in old)
    yield from ((name, "no longer in this study") for name in old if name not in new)


def _of_verdicts(before: Views, now: Views) -> Iterator[tuple[str, str]]:
    keys = ["dataset", "variant", "loss", "factor", "baseline", "metric"]
    for dataset, variant, loss, _, baseline, metric, was, became in _paired(
        before, now, "comparisons", keys, "verdict"
    ):
        if was != became:
            yield dataset, f"{_where(loss, variant)} against {baseline} on {metric} went from {was} to {became}"


def _of_metrics(before: Views, now: Views) -> Iterator[tuple[str, str]]:
    keys = ["dataset", "variant", "loss"]
    for dataset, variant, loss, was, became in _paired(before, now, "summary", keys, "rmse_mean"):
        if number(was) != number(became):
            yield dataset, f"RMSE of {_where(loss, variant)} went from {number(was)} to {number(became)}"


def since(before: Views, now: Views) -> list[Change]:
    kinds = {"data": _of_data, "verdict": _of_verdicts, "metric": _of_metrics}
    return [
        Change(dataset=dataset, kind=kind, change=words)
        for kind, find in kinds.items()
        for dataset, words in find(before, now)
    ]
