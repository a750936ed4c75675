import json
from dataclasses import replace

import duckdb
import polars as pl
import pytest
from markdown_it import MarkdownIt

from rulloss.data.dataset import Request
from rulloss.errors import UserError
from rulloss.flows.cli import main
from rulloss.report.formats import markdown_text
from rulloss.storage import datasets
from rulloss.storage.catalog import connect, open_store
from rulloss.storage.schema import VIEWS
from rulloss.storage.sources.source import Reading, read_source
from rulloss.storage.store import Store
from tests.helpers import blocks, executed, old_store, plan_of, query, small_fleet
from tests.reference import DOCS

ALL_QUERIES = blocks(DOCS / "sql.md", "sql")
QUERIES = [sql for sql in ALL_QUERIES if "FROM pooled" not in sql and "FROM policies" not in sql]
"""The old store has one dataset, and so no pool, and it has no cost rate."""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return open_store(old_store(tmp_path_factory.mktemp("old")))


def test_a_format_1_store_opens_whole(old):
    counts = json.loads((old.root.parent / "counts.json").read_text())
    assert {view: query(old, f"SELECT count(*) FROM {view}")[0][0] for view in counts} == counts


def test_it_also_opens_whole_when_it_cannot_be_brought_up_to_date(tmp_path):
    """As when it is read-only: it then has no file of a newer view, and none with the newer columns."""
    untouched, counts = old_store(tmp_path), json.loads((tmp_path / "counts.json").read_text())
    with connect(untouched) as database:
        found = {view: database.sql(f"SELECT count(*) FROM {view}").fetchall()[0][0] for view in VIEWS}
    assert (found | counts == found, found["forecasts"], (untouched.root / "forecasts").exists()) == (True, 0, False)


def test_its_reports_can_be_written_and_its_models_still_predict(old, capsys):
    assert main(["report", "--store", str(old.root)]) == 0
    figures = {file.stem for file in old.root.glob("reports/*/figures/*.png")}
    assert {"fleet-stability-stress-map", "fleet-stability-breakdowns", "fleet-stability-loss-shapes"} <= figures
    [(run_id,)] = query(old, "SELECT min(run_id) FROM results WHERE status = 'ok'")
    capsys.readouterr()
    assert main(["predict", run_id, str(old.root.parent / "test.csv"), "--every-step", "--store", str(old.root)]) == 0
    again = [float(line.split(",")[3]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert again == pytest.approx(
        [row[0] for row in query(old, f"SELECT prediction FROM predictions WHERE run_id = '{run_id}'")], abs=1e-2
    )


@pytest.mark.parametrize("sql", QUERIES, ids=lambda sql: sql[7:30])
def test_the_queries_of_the_docs_give_rows(old, sql):
    assert query(old, sql)


def test_the_docs_query_of_a_pool_gives_its_contrasts(store):
    one, other = (replace(small_fleet(seed=seed), name=f"site{seed}", request=Request("fleet")) for seed in (1, 2))
    datasets.save(store, other)
    names = ["site1", "site2"]
    executed(store, one, datasets=names, pools={"sites": names}, losses=["mse", "mae"], settings={"epochs": 2})
    [sql] = (each for each in ALL_QUERIES if "FROM pooled" in each)
    assert {row[:3] for row in query(store, sql)} == {("sites", "mae", each) for each in ("rmse", "mae", "nasa_score")}


def test_an_export_stands_alone_with_its_comments(old, tmp_path):
    assert main(["export", str(tmp_path / "it's.duckdb"), "--store", str(old.root)]) == 0
    with duckdb.connect(tmp_path / "it's.duckdb", config={"enable_external_access": False}) as database:
        assert all(database.sql(sql).fetchall() for sql in QUERIES)
    assert main(["export", str(tmp_path / "it's.duckdb"), "--store", str(old.root)]) == 2


def test_every_view_and_column_has_a_comment_and_its_declared_type(old):
    assert dict(query(old, "SELECT view_name, comment FROM duckdb_views() WHERE NOT internal")) == {
        n: v.description for n, v in VIEWS.items()
    }
    columns = query(old, "SELECT table_name, column_name, data_type, comment FROM duckdb_columns() WHERE NOT internal")
    assert sorted(columns) == sorted(
        (n, column, *about) for n, view in VIEWS.items() for column, about in view.columns.items()
    )


def test_every_view_can_be_filtered_on_each_column(old):
    with connect(old) as database:
        for name, view in VIEWS.items():
            for column in view.columns:
                counted = database.sql(f'SELECT count("{column}") FROM {name}').fetchall()
                assert database.sql(f'SELECT count(*) FROM {name} WHERE "{column}" IS NOT NULL').fetchall() == counted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("heat"), "needs: heat"),
        (lambda rows: rows.with_columns(heat=None), "'heat' is empty"),
        (lambda rows: rows.with_columns(pl.col("heat") * 1.8 + 32), "another unit"),
        (lambda rows: rows.with_columns(site=pl.lit("west")), "never had"),
        (lambda rows: rows.filter(pl.col("hour") > 20), "whole history"),
    ],
)
def test_predict_refuses_records_that_the_model_cannot_judge(old, tmp_path, capsys, change, message):
    change(pl.read_csv(old.root.parent / "test.csv")).write_csv(tmp_path / "new.csv")
    [(run_id,)] = query(old, "SELECT min(run_id) FROM results WHERE status = 'ok'")
    assert main(["predict", run_id, str(tmp_path / "new.csv"), "--store", str(old.root)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["simulated-fleet", "simulated-wind"])
def test_a_dataset_gives_the_same_runs_before_and_after_it_is_stored(store, name):
    [fresh] = read_source(Request("simulated", name=name), Reading(store))
    datasets.save(store, fresh)
    assert plan_of(fresh).runs[0].run_id == plan_of(datasets.load(store, name)).runs[0].run_id


def test_a_newer_store_is_refused(store):
    (store.root / "store.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="newer rulloss"):
        open_store(store)


def test_a_folder_in_other_use_is_not_taken_for_a_store(tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(UserError, match="not a rulloss store"):
        open_store(Store(tmp_path))


def test_a_write_that_fails_leaves_the_old_file_and_no_trace(store):
    (file := store.root / "file").write_text("old")
    with pytest.raises(OSError, match="full"), store.writing(file) as draft:
        draft.write_text("half")
        raise OSError("full")
    assert (file.read_text(), list(store.staging.iterdir())) == ("old", [])


def test_markdown_shows_a_users_text_as_it_is():
    text = "![x](http://a.test) <b>*y*</b> | `z` &amp; \\"
    [_, inline, _] = MarkdownIt().parse(markdown_text(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]
