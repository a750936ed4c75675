from dataclasses import replace

import polars as pl
import pytest

from rulloss.data import simulation
from rulloss.errors import UserError
from rulloss.fingerprint import definition_digest
from rulloss.flows.cli import main
from rulloss.study.definition import Overrides, built_in_studies, load_study
from rulloss.study.packs import Room, packs_of
from rulloss.study.plan import check_study
from tests.helpers import plan_of, small_fleet


def study_file(tmp_path, text):
    (file := tmp_path / "mine.toml").write_text(text)
    return str(file)


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_are_sound(name):
    study = load_study(name)
    check_study(study)
    assert study.description


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loses = ['mse']", "Did you mean 'losses'"),
        ("[settings]\nlearning_rte = 0.1", "Did you mean 'learning_rate'"),
        ("[settings]\nepochs = 2.5", "whole number"),
        ("[settings]\nepochs = 0", "from 1 to"),
        ("[settings]\nkeep = 'first'", "one of last, best"),
        ("[settings]\nattention = false", "Unknown setting 'attention'"),
        ("[settings]\nmodel = 'lsmt'", "Did you mean 'lstm'"),
        ("[settings]\nrecipe = 'thorouh'", "Did you mean 'thorough'"),
        ("[[parts]]\nseed = 3", "Did you mean 'seeds'"),
        ("seeds = '9-0'", "not a list of seeds"),
        ("seeds = '0-999999999'", "more seeds than"),
        ("seeds = '0-9999'", "70,000 runs, and the limit is 20,000"),
        ("metrics = ['rsme']", "Did you mean 'rmse'"),
        ("losses = ['mae']\nbaseline = 'huber'", "not among the study's losses"),
        ("losses = []", "at losses"),
        ("losses = [", "not valid TOML"),
        ("[[claims]]\nid = 'X'\nstatement = 'x'\nloss = 'mae'", "needs loss and against"),
        (2 * "[[claims]]\nid = 'X'\nstatement = 'x'\nmeasure = 'skewness'\n", "2 claims have the id X"),
    ],
)
def test_a_mistake_in_a_study_names_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        check_study(load_study(study_file(tmp_path, text)))


def test_options_override_every_part():
    study = load_study("amnl").overridden(
        Overrides("", "FD002", "mse,soft_asymmetric:alpha=1,beta=2", "3,7-8", settings={"epochs": [2]})
    )
    assert {(*part.datasets, *part.losses, *part.seeds) for part in study.parts} == {
        ("FD002", "mse", "soft_asymmetric:alpha=1,beta=2", 3, 7, 8)
    }
    assert study.settings == {"epochs": [2]}


def test_a_named_dataset_keeps_its_own_part_and_a_new_one_takes_the_first():
    parts = load_study("quick").on_datasets(["omni", "pumps"]).parts
    assert [(part.datasets, part.losses) for part in parts] == [(["pumps"], None), (["omni"], ["mse", "mae", "huber"])]


def test_variants_are_named_by_what_is_swept_and_a_lead_means_nothing_to_a_fleet():
    plan = plan_of(small_fleet(), settings={"epochs": 2, "clip": [1, float("inf")], "lead": [6, 24]})
    assert [each.group.variant.name for each in plan.runs] == ["clip=1", "clip=inf"]


def test_losses_for_rul_are_left_out_of_a_series_and_the_study_says_so():
    plan = plan_of(simulation.series("wind", 0, hours=2000), losses=["mse", "nasa_score"])
    assert [each.run.loss.label for each in plan.runs] == ["mse"]
    assert "nasa_score" in plan.notes[0]


def test_a_run_id_follows_all_that_decides_the_result_and_nothing_else():
    fleet = small_fleet()

    def run_id(dataset=fleet, **study):
        return plan_of(dataset, **study).runs[0].run_id

    revised = replace(fleet, rows=fleet.rows.with_columns(pl.col("input:sensor_1").shift(fill_value=0.0)))
    others = [
        run_id(revised),
        run_id(seeds=[1]),
        run_id(losses=["mae"]),
        run_id(settings={"width": 8}),
        run_id(settings={"clip": 2}),
    ]
    assert len({run_id(), *others}) == 6
    assert run_id() == run_id(replace(fleet, name="other", checksum=""), name="other", margin=0.1, settings={"clip": 1})


def test_a_definitions_hash_covers_its_helpers_but_not_its_neighbours_or_comments():
    source = "K = 1\ndef helper(): return K\ndef mine():\n    'Doc.'\n    return helper()\ndef other(): return 2\n"
    before = definition_digest(source, "mine")
    assert definition_digest(source.replace("return 2", "return 3  # new").replace("Doc.", "More."), "mine") == before
    assert definition_digest(source.replace("return K", "return -K"), "mine") != before
    assert definition_digest(source.replace("K = 1", "K = 2"), "mine") != before


def test_only_stackable_runs_on_a_gpu_are_packed_and_every_gpu_gets_a_pack():
    plan = plan_of(small_fleet(), losses=["mse", "mae"], seeds="0-3", settings={"learning_rate": [0.01, 0.02]})
    assert [len(pack.runs) for pack in packs_of(plan.runs, Room("cuda", 2, 2**34))] == [8, 8]
    assert 1 < max(len(pack.runs) for pack in packs_of(plan.runs, Room("cuda", 1, 5 * 2**29))) < 16
    assert {len(pack.runs) for pack in packs_of(plan.runs, Room("cpu", 2))} == {1}
    assert {
        len(pack.runs)
        for pack in packs_of(
            plan_of(small_fleet(), seeds="0-3", settings={"model": "lstm"}).runs, Room("cuda", 1, 2**34)
        )
    } == {1}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", "lead=1,lead=6"],
        ["--set", "lead=1", "--set", "lead=6"],
        ["--set", "epochs=2", "--epochs", "3"],
        ["--losses", "huber:delta=1,delta=2"],
    ],
)
def test_a_value_given_twice_is_refused(arguments, tmp_path, capsys):
    assert main(["run", "--datasets", "simulated-wind", *arguments, "--dry-run", "--store", str(tmp_path)]) == 2
    assert "is given twice" in capsys.readouterr().err
