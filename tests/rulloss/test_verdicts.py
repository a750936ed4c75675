"""Verdicts across folds: their false alarms, pooling, the choice of seeds, and what is recommended."""

import json
import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import rulloss
from benchmarks import resampling, worlds
from benchmarks.mistakes import mistakes
from benchmarks.replicates import study
from rulloss.data import simulation
from rulloss.data.dataset import Request
from rulloss.data.sequences import Cells
from rulloss.evaluation import remedies
from rulloss.evaluation.comparisons import between_losses
from rulloss.evaluation.pairing import Paired
from rulloss.evaluation.pooling import pooled
from rulloss.evaluation.recommendations import Choice, recommend_all
from rulloss.evaluation.seeds import chosen_seeds
from rulloss.records import Trial
from rulloss.scoring import inference, spread
from rulloss.scoring.costs import find_metric
from rulloss.scoring.inference import estimate
from rulloss.scoring.metrics import METRICS, Score
from rulloss.status import Status
from rulloss.storage import studies
from rulloss.study.definition import Overrides, Study, ordered_study
from rulloss.study.plan import make_plan
from tests.helpers import executed, plan_of, printed, query, small_fleet


def dealt(random, seeds, held=50, shared=50):
    """Each seed's cells: the held units in five folds, and the shared ones by every fit."""
    unit = np.concatenate([np.arange(held), np.tile(held + np.arange(shared), 5)])
    folds = (np.append(random.permutation(held) % 5, np.repeat(np.arange(5), shared)) for _ in range(seeds))
    return [Cells(unit, fit, np.full(len(unit), "")) for fit in folds]


def drawn(random, cells, of_units=1.0, of_fits=0.3, noise=1.0):
    """Differences with a true mean of 0, weighted as a metric weighs its cells."""
    units, weight = of_units * random.normal(size=cells[0].unit.max() + 1), cells[0].share / cells[0].share.mean()
    return weight * np.stack(
        [
            units[c.unit] + of_fits * random.normal(size=5)[c.fit] + noise * random.normal(size=len(weight))
            for c in cells
        ]
    )


@pytest.mark.parametrize("shared", [0, 50])
@pytest.mark.parametrize("sizes", [(1, 0, 0.3), (1, 0.5, 1), (0.2, 1, 1)])
def test_without_the_training_sets_term_the_variance_is_that_of_units_and_fits(shared, sizes, monkeypatch):
    monkeypatch.setattr(spread, "TRAINING_PER_UNITS", 0)
    monkeypatch.setattr(spread, "TRAINING_PER_FIT", 0)
    random, (of_units, of_fits, noise), units = np.random.default_rng(0), sizes, 50 + shared
    found = []
    for _ in range(300):
        cells = dealt(random, 5, shared=shared)
        found.append(estimate(drawn(random, cells, *sizes), cells=cells).spread)
    by_hand = of_units**2 / units + of_fits**2 / 25 + noise**2 * (50 + shared / 5) / (5 * units**2)
    assert np.mean([each.total for each in found]) == pytest.approx(by_hand, rel=0.12)
    assert {each.seed_freedom for each in found} == {20}


def test_the_luck_of_the_training_set_raises_no_false_alarms_though_no_number_of_seeds_shows_it(monkeypatch):
    """It is planted at 0.7 of the units' variance, as real training gave on small fleets."""

    def rate():
        random, alarms = np.random.default_rng(0), []
        for _ in range(600):
            cells = dealt(random, 20, shared=0)
            matrix = drawn(random, cells) + random.normal(0, np.sqrt(0.7 / 50))
            alarms.append(estimate(matrix, cells=cells).p < 0.05)
        return np.mean(alarms)

    assert rate() <= 0.05
    monkeypatch.setattr(spread, "TRAINING_PER_UNITS", 0)
    monkeypatch.setattr(spread, "TRAINING_PER_FIT", 0)
    assert rate() > 0.08


@pytest.mark.parametrize("kind", ["fleet", "series"])
def test_with_real_training_on_fresh_data_mistakes_are_rare_and_a_real_difference_is_found(kind):
    fresh = (
        worlds.fleet(worlds.two_faults, 15, 15, n) if kind == "fleet" else worlds.stormy(800, n) for n in range(16)
    )
    replicates = [study(dataset, 3, epochs=15, sensors="history") for dataset in fresh]
    found = list(mistakes(replicates, kind == "series", lambda arms: arms))
    # The contrasts of one study go together, so each is judged as 16 trials.
    most = stats.binom.ppf(0.99, 16, 0.05)
    assert max(sum(each.alarms) for each in found) <= most
    assert max(sum(each.comforts) for each in found) <= most
    rows = [between_losses(arms, "mse", [METRICS["bias"]], 0.02, kind == "series")[1] for arms in replicates]
    assert sum(row.high < 0 for row in rows if row.loss == "soft_asymmetric") >= 12


def test_the_nasa_score_keeps_its_level_from_the_count_of_units_that_it_needs():
    random = np.random.default_rng(0)

    def rate(share, units):
        whole = Paired(worlds.rare_failures(share, 100_000, 5, random), [], False, heavy_tailed=True)
        return resampling.of_test_sets(whole, units, 5, 200, random)

    assert rate(0.01, 100) > 0.2
    assert max(rate(share, inference.FEWEST_HEAVY_UNITS) for share in (0.01, 0.003)) <= 0.06


@pytest.mark.parametrize(
    ("metric", "units", "verdict"),
    [
        ("nasa_score", 100, "undecided"),
        ("linex", 100, "undecided"),
        ("nasa_score", 3000, "better"),
        ("huber", 100, "better"),
    ],
)
def test_a_heavy_tailed_metric_gets_no_verdict_from_few_test_units(metric, units, verdict):
    random = np.random.default_rng(0)
    table = pl.concat(
        pl.DataFrame({"loss": loss, "seed": seed, "unit": range(units), "truth": 60.0}).with_columns(
            prediction=60 + random.normal(0, sd, units)
        )
        for loss, sd in (("mse", 10), ("sharp", 3))
        for seed in range(5)
    )
    row = rulloss.compare(table, metrics=[metric]).row(0, named=True)
    assert (row["verdict"], "3,000 test units, not 100" in row["note"]) == (verdict, verdict == "undecided")


def test_which_costs_are_heavy_tailed():
    heavy = {
        name for name in ("mse", "linear_weighted", "huber", "linex", "nasa_tangent") if find_metric(name).heavy_tailed
    }
    assert heavy == {"linex", "nasa_tangent"}


def test_a_heavy_tailed_interval_is_wider_than_the_largest_units_part():
    """One of 100 units adds 0.99 to the metric, alike under both losses."""
    base = np.ones((5, 100)) + np.random.default_rng(0).normal(0, 0.01, (2, 5, 100))
    base[:, :, 0] += 100
    plain, heavy = (Paired(list(base), [], False, each).difference() for each in (False, True))
    assert plain.high - plain.low < 0.01
    assert heavy.high - heavy.mean == pytest.approx(1.25 * 0.99 * stats.t.ppf(0.975, 99), rel=0.01)


@pytest.mark.parametrize(
    ("low", "high", "verdicts"),
    [
        (-1, 1, ("same", "same")),
        (-1, 5, ("no_gain", "undecided")),
        (-5, 1, ("undecided", "no_gain")),
        (-3, 3, ("undecided",) * 2),
    ],
)
def test_no_gain_is_an_interval_without_a_gain_of_the_margin(low, high, verdicts):
    difference = replace(estimate(np.eye(3)), mean=(low + high) / 2, low=low, high=high)
    assert tuple(inference.verdict(difference, 0.5, 2, lower) for lower in (True, False)) == verdicts


def planted(plan, level, of_units=0.0, of_seeds=0.01, seconds=1.0):
    """Trials with the metrics `level(dataset, loss)`, on a test set of 200 units."""
    random, trials, by_unit = np.random.default_rng(0), {}, {}
    for each in plan.runs:
        loss, seed, scores = each.run.loss.label, each.run.seed, {}
        own = by_unit.setdefault((each.group, loss), stats.zscore(random.normal(size=200)))
        for name, value in level(each.group.dataset, loss).items():
            units = value + of_units * own + of_seeds * (seed - 2) * (loss != "mse")
            scores[name] = Score(units.mean(), units)
        trial = Trial(loss=loss, seed=seed, status=Status.OK, scores=scores, figures={"train_seconds": seconds})
        trials.setdefault(each.group, {}).setdefault(loss, {})[seed] = trial
    return trials


def real(dataset, name):
    return replace(dataset, name=name, request=Request("fleet", time=("time",)))


def pool_plan(*datasets, **study):
    named = {each.name: each for each in datasets}
    defined = {"datasets": list(named), "losses": ["mse", "mae"], "metrics": ["rmse"], "pools": {"ours": list(named)}}
    return make_plan(Study(name="test", **defined | study), named, "cpu")


def test_a_pooled_contrast_is_the_plain_mean_in_per_cent_and_decides_what_no_dataset_does():
    plan = pool_plan(*(real(small_fleet(seed=n), name) for n, name in enumerate("abcd")))
    levels = {"a": (10, 9.7), "b": (10, 9.8), "c": (10, 9.8), "d": (10, 9.9)}
    trials = planted(plan, lambda name, loss: {"rmse": levels[name][loss == "mae"]}, of_units=1.7)
    alone = [between_losses(arms, "mse", plan.metrics, 0.02, False)[0] for arms in trials.values()]
    [row] = pooled(plan, trials)
    assert {each.verdict for each in alone} == {"undecided"}
    assert (row.pool, row.datasets, row.verdict, row.difference) == ("ours", list("abcd"), "better", pytest.approx(-2))
    # Four independent means halve the error.
    assert row.high - row.low == pytest.approx(np.mean([10 * (e.high - e.low) for e in alone]) / 2, rel=0.08)
    levels["d"] = (1000, 990)
    [row] = pooled(plan, planted(plan, lambda name, loss: {"rmse": levels[name][loss == "mae"]}))
    assert row.difference == pytest.approx(-2)


def test_simulated_or_overlapping_data_is_never_pooled():
    one, wind = real(small_fleet(), "one"), real(simulation.series("", 0, hours=1000), "wind")
    renamed = (
        one.rows.filter(pl.col("unit").cast(int) > 8)
        .rename({"input:sensor_1": "input:heat"})
        .with_columns(pl.col("unit") + "b")
    )
    part = replace(one, name="part", rows=renamed, shape=replace(one.shape, inputs=("heat",)))
    calm = real(simulation.series("", 0, hours=1000, seed=1), "calm")
    for pair, cause in (
        ((one, small_fleet(seed=1)), "simulated"),
        ((one, part), "rows in common"),
        ((wind, calm), "same dates"),
    ):
        with pytest.raises(rulloss.UserError, match=cause):
            pool_plan(*pair)
    later = replace(calm, rows=calm.rows.with_columns(pl.col("time") + 1e8))
    assert pool_plan(wind, later).pools == {"ours": ["wind", "calm"]}
    assert pool_plan(one, real(small_fleet(seed=1), "two"), pools={}).pools == {}


def test_auto_chooses_its_seeds_from_the_noise_and_the_time_and_never_from_the_difference():
    def chosen(gap, workers=2, minutes=10, **noise):
        plan = plan_of(small_fleet(), losses=["mse", "mae"], seeds="auto", metrics=["rmse"], minutes=minutes)
        trials = planted(plan, lambda _, loss: {"rmse": 10 + gap * (loss == "mae"), "bias": 0}, **noise)
        return chosen_seeds(plan, trials, workers)[0]

    # The seeds' SD is 0.316 × 1.58 = 0.5, and the margin 0.2: 2.06 × 0.5 / sqrt(27) = 0.198.
    [count] = {chosen(gap, of_seeds=0.316) for gap in (-5, -0.2, 0, 0.1, 3)}
    assert 27 <= count <= 30
    assert chosen(0, of_seeds=0.01) == chosen(0, of_seeds=0.1, of_units=30) == 5
    assert chosen(0, of_seeds=10) == 100
    # A seed's two runs take 12 s, and two workers have 120 s between them.
    assert chosen(0, of_seeds=0.316, seconds=6, minutes=1) == 10


def test_a_study_with_auto_gives_every_loss_the_same_seeds_and_the_same_again(store):
    study = {"losses": ["mse", "mae"], "seeds": "auto", "metrics": ["rmse"], "settings": {"epochs": 2, "folds": 1}}
    first, again = (executed(store, small_fleet(), margin=0.001, minutes=0.02, **study) for _ in range(2))
    [(seeds,)] = query(store, "SELECT DISTINCT runs FROM summary")
    assert (first.trained, again.trained, again.reused) == (2 * seeds, 0, 2 * seeds)
    assert seeds > 5
    assert first.notes == again.notes
    assert first.notes[0].startswith(f"Seeds: {seeds}")
    assert query(store, "SELECT DISTINCT seeds FROM comparisons") == [(seeds,)]
    assert json.loads(first.settings)["seeds"] == "auto"


@pytest.mark.parametrize("options", [["--minutes", 5], ["--seeds", "auto", "--minutes", 0]])
def test_minutes_need_auto(store, capsys, options):
    assert "--minutes is the time" in printed(capsys, store, "run", *options, status=2).err


def advised(levels, defined=None, **noise):
    defined = defined or ordered_study(
        {"losses": list(levels), "metrics": ["rmse", "mae"]}, Overrides(datasets="fleet")
    )
    plan = make_plan(defined, {"fleet": small_fleet()}, "cpu")
    [(group, arms)] = planted(
        plan, lambda _, loss: dict(zip(("rmse", "mae"), levels[loss], strict=True)), **noise
    ).items()
    metrics = [METRICS["rmse"], METRICS["mae"]]
    rows = between_losses(arms, "mse", metrics, 0.02, False)
    return recommend_all(Choice(arms, "mse", metrics, rows, remedy=lambda n: remedies.command(plan, group, arms, n)))


def test_a_recommendation_says_what_a_loss_gains_and_what_it_costs():
    of_rmse, of_mae = advised({"mse": (10, 10), "mae": (10.5, 9), "huber": (10, 9.5)})
    assert (of_mae.loss, of_mae.gain, of_mae.command) == ("mae", pytest.approx(10), None)
    assert of_mae.advice.startswith("Train with mae: 10.0% better than mse")
    assert of_mae.advice.endswith("With it, RMSE is 5.0% worse. Also better: huber.")
    # The seeds' SD is 0.0158, so the interval reaches 2.776 × 0.0158 / sqrt(5) = 0.0196.
    assert (of_rmse.loss, of_rmse.most_gain) == ("mse", pytest.approx(0.196, abs=1e-3))
    assert of_rmse.advice == "Keep mse: no other loss gains more than 0.2%. Worse: mae."


@pytest.mark.parametrize(
    ("options", "noise", "command"),
    [
        ({}, {"of_seeds": 0.316}, "--seeds auto"),
        ({"seeds": "0-1"}, {}, "--seeds auto"),
        ({"seeds": "auto", "minutes": 1}, {"of_seeds": 0.316}, "--seeds 0-2"),
        ({}, {"of_seeds": 0.316, "seconds": 100}, "--seeds 0-2"),
        ({"settings": {"folds": [1], "epochs": [3]}}, {"of_units": 5}, "--set epochs=3,folds=5"),
        ({}, {"of_units": 5}, ""),
    ],
)
def test_an_open_choice_ends_with_the_one_command_that_would_narrow_it(options, noise, command):
    given = Overrides(datasets="fleet", losses="mse,mae", flags=["--store", "my store"], **options)
    advice = advised({"mse": (10, 10), "mae": (10, 10)}, ordered_study("quick", given), **noise)[0]
    if not command:
        assert (advice.command, advice.advice.endswith("More data would narrow that.")) == (None, True)
        return
    assert advice.command.startswith(f"rulloss run --store 'my store' --datasets fleet --losses mse,mae {command}")
    assert advice.advice.endswith(advice.command)
    assert "--minutes" not in shlex.split(advice.command)


def test_from_python_the_command_is_a_call():
    assert advised({"mse": (10, 10), "mae": (10, 10)}, of_seeds=0.316)[0].command == 'rulloss.run(..., seeds="auto")'


def test_a_model_that_loses_to_a_simple_baseline_says_so_first_wherever_it_is_used(store, tmp_path, capsys):
    """Promise 11. One epoch at a tiny rate learns next to nothing."""
    fleet = small_fleet()
    fleet.rows.filter(split="test").rename(lambda name: name.removeprefix("input:")).write_csv(
        new := tmp_path / "new.csv"
    )
    weak = executed(store, fleet, metrics=["rmse"], settings={"epochs": 5, "learning_rate": 0.015, "folds": 1}).study_id
    [(advice,)] = query(store, "SELECT advice FROM recommendations")
    assert advice.startswith("The age baseline wins")
    with pytest.warns(RuntimeWarning, match="The age baseline beats this model on RMSE"):
        saved = rulloss.load("fleet", store=store.root).save(tmp_path / "model")
    for model in ("fleet", saved):
        assert printed(capsys, store, "predict", model, new).err.startswith("The age baseline beats this model")
    executed(store, fleet, metrics=["rmse"])
    assert "baseline" not in printed(capsys, store, "predict", "fleet", new).err
    assert "age baseline" in printed(capsys, store, "predict", studies.results(store, weak)["run_id"][0], new).err


def test_a_series_model_that_loses_only_in_the_last_period_says_so_too(store):
    """Its input tells the target until step 1600. From then on the target wanders, and only its past tells."""
    random, series = np.random.default_rng(0), simulation.series("wind", 0, hours=2000)
    driver = random.normal(size=2000)
    target = np.append(3 * np.abs(np.roll(driver, 1))[:1600], 2 + random.normal(0, 0.1, 400).cumsum())
    rows = series.rows.with_columns(pl.Series("target", target), pl.Series("input:density", driver))
    executed(store, replace(series, rows=rows), metrics=["rmse"], settings={"lead": 1})
    assert query(store, "SELECT cv_rmse_mean < (SELECT min(cv_rmse) FROM baselines) FROM summary") == [(True,)]
    assert query(store, "SELECT advice FROM recommendations")[0][0].startswith(
        "The persistence baseline wins on the test set"
    )
    with pytest.warns(RuntimeWarning, match="The persistence baseline beats this model on RMSE"):
        rulloss.load("wind", store=store.root)
