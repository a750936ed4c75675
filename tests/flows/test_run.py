import hashlib
import shutil
import socket
import sqlite3
import subprocess
import sys

import duckdb
import pytest

from rulloss.flows.cli import main
from rulloss.storage.store import Store
from tests.flows.commands import SMALL, environment, rulloss
from tests.helpers import cmapss_text, query

PREDICTIONS = "SELECT * FROM trajectories ORDER BY ALL"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """`quick` with no data, on a server of its own, under an awkward path and a proxy."""
    store = Store(tmp_path_factory.mktemp("first") / "fold=3" / "it's a [1]%20\\store?")
    with socket.socket() as proxy:
        # Our own port, on which nothing listens.
        proxy.bind(("127.0.0.1", 0))
        env = environment(store, ALL_PROXY=f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        return store, rulloss(
            env, "run", "--seeds", "0-2", "--epochs", "6", "--losses", "mse,mae,nasa_score", "--workers", "2"
        )


pytestmark = pytest.mark.xdist_group("run")


def test_quick_without_data_says_first_that_it_is_simulated(first):
    """Promise 7."""
    store, output = first
    assert output.startswith("SIMULATED DATA: simulated-fleet stands in for FD001")
    assert query(store, "SELECT dataset, simulated FROM datasets ORDER BY ALL") == [
        ("simulated-fleet", True),
        ("simulated-wind", True),
    ]
    assert query(store, "SELECT count(*) FROM claims") == [(0,)]
    page = next(store.root.glob("reports/*/report.html")).read_text()
    assert page.index("SIMULATED DATA") < page.index("--data") < page.index("Recommendation")


def test_it_ends_with_verdicts_a_report_and_a_query_that_works(first, capsys):
    store, output = first
    assert len(output.splitlines()) < 45
    assert "RMSE: " in output
    *_, report, suggestion = output.splitlines()
    folder = store.report(store.study_ids()[0])
    assert report == f"Report: {folder / 'report.html'}"
    assert {file.suffix for file in folder.glob("*/*")} == {".csv", ".tex", ".png", ".svg"}
    printed = subprocess.run(
        suggestion.removeprefix("Try:"), shell=True, env=environment(store), capture_output=True, text=True, check=True
    ).stdout
    assert "nasa_score" in printed


def test_every_run_is_in_every_view_and_its_metrics_follow_from_its_predictions(first):
    store, _ = first
    assert query(store, "SELECT status, trained, reused FROM studies ORDER BY study_id LIMIT 1") == [
        ("completed", 15, 0)
    ]
    assert query(store, "SELECT count(DISTINCT run_id), count(*) FROM epochs") == [(15, 15 * 5 * 6)]
    again = "SELECT run_id, sqrt(avg((prediction - truth) ^ 2)) AS again FROM predictions GROUP BY ALL"
    [(runs, gap)] = query(
        store,
        f"SELECT count(DISTINCT run_id), max(abs(rmse - again)) FROM results JOIN ({again}) USING (run_id) WHERE "
        "dataset LIKE '%wind'",
    )
    assert (runs, gap) == (6, pytest.approx(0, abs=1e-9))


def test_prefect_has_recorded_one_named_task_for_each_run(first):
    with sqlite3.connect(first[0].prefect / "prefect.db") as database:
        tasks = dict(database.execute("SELECT name, state_type FROM task_run"))
    assert tasks["simulated-fleet nasa_score seed 2"] == "COMPLETED"
    assert (sum(" seed " in name for name in tasks), set(tasks.values())) == (15, {"COMPLETED"})


def test_a_moved_store_works_and_a_second_run_trains_nothing(first, tmp_path, service):
    """Promise 6."""
    moved = Store(shutil.copytree(first[0].root, tmp_path / "moved"))
    env = environment(moved, **service.variables)
    assert "nothing to train" in rulloss(
        env, "run", "--seeds", "0-2", "--epochs", "6", "--losses", "mse,mae,nasa_score"
    )
    with duckdb.connect(moved.catalog, read_only=True) as database:
        assert database.sql("SELECT trained, reused FROM studies ORDER BY study_id").fetchall() == [(15, 0), (0, 15)]


def test_one_worker_in_another_order_gives_the_same_bits(first, env, store):
    """Promise 3."""
    rulloss(env, "run", "--seeds", "2,1,0", "--epochs", "6", "--losses", "nasa_score,mae,mse", "--workers", "1")
    assert query(store, PREDICTIONS) == query(first[0], PREDICTIONS)


def test_the_report_can_be_written_again(first):
    folder = first[0].report(first[0].study_ids()[0])
    before = (folder / "report.html").read_bytes()
    shutil.rmtree(folder)
    assert main(["report", "--store", str(first[0].root)]) == 0
    assert (folder / "report.html").read_bytes() == before


def test_a_crash_is_retried_recorded_and_tried_again_next_time_but_a_divergence_is_a_result(
    env, store, plugin, service, tmp_path
):
    """Promise 4."""
    (study := tmp_path / "study.toml").write_text(
        "datasets = ['simulated-fleet']\nseeds = [0]\nplugins = ['plugin/mine.py']\n[settings]\nepochs = 3\n"
        "[[parts]]\nlosses = ['mse', 'obedient']\n[[parts]]\nlosses = ['mse']\nsettings = {learning_rate = 1e30}\n"
    )
    statuses = (
        "SELECT status, reused FROM results WHERE study_id = (SELECT max(study_id) FROM studies) ORDER BY variant, loss"
    )
    plugin.tell("crash")
    assert "told to crash" in rulloss(env, "run", study, "--workers", "2", status=1)
    assert query(store, statuses) == [("ok", False), ("failed", False), ("diverged", False)]
    [(status, flow_run)] = query(store, "SELECT status, flow_run_id FROM studies")
    assert (status, service.state(flow_run)) == ("failed", "FAILED")
    assert [task["run_count"] for task in service.of("task_runs", flow_run) if "obedient" in task["name"]] == [2]
    assert "told to crash" in next(store.root.glob("reports/*/report.html")).read_text()
    plugin.tell()
    rulloss(env, "run", study)
    assert query(store, statuses) == [("ok", True), ("ok", False), ("diverged", True)]


def test_a_damaged_run_is_named_and_trained_again(env, store):
    rulloss(env, "run", *SMALL)
    before = query(store, PREDICTIONS)
    damaged = query(store, "SELECT run_id FROM results WHERE loss = 'mae' AND seed < 2 ORDER BY seed")
    cut, garbled = (store.run(run_id) / "predictions.parquet" for (run_id,) in damaged)
    cut.write_bytes(cut.read_bytes()[:1000])
    garbled.write_bytes(bytes(1000) + garbled.read_bytes()[1000:])
    output = rulloss(env, "run", *SMALL, "--name", "second try")
    for seed, (run_id,) in enumerate(damaged):
        assert f"mae seed {seed} was trained again. The run {run_id} had a damaged predictions.parquet" in output
    assert query(store, PREDICTIONS) == before
    # An ad hoc study is named for its datasets.
    assert query(store, "SELECT name, trained, reused FROM studies ORDER BY study_id") == [
        ("simulated-fleet", 6, 0),
        ("second try", 2, 4),
    ]


def test_a_night_is_not_compared_with_a_run_of_its_study_under_other_options(env, store, tmp_path):
    (night := tmp_path / "night.toml").write_text(
        "datasets = ['simulated-fleet']\nlosses = ['mse']\nseeds = 0\nrefresh = true\n[settings]\nepochs = 2"
    )
    for options in ([], ["--datasets", "simulated-wind"], []):
        rulloss(env, "run", night, *options)
    first_night, _, second_night = store.study_ids()
    assert query(store, f"SELECT change FROM changes WHERE study_id = '{second_night}' AND kind != 'recheck'") == [
        (f"No data, metric or verdict has changed since {first_night}.",)
    ]


def fingerprint(store):
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in store.root.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--losses", "mse,hubber"], "Did you mean 'huber'"),
        (["run", "--set", "learning_rte=0.1"], "Did you mean 'learning_rate'"),
        (["run", "--datasets", "FD005"], "Unknown dataset 'FD005'"),
        (["run", "cmapss"], "pass that with --data"),
        (["run", "--datasets", "FD001"], "pass that with --data"),
        (["run", "--epochs", "many"], "--epochs"),
        (["run", "--sedes", "3"], "--sedes"),
        (["run", "--data", "nowhere"], "no data folder nowhere"),
        (["ingest", "cmapss", "train_FD001.txt"], "cut or damaged"),
        (["ingest", "fleet", "train_FD001.txt", "--name", "x", "--time", "t"], "--unit"),
        (["sql", "SELECT nothing FROM results"], "nothing"),
        (["report", "yesterday"], "not in the store"),
        (["predict", "abcdef", "train_FD001.txt"], "No stored runs"),
        (["serve", "--cron", "at night"], "not a schedule"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_store_as_it_was(
    first, arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RULLOSS_STORE", str(first[0].root))
    monkeypatch.setenv("RULLOSS_OFFLINE", "1")
    monkeypatch.delenv("RULLOSS_DATA", raising=False)
    (tmp_path / "train_FD001.txt").write_text(cmapss_text([30, 30])[:-60])
    before = fingerprint(first[0])
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("rulloss: ")) == ("", 1)
    assert message in printed.err
    assert fingerprint(first[0]) == before


def test_a_dry_run_counts_and_writes_nothing(tmp_path, capsys):
    assert (
        main(["run", *SMALL, "--dry-run", "--workers", "2", "--device", "cpu", "--store", str(tmp_path / "store")]) == 0
    )
    assert "6 runs, 0 stored, 6 to train on 2 cpu workers, about" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["list", "datasets"], ["sql", "FROM summary", "--csv"]])
def test_the_quick_commands_load_neither_torch_nor_prefect(first, arguments):
    code = f"import sys; from rulloss.flows.cli import main; main({arguments}); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], env=environment(first[0]), capture_output=True, text=True, check=True
    ).stdout
    assert not {"torch", "prefect"} & set(loaded.split())


def test_mse_reaches_its_limits_on_real_data(env, store, real_data):
    rulloss(env, "run", "--datasets", "FD001,omni", "--losses", "mse", "--data", real_data)
    rmse = dict(query(store, "SELECT dataset, rmse_mean FROM summary UNION SELECT baseline, rmse FROM baselines"))
    assert rmse["FD001"] <= 9.75
    assert rmse["omni"] <= rmse["ridge"]
