"""`compare` for forecasts side by side."""

from datetime import datetime
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats

import rulloss
from tests.helpers import printed

COLUMNS = {"time": "when", "truth": "load"}


def table(seed=0, steps=3000, **sizes):
    """Errors that last for hours."""
    random, when = np.random.default_rng(seed), np.datetime64("2021-01-01", "us") + np.arange(steps) * 3_600_000_000
    load = 50 + 10 * np.sin(np.arange(steps) * np.pi / 12) + random.normal(0, 3, steps)
    errors = {name: size * signal.lfilter([0.44], [1, -0.9], random.normal(size=steps)) for name, size in sizes.items()}
    return pl.DataFrame({"when": when, "load": load} | {name: load + each for name, each in errors.items()})


def test_forecasts_get_verdicts_without_seeds_and_persistence_from_the_lead():
    rows = table(old=2, new=1.3, bad=3).sample(fraction=1, shuffle=True, seed=0)
    got = rulloss.compare(
        rows, **COLUMNS, forecasts="old,new,bad", lead=24, metrics="mae,mase,skill_persistence,pod:above=60"
    )
    assert dict(got.filter(metric="mae").select("loss", "verdict").rows()) == {
        "new": "better",
        "bad": "worse",
        "persistence": "worse",
    }
    load = rows.sort("when")["load"]
    values = dict(got.filter(loss="persistence").select("metric", "value").rows())
    assert [values[name] for name in ("mae", "mase", "skill_persistence")] == pytest.approx(
        [load.diff(24).abs().mean(), 1, 0]
    )
    assert got["note"].str.contains("about these forecasts").all()


@pytest.mark.parametrize("steps", [200, 3000])
def test_equal_forecasts_are_seldom_told_apart(steps):
    def verdict(seed):
        return rulloss.compare(table(seed, steps, a=2, b=2), **COLUMNS, forecasts="a,b", metrics="rmse")["verdict"][0]

    assert sum(verdict(seed) in ("better", "worse") for seed in range(100)) <= 8


def test_the_command_reads_a_file_with_gaps_and_writes_a_report(store, tmp_path, capsys):
    rows = table(old=2, new=1).with_columns(pl.when(pl.col("when") > datetime(2021, 1, 2)).then("new"))
    rows.rename({"when": ""}).write_csv(file := tmp_path / "f.csv", separator=";", decimal_comma=True)
    out = printed(capsys, store, "compare", file, "--time", "column_1", "--truth", "Load", "--forecasts", "old,NEW").out
    assert "Of these forecasts, new is best" in out and "25 rows that lack the truth or a forecast" in out
    assert "nothing of training again" in next(store.root.glob("reports/*/report.html")).read_text()
    for options, message in ((["--forecasts", "old"], "needs two forecasts"), ([], "need all of --time")):
        assert (
            message
            in printed(capsys, store, "compare", file, "--time", "column_1", "--truth", "load", *options, status=2).err
        )


def test_german_prices_have_their_published_errors_and_agree_with_diebold_and_mariano(real_data):
    rows = pl.read_csv(real_data / "samples/forecasts/german_prices.csv.gz").rename({"": "time"})
    names, clear, maes = rows.columns[2:], 0, {}
    daily = {name: (rows[name] - rows["Real price"]).abs().to_numpy().reshape(-1, 24).mean(1) for name in names}
    for base, other in product(("DNN Ensemble", "LEAR Ensemble", "LEAR 56"), names):
        if base == other:
            continue
        options = {"time": "time", "truth": "Real price", "forecasts": [base, other], "metrics": "mae"}
        row = rulloss.compare(rows, **options).row(0, named=True)
        maes[other], gap = round(row["value"], 3), daily[other] - daily[base]
        # On the days' mean errors, with Newey and West's variance over a week.
        centred = gap - gap.mean()
        variance = sum((2 - (k == 0)) * (1 - k / 8) * centred[k:] @ centred[: len(gap) - k] for k in range(8))
        p, side = 2 * stats.norm.sf(abs(gap.sum()) / np.sqrt(variance)), "worse" if gap.mean() > 0 else "better"
        if p < 1e-4 or p > 0.2:
            clear += 1
            assert (row["verdict"] == side) if p < 0.2 else (row["verdict"] not in ("better", "worse")), (row, p)
    assert [maes[name] for name in ("DNN Ensemble", "LEAR Ensemble", "LEAR 56")] == [3.413, 3.609, 4.283]
    assert clear >= 15


def test_forecasts_of_one_time_that_disagree_are_not_averaged():
    rows = table(steps=300, a=1, b=2).with_columns(horizon=1)
    both = pl.concat([rows, rows.with_columns(pl.col("b") + 3, horizon=2)])
    with pytest.raises(rulloss.UserError, match="--where horizon=1"):
        rulloss.compare(both, **COLUMNS, forecasts="a,b")
    assert rulloss.compare(both, **COLUMNS, forecasts="a,b", where="horizon=1").equals(
        rulloss.compare(rows, **COLUMNS, forecasts="a,b")
    )
    with pytest.raises(rulloss.UserError, match="is the truth"):
        rulloss.compare(rows, **COLUMNS, forecasts="a,load")
