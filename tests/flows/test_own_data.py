import csv
import io
import os
import re
import subprocess

import numpy as np
import polars as pl
import pytest

from tests.flows.commands import BIN, PATIENCE, rulloss
from tests.helpers import blocks, fleet_table, printed, query, series_table
from tests.reference import DOCS

pytestmark = pytest.mark.xdist_group("own")
NASTY = ["a'b", "<script>alert(1)</script>", "=1+1", "$x_1$ $\\frac$", "../x", "[red]|*x*"]


def test_the_tutorial_leads_from_a_csv_to_a_prediction(env, tmp_path):
    page = DOCS / "tutorial.md"
    for text in blocks(page, "python") + blocks(page, "toml"):
        (tmp_path / text.split()[1]).write_text(text)
    env["PATH"] = f"{BIN}{os.pathsep}{env['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks(page, "sh"))],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    assert "inputs: heat, shake" in done.stdout
    got = pl.read_csv("\n".join(done.stdout.splitlines()[-4:]).encode())
    # They have used 30, 70 and 90% of their lives.
    assert got["unit"].to_list() == ["N0", "N1", "N2"]
    assert got["prediction"].is_sorted(descending=True)
    assert got["prediction"][2] == pytest.approx(got["step"][2] / 9, abs=5)
    assert got.select(pl.col("prediction").is_between("low", "high").all()).item()


def test_predict_reproduces_stored_predictions_and_users_names_stay_text(env, store, tmp_path, capsys):
    names = dict(zip([f"P-{n:02}" for n in range(6)], NASTY, strict=True))
    fleet_table(units=10).rename({"hour": NASTY[3]}).write_csv(tmp_path / "train.csv")
    test = (
        fleet_table(units=6, seed=1)
        .filter(pl.col("rul") > 4)
        .with_columns(pl.col("pump").replace(names))
        .rename({"hour": NASTY[3]})
    )
    test.write_csv(tmp_path / "test.csv")
    series_table().rename({"load": NASTY[1]}).write_csv(tmp_path / "grid.csv")
    rulloss(
        env,
        "ingest",
        "fleet",
        tmp_path / "train.csv",
        "--test",
        tmp_path / "test.csv",
        "--name",
        "pumps",
        "--unit",
        "pump",
        "--time",
        NASTY[3],
        "--rul",
        "rul",
    )
    rulloss(env, "ingest", "series", tmp_path / "grid.csv", "--name", "grid", "--time", "when", "--target", NASTY[1])
    (study := tmp_path / "study.toml").write_text(
        f'name = "{NASTY[4]}{NASTY[1]}"\ndatasets = "pumps,grid"\nlosses = "mse"\nseeds = 0\n[settings]\nepochs = 20'
    )
    rulloss(env, "run", study)
    assert "<script>" not in next(store.root.glob("reports/*/report.html")).read_text()
    runs = dict(query(store, "SELECT dataset, run_id FROM results"))

    # Units in service have no RUL.
    test.drop("rul").write_csv(tmp_path / "new.csv")
    again = list(
        csv.DictReader(
            io.StringIO(printed(capsys, store, "predict", runs["pumps"][:8], tmp_path / "new.csv", "--every-step").out)
        )
    )
    stored = query(store, f"SELECT unit, step, prediction FROM predictions WHERE run_id = '{runs['pumps']}'")
    assert [(row["unit"], int(row["step"])) for row in again] == [
        (unit.replace("=", "'="), step) for unit, step, _ in stored
    ]
    assert [float(row["prediction"]) for row in again] == pytest.approx([row[2] for row in stored], abs=1e-3)
    assert "'=1+1" in printed(capsys, store, "sql", "SELECT DISTINCT unit FROM records", "--csv").out

    forecast = pl.read_csv(
        printed(capsys, store, "predict", runs["grid"], tmp_path / "grid.csv", "--every-step").out.encode(),
        try_parse_dates=True,
    )
    stored = pl.DataFrame(
        query(store, f"SELECT timestamp, prediction FROM predictions WHERE run_id = '{runs['grid']}'"),
        ["time", "stored"],
        orient="row",
    )
    # But for the first three, where the stored run had not read the steps before the test period.
    both = stored[3:].join(forecast, "time")
    assert (len(both), both["prediction"].to_list()) == (177, pytest.approx(both["stored"].to_list(), abs=1e-3))
    assert (
        printed(capsys, store, "predict", runs["grid"], tmp_path / "grid.csv")
        .out.splitlines()[1]
        .startswith("2021-02-07 12:00:00,")
    )


def test_compare_writes_a_report_in_which_any_name_stays_text(store, tmp_path, capsys):
    random = np.random.default_rng(0)
    truth = random.uniform(0, 100, 60)
    pl.concat(
        pl.DataFrame(
            {
                "Loss": loss,
                "Seed": seed,
                "Unit": np.arange(60),
                "Truth": truth,
                "Prediction": truth + random.normal(0, 20 if loss == "mse" else 5, 60),
            }
        )
        for loss in ("mse", *NASTY)
        for seed in range(4)
    ).write_csv(tmp_path / "made.csv", separator=";", decimal_comma=True)
    output = printed(capsys, store, "compare", tmp_path / "made.csv").out
    assert all(re.search(rf"(?m)^{re.escape(name)} .* better", output) for name in NASTY)
    [folder] = (store.root / "reports").iterdir()
    page = (folder / "report.html").read_text()
    assert ("&lt;script&gt;" in page, "<script>" in page, page.count("<img")) == (True, False, 2)
    assert "\n'=1+1," in (folder / "tables/made-csv-summary.csv").read_text().replace("made.csv,default,", "")
    assert r"\$x\_1\$ \$\textbackslash{}frac\$ &" in (folder / "tables/made-csv-summary.tex").read_text()
    assert NASTY[3] in (folder / "figures/made-csv-differences.svg").read_text()
