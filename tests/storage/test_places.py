"""A store gives the same answers wherever it lies, and keeps what a user made in it."""

import json
import os
import shutil
import subprocess
import sys

import duckdb
import pytest

from rulloss.storage.catalog import open_store
from rulloss.storage.schema import VIEWS
from rulloss.storage.store import Store
from tests.flows.commands import BIN
from tests.helpers import old_store, printed, query

SOUND_RUN = "SELECT min(run_id) FROM results WHERE status = 'ok'"


def contents(database):
    return {view: database.sql(f"SELECT count(*), sum(hash(t)) FROM {view} AS t").fetchall() for view in VIEWS}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with duckdb.connect(open_store(old_store(tmp_path_factory.mktemp("plain"))).catalog, read_only=True) as database:
        return contents(database)


@pytest.mark.parametrize(
    "name", ["unit=north", "fold=3", "run_id=7", "scored=false", "a%20b", "copy [1]", "a\\b", "why?", "{a,b}*", "é'$x#"]
)
def test_views_exports_and_predictions_do_not_depend_on_the_path(name, expected, tmp_path, capsys):
    store = old_store(folder := tmp_path / name)
    [(run_id,)] = query(store, SOUND_RUN)
    # A copy, since DuckDB itself can't open a file under some of these names.
    with duckdb.connect(shutil.copy(store.catalog, tmp_path), read_only=True) as database:
        assert contents(database) == expected
    printed(capsys, store, "export", folder / "out.duckdb")
    with duckdb.connect(shutil.copy(folder / "out.duckdb", tmp_path)) as database:
        assert database.sql("SELECT count(*), sum(hash(t)) FROM predictions t").fetchall() == expected["predictions"]
    assert printed(capsys, store, "predict", run_id, folder / "test.csv").out.startswith("unit,")


def test_a_read_only_backup_can_be_queried_exported_and_used(tmp_path):
    original = open_store(old_store(tmp_path))
    [(run_id,)], count = query(original, SOUND_RUN), json.loads((tmp_path / "counts.json").read_text())["predictions"]
    backup = shutil.move(original.root, tmp_path / "backup")
    subprocess.run(["chmod", "-R", "a-w", backup], check=True)
    # Root may write anywhere, until it gives that up.
    if (as_user := ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []) and not shutil.which(
        "setpriv"
    ):
        pytest.skip("root can't give up its right to write without setpriv")
    assert subprocess.run([*as_user, "touch", backup / "file"], capture_output=True).returncode

    def output(*arguments):
        return subprocess.check_output([*as_user, BIN / "rulloss", *arguments, "--store", backup], text=True)

    assert output("sql", "--csv", "SELECT count(*) AS n FROM predictions") == f"n\n{count}\n"
    assert output("predict", run_id, tmp_path / "test.csv").startswith("unit,")
    output("export", tmp_path / "out.duckdb")
    with duckdb.connect(tmp_path / "out.duckdb") as database:
        assert database.sql("SELECT count(*) FROM predictions").fetchall() == [(count,)]
    subprocess.run(["chmod", "-R", "u+w", backup], check=True)


def test_what_a_user_made_in_the_catalog_outlasts_a_rebuild(tmp_path):
    """Promise 10."""
    store = open_store(old_store(tmp_path))
    made = (
        "CREATE TABLE notes AS SELECT 42 AS answer; CREATE VIEW mine AS SELECT count(*) FROM studies;"
        "CREATE MACRO twice(x) AS 2 * x; DROP VIEW claims; CREATE TABLE claims AS SELECT 'own' AS whose"
    )
    # Its client is killed, so that all of it is still in the write-ahead log.
    code = f"import duckdb, os; (held := duckdb.connect({str(store.catalog)!r})).sql({made!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    moved = open_store(Store(shutil.move(store.root, tmp_path / "moved")))
    with duckdb.connect(moved.catalog, read_only=True) as database:
        assert database.sql("SELECT twice(answer), mine.*, whose FROM notes, mine, claims_1").fetchall() == [
            (84, 2, "own")
        ]
        assert "verdict" in database.sql("FROM claims").columns


def test_a_catalog_is_not_replaced_under_a_client_that_may_write_to_it(tmp_path):
    store = open_store(old_store(tmp_path))
    with duckdb.connect(store.catalog) as client:
        store.stamp.unlink()
        command = [BIN / "rulloss", "sql", "--csv", "SELECT count(*) AS n FROM studies", "--store", store.root]
        assert subprocess.check_output(command, text=True) == "n\n2\n"
        client.sql("CREATE TABLE later AS SELECT 1")
    assert query(store, "FROM later") == [(1,)]
