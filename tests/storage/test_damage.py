"""A damaged file gets one message, and all the rest of the store goes on working."""

import os

import pytest

from rulloss.storage.catalog import open_store
from rulloss.storage.schema import VIEWS
from tests.helpers import old_store, printed, query

EVERYTHING = " UNION ALL ".join(f"SELECT count(hash(t)) FROM {view} AS t" for view in VIEWS)


@pytest.fixture
def old(tmp_path):
    return open_store(old_store(tmp_path))


def cut(store, pattern, share=0.5):
    file = max(store.root.glob(pattern))
    os.truncate(file, int(share * file.stat().st_size))
    return file


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(
    ("pattern", "share", "said"),
    [
        ("store.json", 0, "store.json was damaged"),
        ("rulloss.duckdb", 0.1, "rulloss.duckdb was damaged"),
        ("studies/2*/study.parquet", 0.5, "The record of the study"),
        ("studies/2*/study.parquet", 0, "The record of the study"),
        ("studies/2*/results-*.parquet", 0.5, "had a damaged results-"),
        ("studies/2*/analysis/summary.parquet", 0.5, "had a damaged summary.parquet"),
        ("studies/2*/analysis/study_datasets.parquet", 0.5, "had a damaged study_datasets.parquet"),
        ("runs/run_id=[0-9]*/predictions.parquet", 0.5, "had a damaged predictions.parquet"),
        ("runs/run_id=[0-9]*/epochs.parquet", 0, "had a damaged epochs.parquet"),
        ("data/records/[a-z]*.parquet", 0.5, "The dataset fleet was damaged"),
        ("data/omni/_empty.parquet", 0.5, "_empty"),
    ],
)
def test_queries_reports_and_prune_go_on_after_one_message(old, capsys, caplog, pattern, share, said, moved):
    cut(old, pattern, share)
    if moved:
        old.stamp.unlink()
    assert len(printed(capsys, old, "sql", "--csv", EVERYTHING).out.splitlines()) == len(VIEWS) + 1
    printed(capsys, old, "report")
    printed(capsys, old, "export", old.root.parent / "out.duckdb")
    printed(capsys, old, "prune")
    # A catalog that is made anew writes the empty files in any case.
    assert [said in message for message in caplog.messages] == ([] if moved and said == "_empty" else [True])


def test_a_study_whose_record_was_cut_keeps_its_results_and_counts(old):
    studies, results = "SELECT study_id, status, trained, reused FROM studies ORDER BY ALL", "FROM results ORDER BY ALL"
    before = query(old, studies), query(old, results)
    cut(old, "studies/2*/study.parquet")
    assert (query(old, studies), query(old, results)) == before


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "predictions.parquet"])
def test_predict_names_the_damaged_file_of_its_run(old, capsys, name):
    [(run_id,)] = query(old, "SELECT min(run_id) FROM results WHERE status = 'ok'")
    file = cut(old, f"runs/run_id={run_id}/{name}")
    assert f"{file} is damaged" in printed(capsys, old, "predict", run_id, old.root.parent / "test.csv", status=2).err


@pytest.mark.parametrize("pattern", ["studies/2*/study.parquet", "runs/run_id=[0-9]*/predictions.parquet"])
@pytest.mark.parametrize("moved", [False, True])
def test_a_file_that_is_garbled_within_is_found_too(old, capsys, caplog, pattern, moved):
    data = (file := max(old.root.glob(pattern))).read_bytes()
    file.write_bytes(data[:4] + bytes(len(data) - 12) + data[-8:])
    if moved:
        old.stamp.unlink()
    printed(capsys, old, "prune")
    printed(capsys, old, "sql", EVERYTHING)
    assert ["damaged" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("pattern", ["studies/2*/results-*.parquet", "studies/2*/study.parquet"])
def test_prune_keeps_the_runs_of_a_study_that_can_no_longer_name_them(old, capsys, pattern):
    for run_id in (before := old.run_ids()):
        os.utime(old.run(run_id), (0, 0))
    for file in old.root.glob(pattern):
        file.unlink() if file.name == "study.parquet" else os.truncate(file, 100)
    printed(capsys, old, "prune")
    assert old.run_ids() == before
