import re
import shlex
from dataclasses import fields

import polars as pl
import pytest

from rulloss.engine.order import Order
from rulloss.flows.cli import app
from rulloss.records import SETTINGS
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Claim, Study, load_study
from rulloss.study.plan import check_study
from rulloss.study.variants import Choices
from rulloss.training.recipe import Recipe
from tests.helpers import InProcess, blocks, fleet_table, plan_of, result_of, small_fleet
from tests.reference import DOCS, pages

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_reference_tables_are_current():
    for page, text in pages().items():
        assert page.read_text("utf-8") == text, "run `make docs`"


def test_every_setting_is_stored_and_every_key_of_a_study_is_documented():
    assert set(SETTINGS) == {field.name for each in (Recipe, Choices) for field in fields(each)}
    text = (DOCS / "studies.md").read_text("utf-8")
    assert [
        key for key in (*Study.model_fields, *Claim.model_fields) if not re.search(rf"`{key}\b|^{key} =", text, re.M)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (file := page.parent / (target or page.name)).exists()
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
            for h in re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
        ]
    for command in re.findall(
        r"(?m)(?:^|^\$ |&& )rulloss ([^&>\n]*)", "".join(blocks(page, "sh") + blocks(page, "console"))
    ):
        app.parse_args(shlex.split(command, comments=True), exit_on_error=False)


@pytest.mark.parametrize("text", blocks(DOCS / "studies.md", "toml"))
def test_the_example_studies_are_sound(text, tmp_path):
    (file := tmp_path / "study.toml").write_text(text)
    check_study(load_study(str(file)))


def test_the_example_plugin_trains_and_the_example_loop_runs(tmp_path):
    plugin, _, _, loop = blocks(DOCS / "extending.md", "python")
    (file := tmp_path / "mine.py").write_text(plugin)
    plan = plan_of(small_fleet(), plugins=[file], losses=["dead_zone:width=3"], settings={"model": "Gru", "epochs": 12})
    assert result_of(plan.runs[0]).status == "ok"
    exec(loop, names := {})
    assert names["loss"].item() == 25


def test_the_example_source_and_splitter_give_a_run_of_two_fits(store, monkeypatch):
    pumps = fleet_table().with_columns(
        pump=pl.col("site").str.to_uppercase() + pl.col("pump"), broke=pl.col("rul") == 0
    )
    monkeypatch.setattr(pl, "read_database_uri", lambda *_: pumps.drop("rul"))
    for text in blocks(DOCS / "extending.md", "python")[1:3]:
        exec(text, {})
    study = Study(name="s", datasets=["plant"], settings={"splitter": "by_site"})
    assert Order(study, store, Places(), InProcess()).plan.runs[0].group.prepared.problem.folds == 2


def test_the_example_forms_of_a_loss_train(tmp_path):
    plugin, loop = blocks(DOCS / "distributions.md", "python")
    (file := tmp_path / "mine.py").write_text(plugin)
    plan = plan_of(small_fleet(), plugins=[file], losses="log_sd,smooth,LearntScale,at_least", settings={"epochs": 30})
    assert [result_of(each).status for each in plan.runs] == ["ok"] * 4
    exec(loop, names := {})
    assert (names["low"] < names["high"]).all()
