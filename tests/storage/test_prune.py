"""Promise 10: no default removes a dataset's model, or anything that the user made."""

import os
from datetime import datetime

import pytest

from rulloss.records import Analysis, Recommendation, StudyState, Trial
from rulloss.status import StudyStatus
from rulloss.storage import reports, studies
from rulloss.storage.prune import prune
from tests.helpers import old_store, printed


@pytest.fixture
def execute(store):
    """Stores an execution of `quick` long ago, with one run for each dataset."""

    def execute(*datasets, status="ok"):
        study_id = f"20200101-{len(store.study_ids()):06}-aaaaaa"
        started, done = datetime(2020, 1, 1), StudyStatus.COMPLETED
        studies.set_state(store, StudyState(study_id=study_id, name="quick", started_at=started, status=done))
        rows = [Trial(dataset=name, run_id=name + study_id, loss="mse", seed=0, status=status) for name in datasets]
        studies.add_results(store, study_id, rows)
        advice = [Recommendation(dataset=name, metric="rmse", title="", loss="mse", advice="") for name in datasets]
        studies.save_analysis(store, study_id, studies.tables_of(Analysis(recommendations=advice)))
        for row in rows:
            store.run(row.run_id).mkdir()
            os.utime(store.run(row.run_id), (0, 0))
        return study_id

    return execute


def pruned(store, keep=5):
    return sorted(each.state.study_id for each in prune(store, keep, 30, dry_run=False).executions)


def test_executions_count_for_each_dataset_though_they_share_a_name(store, execute):
    pumps, fans = execute("pumps"), [execute("fans") for _ in range(7)]
    assert pruned(store) == fans[:2]
    assert store.run_ids() == [*(f"fans{each}" for each in fans[2:]), f"pumps{pumps}"]


def test_the_newest_sound_model_stays_however_many_later_executions_have_none(store, execute):
    older, newest_sound = execute("pumps"), execute("pumps")
    broken = [execute("pumps", status="diverged") for _ in range(6)]
    assert pruned(store) == [older, broken[0]]
    assert newest_sound in pruned(store, keep=0)


def test_files_that_a_user_added_or_edited_stay(store, execute):
    study_id, with_notes = execute("pumps"), execute("pumps")
    page = reports.page_of(store, study_id)
    reports.save(store, study_id, dict.fromkeys(["report.html", "tables/a.csv", "tables/b.tex", "figures/a.png"], b""))
    own = [page.with_name("notes.txt"), page.parent / "tables/b.tex", page.parent / "tables/mine.csv"]
    own += [store.study(with_notes) / "notes.txt", store.root / "runs" / "notes.txt"]
    for file in own:
        file.write_text("mine")
    assert pruned(store, keep=0) == [study_id]
    assert sorted(file for file in page.parent.rglob("*") if file.is_file()) == own[:3]
    assert [file.read_text() for file in own] == ["mine"] * 5


def test_they_stay_in_a_report_of_the_first_release_too(tmp_path, capsys):
    store = old_store(tmp_path)
    printed(capsys, store, "report")
    folder = store.report(store.study_ids()[-1])
    (folder / ".written.json").unlink()
    (folder / "figures" / "for-the-paper.png").write_text("mine")
    prune(store, 0, 0, dry_run=False)
    assert [file.name for file in folder.rglob("*")] == ["figures", "for-the-paper.png"]


def test_a_dry_run_lists_what_would_go(store, execute, capsys):
    old, new = execute("pumps"), execute("pumps")
    lines = printed(capsys, store, "prune", "--keep", "1", "--dry-run").out.splitlines()
    assert lines[2].split() == [old, "quick", "completed", "pumps", "1"]
    assert lines[3:] == ["Runs: pumps20200", "Would remove 1 execution and 1 run, 0.0 MB."]
    assert store.study_ids() == [old, new]
