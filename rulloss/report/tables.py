"""The report's tables: each as text to read, and as the full figures behind that text."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from rulloss.records import CV
from rulloss.report.findings import ACROSS_FOLDS, Findings, heading, metric_title
from rulloss.scoring.metrics import BANDS, METRICS
from rulloss.status import Scoring, Status
from rulloss.wording import listed, number, with_spread

Row = dict[str, Any]
"""As Polars reads one from a view."""


@dataclass(frozen=True)
class ReportTable:
    name: str
    caption: str
    rows: list[dict[str, str]]
    data: pl.DataFrame
    folded: bool = False


def _interval(row: Row, middle: str, signed: bool = True) -> str:
    return number(row[middle], signed) + (
        f" [{number(row['low'], signed)}, {number(row['high'], signed)}]" if row["low"] is not None else ""
    )


def _runs(row: Row) -> str:
    return ", ".join(f"{row[status]} {status}" for status in Status if row[status])


def _mean_and_sd(row: Row, name: str) -> str:
    mean, sd = row.get(f"{name}_mean"), row.get(f"{name}_sd")
    return number(mean) if mean is None or sd is None else with_spread(mean, sd)


def _means(found: Findings, names: list[str], with_runs: bool, prefix: str = "") -> list[dict[str, str]]:
    titles = {name: METRICS[name].title if name in METRICS else name.replace("_", " ").capitalize() for name in names}
    own = [
        {"Loss": row["loss"]}
        | {titles[name]: _mean_and_sd(row, prefix + name) for name in names}
        | ({"Runs": _runs(row)} if with_runs else {})
        for row in found["summary"].iter_rows(named=True)
    ]
    simple = [
        {"Loss": f"({row['baseline']})"}
        | {titles[name]: number(row.get(prefix + name)) for name in names}
        | ({"Runs": "baseline"} if with_runs else {})
        for row in found["baselines"].iter_rows(named=True)
    ]
    return own + (simple if set(names) & set(METRICS) else [])


def _comparisons(rows: pl.DataFrame, first: dict[str, str]) -> list[dict[str, str]]:
    return [
        {title: row[column] for title, column in first.items()}
        | {
            "Metric": metric_title(row["metric"]),
            "Difference [95% interval]": _interval(row, "difference"),
            "Corrected p": "–" if (p := row["p_adjusted"]) is None else "<0.001" if p < 0.001 else f"{p:.3f}",
            "Verdict": row["verdict"] or "–",
            "Note": row["note"],
        }
        for row in rows.iter_rows(named=True)
    ]


def _policies(rows: pl.DataFrame, unit: str, place: int) -> ReportTable:
    perfect = rows.filter(policy="perfect")["cost_rate"][0]

    def when(row: Row) -> str:
        if row["threshold"] is None:
            return "just before failure" if row["policy"] == "perfect" else "at failure"
        return f"at {'a prediction' if row['loss'] else 'an age'} of {row['threshold']:g}"

    shown = [
        {
            "Policy": row["loss"] or f"({row['policy']})",
            "Replace": when(row),
            "Cost rate": number(row["cost_rate"]),
            "Over perfect": number(row["cost_rate"] and row["cost_rate"] / perfect),
            "Lives that fail": f"{row['failed_share']:.1%}",
            "Saving on a fixed age, % [95% interval]": _interval(row, "saving"),
        }
        for row in rows.iter_rows(named=True)
    ]
    caption = (
        f"{metric_title(rows['metric'][0])}: all costs over all time in service, in {unit}. A planned replacement "
        "costs 1. Each unit is scored with the threshold or age that is best on other units."
    )
    return ReportTable(f"policies-{place + 1}" if place else "policies", caption, shown, rows)


def side_by_side(found: Findings) -> ReportTable:
    """The figures that papers quote, with a column for each dataset and metric."""
    keys, advised = ["dataset", "variant"], found["recommendations"]
    summary = found["summary"].join(advised, keys, "semi", maintain_order="left")
    pairs = [
        pair for pair in advised.select("dataset", "metric").unique(maintain_order=True).rows() if pair[1] in METRICS
    ]
    pairs = pairs or [(dataset, "rmse") for dataset in advised["dataset"].unique(maintain_order=True)]
    several, shown, figures = summary["variant"].n_unique() > 1, [], []
    for (variant, loss), part in summary.group_by("variant", "loss", maintain_order=True):
        by_dataset = {row["dataset"]: row for row in part.iter_rows(named=True)}
        cells = {f"{d} {metric_title(m)}": _mean_and_sd(by_dataset.get(d, {}), m) for d, m in pairs}
        shown.append(({"Variant": variant} if several else {}) | {"Loss": loss} | cells)
        values = {f"{d} {m}_{s}": by_dataset.get(d, {}).get(f"{m}_{s}") for d, m in pairs for s in ("mean", "sd")}
        figures.append({"variant": variant, "loss": loss} | values)
    averaged = " Where a run has several fits, it is their mean that predicts." * (summary["fits_averaged"] > 1).any()
    caption = f"Each dataset's test figures, in its own unit (mean ± SD over seeds).{averaged}"
    return ReportTable("datasets", caption, shown, pl.DataFrame(figures, infer_schema_length=None))


def of_variant(found: Findings) -> list[ReportTable]:
    summary, compared = found["summary"], found["comparisons"].filter(factor="loss")
    present = [name for name in METRICS if summary[f"{name}_mean"].count()]
    judged = {*found["recommendations"]["metric"], "rmse", "bias", *["coverage"] * bool(len(found["calibration"]))}
    main = [name for name in present if name in judged]
    further = [name for name in present if name not in main and name not in BANDS]
    course = [
        name
        for name in ("epochs_to_converge", "spikes", "bias_swing", "train_seconds")
        if summary[f"{name}_mean"].count()
    ]
    data = summary.select(column for column in summary if column.count())
    about, on_test = f"Mean ± SD over seeds. Errors are in {found.unit}.", f"On {found.test_figures}"
    across = _means(found, main, True, CV) if found.across_folds else []
    tables = [
        ReportTable(
            "folds", f"The verdicts' evidence: {ACROSS_FOLDS}. {about}", across, data.select("loss", f"^{CV}.*$")
        ),
        ReportTable("summary", f"{on_test}. {about}", _means(found, main, True), data),
        ReportTable(
            "comparisons",
            f"Differences from {''.join(compared['baseline'].head(1))}" + (f": {ACROSS_FOLDS}" if across else ""),
            _comparisons(compared, {"Loss": "loss"}),
            compared,
            True,
        ),
    ]
    tables += [
        _policies(part, found.unit, place) for place, part in enumerate(found["policies"].partition_by("metric"))
    ]
    for name, caption, names in (
        (
            "bands",
            f"RMSE by RUL band, in C-MAPSS cycles or that share of the cap. {on_test}",
            [n for n in present if n in BANDS],
        ),
        ("metrics", f"Further metrics. {on_test}", further),
        ("training", "The course of training", course),
    ):
        if names:
            own = data.select("loss", *(f"^{each}_(mean|sd)$" for each in names))
            tables.append(
                ReportTable(name, f"{caption} (mean ± SD over seeds)", _means(found, names, False), own, True)
            )
    leans = [
        {
            "Loss": r["loss"],
            "Best constant": number(r["best_constant"]),
            "Lean": number(r["lean"], True),
            "Expected": r["expected"],
            "Bias [95% interval]": _interval(r, "bias"),
        }
        for r in found["leans"].rename({"bias_low": "low", "bias_high": "high"}).iter_rows(named=True)
    ]
    for t in found["distributions"].iter_rows(named=True):
        caption = (
            f"Lean, and bias on {found.test_figures}. Targets: mean {number(t['mean'])}, SD {number(t['sd'])}; "
            f"{t['below']:.0%} below, {t['within']:.0%} within and {t['above']:.0%} above mean ± SD"
        )
        tables.append(ReportTable("leans", caption, leans, found["leans"], True))
    return [table for table in tables if table.rows]


def of_dataset(found: Findings) -> list[ReportTable]:
    def share(value: float | None) -> str:
        return "–" if value is None else f"{value:.0%}"

    grades = [
        {
            "Loss": heading(r["loss"], r["variant"]),
            "Grade": r["grade"],
            "Cells broken": share(r["broken_share"]),
            "Learning rate": share(r["rate_broken_share"]),
            "Outliers": share(r["outlier_broken_share"]),
        }
        | {
            "Runs diverged": str(r["diverged"]),
            "Runs collapsed": str(r["collapsed"]),
            "Unstressed RMSE": number(r["unstressed_rmse"]),
        }
        for r in found["stability"].iter_rows(named=True)
    ]
    broken = found["results"].filter(pl.col("status") != Status.OK).sort("loss", "variant", "seed")
    broken = broken.select("run_id", "variant", "loss", "seed", "status", "broke_at_epoch", "cause", "error")
    causes = [
        {
            "Loss": r["loss"],
            "Variant": r["variant"],
            "Seed": str(r["seed"]),
            "Status": r["status"],
            "Epoch": str(r["broke_at_epoch"] or "–"),
            "What led up to it": r["cause"] or r["error"],
        }
        for r in broken.head(500).iter_rows(named=True)
    ]
    settings = found["comparisons"].filter(pl.col("factor") != "loss")
    tables = [
        ReportTable("stability", "Stability grades", grades, found["stability"]),
        ReportTable(
            "settings",
            "Differences between variants",
            _comparisons(settings.drop_nulls("verdict"), {"Variant": "variant", "Against": "baseline", "Loss": "loss"}),
            settings,
            True,
        ),
        ReportTable(
            "broken",
            f"The {len(broken)} runs that diverged, collapsed or failed: when and why",
            causes,
            broken,
            len(broken) > 10,
        ),
    ]
    return [table for table in tables if table.rows]


def pooled(rows: pl.DataFrame) -> ReportTable:
    """For one pool and variant."""
    evidence = ACROSS_FOLDS if rows["scoring"][0] == Scoring.CROSS else "on the test sets"
    caption = (
        f"Differences from {rows['baseline'][0]} in per cent, as the mean over {listed(list(rows['datasets'][0]))}"
    )
    data = rows.with_columns(pl.col("datasets").list.join(", "))
    return ReportTable("pooled", f"{caption}: {evidence}", _comparisons(rows, {"Loss": "loss"}), data)


def live_errors(rows: pl.DataFrame) -> ReportTable:
    shown = [
        {
            "Data": r["dataset"],
            "New forecasts": f"{r['issued']:,}",
            "Checked so far": f"{r['checked']:,}",
            "Live RMSE": number(r["rmse"]),
            "Expected RMSE": number(r["expected"]),
            "Within the 90% interval": "–" if r["coverage"] is None else f"{r['coverage']:.0%}",
            "Lately, over expected": number(r["recent_ratio"]) + ", drift" * r["drift"],
        }
        for r in rows.iter_rows(named=True)
    ]
    caption = "The forecasts of earlier nights against what then happened. The view forecasts has each of them."
    return ReportTable("live", caption, shown, rows)


def _on_all_units(row: Row) -> str:
    if row["cv_verdict"] is None:
        return "–"
    beside = {name: row[CV + name] for name in ("measured", "low", "high")}
    return f"{_interval(beside, 'measured')} {row['unit']}".strip() + f", {row['cv_verdict']}"


def claims(found: Findings) -> ReportTable:
    rows = [
        {
            "Claim": r["claim"],
            "Data": r["dataset"],
            "Stated": r["stated"],
            "Measured [95% interval]": f"{_interval(r, 'measured')} {r['unit']}".strip(),
            "Verdict": r["verdict"],
            "On all units": _on_all_units(r),
            "Setting": r["setting"],
            "Note": r["note"],
        }
        for r in found["claims"].iter_rows(named=True)
    ]
    caption = (
        "Each verdict is for the test set and the setting named, with single fits on all units beside it. "
        "A result on another model or size does not refute the source."
    )
    return ReportTable("claims", caption, rows, found["claims"], len(rows) > 12)
