import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import rulloss
from rulloss.data import simulation
from rulloss.data.sequences import Fold, Sequences
from rulloss.losses.loss import find_loss
from rulloss.models.causal import Causal
from rulloss.study.packs import Room, packs_of
from rulloss.training import diagnostics, runs
from rulloss.training.batching import Batching
from rulloss.training.feed import Feed
from rulloss.training.health import against_constant, best_constant
from rulloss.training.jitter import Jitter
from rulloss.training.labels import with_outliers
from rulloss.training.loop import build
from rulloss.training.objective import Objective
from rulloss.training.optimizer import AdamW
from rulloss.training.recipe import Job, Recipe
from rulloss.training.stack import Stack
from tests.helpers import plan_of, result_of, results_of, small_fleet

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def test_one_seed_gives_every_loss_the_same_weights_batches_and_outliers():
    """Promise 2. Two losses that differ only in name must give the same bits, and another seed other ones."""

    @rulloss.loss
    def twin(prediction, target):
        return (prediction - target).square()

    plan = plan_of(
        small_fleet(), losses=["mse", "twin"], seeds="0-1", settings={"epochs": 3, "outliers": 0.1, "outlier_sides": 2}
    )
    got = {(each.run.loss.label, each.run.seed): result_of(each).prediction for each in plan.runs}
    assert np.array_equal(got["mse", 0], got["twin", 0])
    assert np.array_equal(got["mse", 1], got["twin", 1])
    assert not np.allclose(got["mse", 0], got["mse", 1])


def test_a_run_gives_the_same_bits_whatever_ran_before():
    """Promise 3."""
    plan = plan_of(small_fleet(), losses=["mse", "huber"], seeds="0-1", settings={"epochs": 3})
    forwards = [result_of(each).prediction for each in plan.runs]
    backwards = [result_of(each).prediction for each in reversed(plan.runs)]
    assert np.array_equal(forwards, backwards[::-1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["fleet", "series"])
def test_a_pack_matches_its_runs_and_a_nan_leaves_its_neighbours_untouched(kind, device):
    dataset = small_fleet() if kind == "fleet" else simulation.series("wind", 0.5, hours=2000)
    sweep = {"epochs": 3, "learning_rate": [0.003, 1e30], "clip": [0.5, float("inf")], "outliers": [0, 0.1]}
    plan = plan_of(dataset, losses=["mse", "log_cosh:scale=10"], seeds="0-1", settings=sweep)
    packed = results_of(plan.runs, device)
    for planned, together in zip(plan.runs, packed, strict=True):
        alone = result_of(planned)
        assert together.status == alone.status == ("diverged" if planned.run.recipe.learning_rate > 1 else alone.status)
        if alone.status != "diverged":
            assert together.prediction == pytest.approx(alone.prediction, abs=0.02)
            for name, values in alone.fits[0].epochs.items():
                assert together.fits[0].epochs[name] == pytest.approx(values, rel=0.01, abs=0.01), name
    assert sum(each.status == "diverged" for each in packed) == len(packed) / 2


def test_a_pack_shrinks_until_it_fits_in_memory(monkeypatch):
    real, sizes = runs.fit, []

    def cramped(pack, *arguments):
        sizes.append(len(pack))
        if len(pack) > 2:
            raise torch.OutOfMemoryError
        return real(pack, *arguments)

    monkeypatch.setattr(runs, "fit", cramped)
    plan = plan_of(small_fleet(), seeds="0-4", settings={"epochs": 2, "folds": 1})
    outcomes = results_of(plan.runs)
    assert sizes == [5, 2, 3, 1, 2]
    for planned, outcome in zip(plan.runs, outcomes, strict=True):
        assert outcome.prediction == pytest.approx(result_of(planned).prediction, abs=0.05)


def test_the_optimizer_is_torchs_adamw_after_clipping():
    recipe = Recipe(learning_rate=0.1, weight_decay=0.3, schedule="constant", warmup=0)
    torch.manual_seed(0)
    theirs = torch.randn(1, 20, requires_grad=True)
    ours = AdamW(theirs.detach().clone(), [recipe], 30)
    reference = torch.optim.AdamW([theirs], lr=0.1, betas=(0.9, 0.98), weight_decay=0.3)
    for size in np.geomspace(0.01, 10, 30):
        theirs.grad = size * torch.randn(1, 20)
        assert ours.step(theirs.grad.clone()).item() == pytest.approx(
            torch.nn.utils.clip_grad_norm_(theirs, 1.0).item()
        )
        reference.step()
    assert torch.allclose(ours.weights, theirs, atol=1e-5)


def test_units_laid_end_to_end_predict_as_they_do_alone():
    module = build(plan_of(small_fleet()).runs[0].run, 3, 0)
    first, second = torch.randn(1, 50, 3), torch.randn(1, 7, 3)
    joined = module(torch.cat([first, second], 1), torch.cat([torch.arange(50), torch.arange(7)])[None])
    assert torch.allclose(joined, torch.cat([module(first), module(second)], 1), atol=1e-5)


@pytest.mark.parametrize("layout", [Batching(None, True), Batching(None, False), Batching(30, False)])
def test_an_epoch_holds_every_step_once(layout):
    data = plan_of(small_fleet()).runs[0].group.prepared.problem.fold(0).train
    batches = layout.shuffled(data, 5, 0, np.random.default_rng(0))
    rows = np.concatenate([batch[:, -1] if layout.window else batch.ravel() for batch in batches])
    assert sorted(rows[rows >= 0]) == list(range(len(data.target)))


@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_with_a_stride_an_epoch_holds_one_phase_of_each_unit_and_a_prediction_all(joined, seed):
    random = np.random.default_rng(seed)
    lengths, stride = random.integers(1, 30, 12), int(random.integers(2, 8))
    data, layout = (
        Sequences(np.empty((lengths.sum(), 0)), np.zeros(lengths.sum()), lengths),
        Batching(None, joined, stride),
    )

    def rows_in(batches):
        rows = np.concatenate([batch.ravel() for batch in batches])
        return np.sort(rows[rows >= 0])

    assert rows_in(layout.in_order(data)).tolist() == list(range(lengths.sum()))
    rows = rows_in(layout.shuffled(data, 3, 0, random))
    for start, length in zip(data.starts, lengths, strict=True):
        own = rows[(rows >= start) & (rows < start + length)] - start
        assert own[0] < stride
        assert own.tolist() == list(range(own[0], length, stride))


def test_the_default_model_computes_its_formula_alone_and_stacked():
    torch.manual_seed(0)
    modules, inputs, expected = [Causal(3, 1, 4, 2), Causal(3, 1, 4, 2)], torch.randn(2, 1, 9, 3), []
    for module, [own] in zip(modules, inputs, strict=True):
        state = module.entry(own)
        for lag, block in zip((1, 2), module.blocks, strict=True):
            earlier = torch.cat([torch.zeros(lag, 4), state[:-lag]])
            state = state + 0.5 * torch.nn.functional.silu(block(torch.cat([state, earlier], 1)))
        expected.append(module.exit(state)[:, 0])
        assert torch.allclose(module(own[None])[0], expected[-1], atol=1e-6)
    stacked = Stack(modules, "cpu")(inputs, torch.arange(9).expand(2, 1, 9))
    assert torch.allclose(stacked, torch.stack(expected), atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_runs_folds_learn_in_one_pack_what_they_learn_one_by_one(device, monkeypatch):
    real, sizes = runs.fit, []
    monkeypatch.setattr(runs, "fit", lambda jobs, *rest: sizes.append(len(jobs)) or real(jobs, *rest))
    [planned] = plan_of(small_fleet(), settings={"epochs": 4}).runs
    problem = planned.group.prepared.problem
    [together] = runs.train(problem, [planned.run], device)
    [apart] = runs.train(replace(problem, key="too large to hold", fold_bytes=2**30), [planned.run], device)
    assert sizes == [5, 1, 1, 1, 1, 1]
    for one, other in zip(together.fits, apart.fits, strict=True):
        assert one.prediction == pytest.approx(other.prediction, abs=0.05)
    assert not torch.allclose(
        together.fits[0].weights["exit.weight"], together.fits[1].weights["exit.weight"], atol=0.05
    )


def test_a_worker_prepares_each_fold_once_for_all_the_losses_of_a_study():
    plan, made = plan_of(small_fleet(), losses=["mse", "mae", "huber"], seeds="0-1", settings={"epochs": 1}), []
    real = plan.runs[0].group.prepared.problem
    problem = replace(real, key="counted", make=lambda *which: made.append(which) or real.make(*which))
    for pack in packs_of(plan.runs, Room("cpu", 1)):
        runs.train(problem, [each.run for each in pack.runs], "cpu")
    assert sorted(made) == [(fold, seed) for fold in range(5) for seed in range(2)]


def test_jitter_shifts_each_units_baselines_as_a_whole_and_nothing_else():
    [planned] = plan_of(small_fleet(units=80), settings={"jitter": 0.5}).runs
    fold = planned.group.prepared.problem.fold(0)
    feed = Feed([fold.train], Batching(None, True), "cpu")
    jitter, rows = Jitter([Job(planned.run, fold, 0)], feed), torch.arange(len(fold.train.target))[None, None]
    epochs = []
    for _ in range(2):
        jitter.draw()
        epochs.append((feed.arguments(rows, jitter.at)[0] - feed.arguments(rows)[0])[0, 0].numpy())
    by_unit = epochs[0][fold.train.starts]
    assert epochs[0] == pytest.approx(np.repeat(by_unit, fold.train.lengths, 0), abs=1e-5)
    # Four drifts, four baselines and age.
    assert by_unit.std(0) == pytest.approx([0] * 4 + [0.5] * 4 + [0], abs=0.12)
    assert not np.allclose(*epochs, atol=0.1)


def test_outliers_move_their_share_by_six_sd():
    target = np.tile([1.0, -1.0], 500)
    for sides, moves in ((1, {0, 6}), (2, {-6, 0, 6})):
        moved = with_outliers(target, Recipe(outliers=0.1, outlier_sides=sides), 0) - target
        assert (set(moved), np.count_nonzero(moved)) == (moves, 100)


def test_diagnostics_match_hand_calculations():
    run = replace(plan_of(small_fleet()).runs[0].run, loss=find_loss("tukey:cutoff=10"))
    target = np.append(np.resize([-1.0, 1], 100), np.nan)
    data = Sequences(np.empty((101, 0)), target, np.array([101]))
    objective = Objective([Job(run, Fold(data, None, data, {}, 1.0), 0)], "cpu")
    # 79 errors of 1, one of 4, and 20 beyond the cutoff. The slope is d (1 - (d / 10)²)².
    errors, labels = torch.tensor([[*[1.0] * 79, 4, *[20] * 20, 1e9, 0]]), objective.labels
    output = (labels.target.nan_to_num() + errors).requires_grad_()
    loss, count = objective(output, labels, None, 1)
    pull, norms = torch.autograd.grad(loss, output)[0], torch.tensor([[0.5, 2, 9]])
    taken = diagnostics.Taken(output, pull, loss[:, None], count[:, None], norms)
    got = diagnostics.of_epoch(
        taken, objective.rough_prediction(output, labels), labels.target, objective.scale, torch.ones(1, 1)
    )
    assert {name: value.item() for name, value in got.items() if name != "loss"} == pytest.approx(
        {
            "rmse": np.sqrt(80.95),
            "bias": 4.83,
            "gradient_median": 2,
            "gradient_peak": 9,
            "clipped_share": 2 / 3,
            "zero_gradient_share": 0.2,
            "worst_gradient_share": 4 * 0.84**2 / (4 * 0.84**2 + 79 * 0.99**2),
        },
        rel=1e-4,
    )


def test_best_constants_are_the_mean_the_median_and_the_quantile():
    target = np.random.default_rng(0).lognormal(4, 0.5, 20_000)
    got = [best_constant(find_loss(label).bound(1), target) for label in ("mse", "mae", "pinball:quantile=0.9")]
    assert got == pytest.approx([target.mean(), np.median(target), np.quantile(target, 0.9)], rel=0.005)


@pytest.mark.parametrize(
    ("loss", "learnable", "collapsed"),
    [(0.5, True, False), (0.97, True, True), (0.97, False, False), (2.1, False, True)],
)
def test_collapse_is_judged_against_the_constant_and_the_baselines(loss, learnable, collapsed):
    target = np.tile([1.0, -1.0], 50)
    ratio, verdict = against_constant(rulloss.losses.mse, loss, target, [target * (0.5 if learnable else 0)])
    assert (ratio, verdict) == (pytest.approx(loss, rel=1e-3), collapsed)


def test_neither_mae_on_a_skewed_target_nor_a_run_on_noise_is_collapsed():
    skewed = simulation.series("wind", 1.2, hours=4000)
    noise = replace(skewed, rows=skewed.rows.with_columns(pl.col("target").shuffle(0)))
    assert [result_of(plan_of(each, losses=["mae"]).runs[0]).status for each in (skewed, noise)] == ["ok", "ok"]


def test_tuning_keeps_the_rate_that_is_best_on_validation():
    outcome = result_of(
        plan_of(small_fleet(), settings={"epochs": 5, "folds": 1, "tune": 3, "learning_rate": 1e-4}).runs[0]
    )
    assert [each.learning_rate for each in outcome.candidates] == pytest.approx([1e-4 / 10**0.5, 1e-4, 1e-4 * 10**0.5])
    assert [each.chosen for each in outcome.candidates] == [False, False, True]
    assert outcome.fits[0].validation_loss == min(each.validation_loss for each in outcome.candidates)


def test_amnl_has_about_three_million_parameters_at_its_published_size():
    [planned] = plan_of(small_fleet(), settings={"model": "amnl", "recipe": "published"}).runs
    assert 3e6 < sum(each.numel() for each in build(planned.run, 17, 0).parameters()) < 3.6e6
    assert (planned.run.recipe.epochs, planned.run.recipe.ema, planned.run.recipe.learning_rate) == (300, 0.999, 0.001)


def test_each_of_amnls_switches_changes_what_it_learns():
    switches = [{}, {"attention": False}, {"health": False}, {"rul_weight": 0.75}, {"aids": False}, {"ema": 0}]
    plan = plan_of(
        small_fleet(units=6),
        settings={"model": "amnl", "epochs": 1, "width": 0.05},
        parts=[{"settings": each} for each in switches],
    )
    assert len({result_of(each).prediction.tobytes() for each in plan.runs}) == len(switches)


def test_training_loads_nothing_but_torch_and_numpy():
    code = (
        "import sys, rulloss.losses, rulloss.models, rulloss.scoring.metrics, rulloss.training.runs, benchmarks.gpu; "
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"polars", "pydantic", "scipy", "duckdb", "prefect", "matplotlib"} & set(loaded)
