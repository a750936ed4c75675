"""What changed since a study's last execution: data, metrics and verdicts."""

import math

from rulloss.evaluation.trials import Row
from rulloss.wording import number

Tables = dict[str, list[Row]]


def _by(rows: list[Row], *keys: str) -> dict[tuple[str, ...], Row]:
    return {tuple(row[key] for key in keys): row for row in rows}


def _where(row: Row) -> str:
    return row["loss"] + ("" if row["variant"] == "default" else f" ({row['variant']})")


def since(before: Tables, now: Tables) -> list[Row]:
    changes: list[tuple[str, str, str]] = []
    old_data, new_data = (_by(tables["study_datasets"], "dataset") for tables in (before, now))
    for key, row in new_data.items():
        if (old := old_data.get(key)) is None:
            changes.append(("data", *key, f"new in this study, with {row['rows']:,} rows"))  # type: ignore[arg-type]
        elif old["content"] != row["content"]:
            size = (
                "values were revised" if old["rows"] == row["rows"] else f"{old['rows']:,} rows became {row['rows']:,}"
            )
            changes.append(("data", row["dataset"], f"the data used has changed: {size}"))
    changes += [
        ("data", row["dataset"], "no longer in this study") for key, row in old_data.items() if key not in new_data
    ]

    old_means = _by(before["summary"], "dataset", "variant", "loss")
    for key, row in _by(now["summary"], "dataset", "variant", "loss").items():
        was, became = number(old_means.get(key, row).get("rmse_mean")), number(row.get("rmse_mean", math.nan))
        if was != became:
            changes.append(("metric", row["dataset"], f"RMSE of {_where(row)} went from {was} to {became}"))

    contrast = ("dataset", "variant", "loss", "factor", "baseline", "metric")
    old_verdicts = _by(before["comparisons"], *contrast)
    for key, row in _by(now["comparisons"], *contrast).items():
        if (was := old_verdicts.get(key, row)["verdict"]) != row["verdict"]:
            against = f"{_where(row)} against {row['baseline']} on {row['metric']}"
            changes.append(("verdict", row["dataset"], f"{against} went from {was} to {row['verdict']}"))
    rows = [dict(zip(("kind", "dataset", "change"), change, strict=True)) for change in changes]
    return sorted(rows, key=lambda row: row["kind"] == "metric")
