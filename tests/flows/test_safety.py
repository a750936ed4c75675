"""Promises 5 and 6: nothing is lost, and readers never block."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import duckdb
import pytest

from rulloss.storage.store import Store
from tests.flows.commands import (
    BIN,
    PATIENCE,
    SMALL,
    all_gone,
    environment,
    eventually,
    family,
    listening,
    rulloss,
    running,
    started,
)
from tests.helpers import fleet_table, query

pytestmark = pytest.mark.xdist_group("safety")
# The command, but it is killed just before the nth rename onto a path that matches.
KILLED = """
import os, pathlib, sys
from rulloss.flows.cli import main

pattern, nth, *arguments = sys.argv[1:]
real, seen = pathlib.Path.replace, []

def replace(self, target):
    if target.match(pattern):
        seen.append(target)
        if len(seen) == int(nth):
            os.kill(os.getpid(), 9)
    return real(self, target)

pathlib.Path.replace = replace
main(arguments)
"""
PARTIAL = """
SELECT run_id FROM (FROM results SELECT run_id UNION FROM epochs SELECT run_id UNION FROM predictions SELECT run_id)
EXCEPT (FROM results SELECT run_id INTERSECT FROM epochs SELECT run_id INTERSECT FROM predictions SELECT run_id)
"""


def killed(env, pattern, nth, *arguments):
    with running([sys.executable, "-c", KILLED, pattern, nth, *arguments], env) as process:
        output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == -signal.SIGKILL, output


def stored_runs(store):
    return len(list(store.root.glob("runs/*/run.json")))


def test_a_kill_during_ingest_leaves_the_old_dataset_and_a_replacement_leaves_old_results(env, store, tmp_path):
    ingest = [
        "ingest",
        "fleet",
        tmp_path / "pumps.csv",
        "--name",
        "pumps",
        "--unit",
        "pump",
        "--time",
        "hour",
        "--rul",
        "rul",
    ]
    units = "SELECT units, (SELECT count(DISTINCT unit) FROM records) FROM datasets"
    fleet_table(units=10).write_csv(tmp_path / "pumps.csv")
    rulloss(env, *ingest)
    rulloss(env, "run", "--datasets", "pumps", "--losses", "mse", "--seeds", "0", "--epochs", "2")
    before = query(store, "FROM results JOIN predictions USING (run_id) ORDER BY ALL")
    fleet_table(units=12, seed=1).write_csv(tmp_path / "pumps.csv")
    killed(env, "pumps.parquet", 1, *ingest)
    assert query(store, units) == [(10, 10)]
    rulloss(env, *ingest)
    assert query(store, units) == [(12, 12)]
    assert query(store, "FROM results JOIN predictions USING (run_id) ORDER BY ALL") == before
    rulloss(env, "report")


def test_after_a_kill_while_writing_the_same_command_trains_only_what_is_missing(env, store, service):
    killed(env, "runs/run_id=*", 4, "run", *SMALL)
    assert query(store, PARTIAL) == []
    kept = stored_runs(store)
    assert 1 <= kept < 6
    rulloss(env, "run", *SMALL)
    (crashed, flow_run, _), (completed, _, reused) = query(
        store, "SELECT status, flow_run_id, reused FROM studies ORDER BY study_id"
    )
    assert (crashed, completed, reused) == ("crashed", "completed", kept)
    assert service.state(flow_run) == "CRASHED"
    assert "RUNNING" not in {task["state_type"] for task in service.of("task_runs", flow_run)}
    assert query(store, "SELECT count(DISTINCT run_id) FROM predictions") == [(6,)]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, "crashed"), (signal.SIGINT, "cancelled")])
def test_a_kill_or_ctrl_c_during_training_leaves_no_process_and_nothing_running(store, plugin, how, status):
    plugin.tell("crawl")
    with started(
        environment(store), "run", *SMALL[:2], "--losses", "obedient", "--plugin", plugin.file, "--workers", "1"
    ) as process:
        eventually(plugin.trainers)
        children = family(process)
        # Promise 8: the Prefect server and Dask's scheduler, nanny and worker.
        assert {address.ip for address in listening([*children, children[0].parent()])} == {"127.0.0.1"}
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        output = process.communicate(timeout=PATIENCE)[0]
        all_gone(children)
    assert query(store, "SELECT status FROM studies") == [(status,)]
    if how == signal.SIGINT:
        assert (process.returncode, "Traceback" in output) == (130, False), output


def test_a_failed_write_is_one_message_and_loses_nothing(env, store):
    def little_room():
        # A run's predictions are larger than this, and the other files smaller.
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    study = ["run", "--datasets", "simulated-wind", "--losses", "mse,mae", "--epochs", "3", "--seeds"]
    rulloss(env, *study, "0")
    assert "File too large" in rulloss(env, *study, "0-2", status=1, preexec_fn=little_room)
    assert (query(store, PARTIAL), stored_runs(store), list(store.staging.iterdir())) == ([], 2, [])
    rulloss(env, *study, "0-2")
    assert query(store, "SELECT status, trained FROM studies ORDER BY study_id") == [
        ("completed", 2),
        ("failed", 0),
        ("completed", 4),
    ]


FILLING = """
mount -t tmpfs -o size=40m small "$DISK" && mkdir "$TMPDIR" || exit
study="rulloss run --datasets simulated-fleet --losses mse,obedient --epochs 3 --plugin $PLUGIN/mine.py --seeds"
$study 0 > /dev/null
rm "$PLUGIN"/training-* && touch "$PLUGIN/crawl"
$study 0-5 > /dev/null &
until ls "$PLUGIN"/training-* > /dev/null 2>&1; do sleep 0.1; done
cat /dev/zero > "$DISK/filling" 2> /dev/null
rm "$PLUGIN/crawl"; wait $!; echo "status $?"
cat /dev/zero >> "$DISK/filling" 2> /dev/null
rulloss sql --csv "SELECT min(status) AS first FROM studies"
rulloss prune --keep 1 --days 0 > /dev/null; echo "status $?"
rm "$DISK/filling"
$study 0-5 > /dev/null; echo "status $?"
"""


def test_a_disk_that_fills_during_training_is_one_message_and_sql_and_prune_still_work(tmp_path, plugin):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "mount", "-t", "tmpfs", "small", disk]).returncode:
        pytest.skip("a small disk can't be mounted here")
    places = {"DISK": str(disk), "TMPDIR": str(disk / "tmp"), "PLUGIN": str(plugin.folder)}
    env = environment(Store(disk / "store"), PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", **places)
    with running([*own_mounts, "sh", "-c", FILLING], env) as process:
        message, *rest = process.communicate(timeout=PATIENCE)[0].splitlines()
    assert re.match(r"rulloss: The disk .*is full\. Free some space", message)
    assert rest == ["status 1", "first", "completed", "status 0", "status 0"]


def test_two_studies_write_at_once_while_a_client_holds_the_catalog(env, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Opened for writing, as the DuckDB command line does, which takes the strongest lock.
    with (
        duckdb.connect(store.catalog) as reader,
        started(env, "run", *SMALL) as one,
        started(env, "run", *SMALL[:4], "--seeds", "1-3", *SMALL[6:]) as other,
    ):

        def both_ended():
            runs = {row[0] for row in reader.sql("SELECT run_id FROM results").fetchall()}
            whole = (
                "SELECT run_id FROM epochs GROUP BY ALL HAVING count(*) = 5 * 3 "
                "INTERSECT SELECT run_id FROM predictions INTERSECT SELECT run_id FROM cv_predictions"
            )
            assert runs <= {row[0] for row in reader.sql(whole).fetchall()}
            reader.sql("FROM studies, datasets").fetchall()
            return one.poll() is not None and other.poll() is not None

        eventually(both_ended)
        assert (one.returncode, other.returncode) == (0, 0), one.stdout.read() + other.stdout.read()
        assert reader.sql("SELECT count(*), count(DISTINCT run_id) FROM results").fetchall() == [(12, 8)]
        assert rulloss(env, "sql", "SELECT count(*) AS n FROM summary", "--csv") == "n\n4\n"


def test_prune_frees_old_studies_and_keeps_all_that_a_kept_one_uses(env, store, service):
    for seeds in ("0-1", "1-2"):
        rulloss(env, "run", *SMALL[:2], "--losses", "mse", "--seeds", seeds, "--epochs", "2")
    (old, flow_run), (new, _) = query(store, "SELECT study_id, flow_run_id FROM studies ORDER BY study_id")
    assert "0 executions and 0 runs" in rulloss(env, "prune")
    assert "Would remove 1 execution and 1 run" in rulloss(env, "prune", "--keep", "1", "--days", "0", "--dry-run")
    assert stored_runs(store) == 3
    rulloss(env, "prune", "--keep", "1", "--days", "0")
    assert query(store, "SELECT DISTINCT study_id, seed FROM results JOIN predictions USING (run_id) ORDER BY ALL") == [
        (new, 1),
        (new, 2),
    ]
    assert (stored_runs(store), store.report(old).exists(), service.of("artifacts", flow_run)) == (2, False, [])
