"""Losses with weights of their own, on whole units, of several outputs, or told of censoring, as they are trained."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

import rulloss
from rulloss.data import simulation
from rulloss.errors import UserError
from rulloss.losses.loss import LOSSES
from rulloss.storage import reports, studies
from rulloss.training import loop
from tests.helpers import analysed, executed, new_rows, plan_of, result_of, results_of, small_fleet

QUICK = {"epochs": 25, "folds": 1}


def test_a_plain_loss_that_looks_one_step_back_is_refused_with_the_form_to_use():
    @rulloss.loss
    def falling(prediction, target):
        return (prediction - target) ** 2 + nn.functional.pad(prediction.diff(dim=-1).relu(), (1, 0))

    with pytest.raises(UserError, match=r"per_unit=True"):
        plan_of(small_fleet(), losses=["falling"])


def test_a_plain_loss_with_a_parameter_that_would_not_be_trained_is_refused_until_that_is_fixed():
    weight = nn.Parameter(torch.ones(()))

    @rulloss.loss
    def weighted(prediction, target):
        return weight * (prediction - target) ** 2

    with pytest.raises(UserError, match=r"nn\.Module class"):
        plan_of(small_fleet(), losses=["weighted"])
    weight.requires_grad_(False)
    assert plan_of(small_fleet(), losses=["weighted"]).runs


def test_a_losss_own_parameter_learns_the_error_of_each_fit_and_is_shown():
    @rulloss.loss
    class Learnt(nn.Module):
        def __init__(self, start=1.0):
            super().__init__()
            self.log_sd = nn.Parameter(torch.tensor(start))

        def forward(self, prediction, target):
            return ((prediction - target) / self.log_sd.exp()) ** 2 / 2 + self.log_sd

    # On age alone the error soon settles.
    study = {"losses": ["Learnt:start=2"], "settings": {"sensors": "none"}}
    plan = plan_of(small_fleet(), **study)
    fits = result_of(plan.runs[0]).fits
    sds = [fit.weights["loss:log_sd"].exp().item() for fit in fits]
    # It starts at 7. Each batch weighs the same in training, and each step in the RMSE.
    assert sds == pytest.approx([fit.epochs["rmse"][-40:].mean() for fit in fits], rel=0.1)
    assert len(set(sds)) == 5
    [row] = analysed(small_fleet(), **study)["results"]
    assert json.loads(row["loss_parameters"]) == {"start": 2, "log_sd": pytest.approx(np.log(sds).mean())}


class Padded(nn.Module):
    def __init__(self, n_inputs, n_outputs=1):
        super().__init__()
        self.exit = nn.Linear(n_inputs, n_outputs)

    def forward(self, inputs):
        return self.exit(inputs).squeeze(-1)


@pytest.mark.parametrize("settings", [{}, {"model": "Padded", "stride": 2, "holdout": 0.25}])
def test_a_loss_on_whole_units_gets_one_unit_to_a_row_in_order(settings):
    rulloss.model(Padded)
    seen = []

    @rulloss.loss(per_unit=True)
    def watched(prediction, target, mask):
        return (prediction - target) ** 2

    plan = plan_of(small_fleet(), losses=["watched", "mse"], settings={"epochs": 3, "cap": 1000} | settings)
    real = LOSSES["watched"].function
    spying = replace(LOSSES["watched"], function=lambda *given: seen.append(given[1:]) or real(*given))
    spied = replace(plan.runs[0], run=replace(plan.runs[0].run, loss=replace(plan.runs[0].run.loss, definition=spying)))
    own, plain = result_of(spied), result_of(plan.runs[1])
    stride, rows = (
        plan.runs[0].run.recipe.stride,
        [pair for each in seen if each[0].shape[1] > 1 for pair in zip(*each, strict=True)],
    )
    assert len(rows) > 30
    for target, mask in rows:
        assert target.isfinite().all()
        assert (mask.int().diff() <= 0).all()
        assert (target[mask].diff() == -stride).all()
        assert not mask.any() or target[mask][-1] < stride
    assert own.prediction == pytest.approx(plain.prediction, abs=0.01)
    if settings:
        assert own.fits[0].epochs["validation_loss"] == pytest.approx(plain.fits[0].epochs["validation_loss"], rel=0.05)


def test_monotonic_predictions_rise_less():
    plan = plan_of(
        small_fleet(), losses=["mse", "monotonic:weight=30"], settings={"stride": 1, "folds": 1, "epochs": 60}
    )
    within = np.diff(plan.runs[0].group.prepared.answers.unit) == 0
    plain, smooth = (np.diff(result_of(each).prediction)[within].clip(0).mean() for each in plan.runs)
    assert smooth < plain / 2


def half_censored():
    fleet = small_fleet()
    gone = (pl.col("split") == "train") & (pl.col("unit").cast(int) % 2 == 0)
    rows = fleet.rows.filter(~gone | (pl.col("time") <= 60)).with_columns(pl.when(~gone).then("target"))
    return replace(fleet, rows=rows)


@pytest.mark.parametrize(("censoring", "bounds"), [("all", True), ("cap", False), ("none", False)])
def test_censored_marks_the_cap_and_unfinished_lives_whose_target_is_then_the_time_seen(censoring, bounds, monkeypatch):
    seen, real = [], loop.Objective
    monkeypatch.setattr(loop, "Objective", lambda *given: seen.append(real(*given)) or seen[-1])
    result_of(
        plan_of(half_censored(), losses=["gaussian"], settings={"epochs": 1, "folds": 1, "censoring": censoring}).runs[
            0
        ]
    )
    objective, train = seen[-1], seen[-1].jobs[0].fold.train
    given = (objective.labels.given * objective.spread + objective.centre)[0, :-1].numpy()
    unfinished = np.isfinite(train.at_least)
    assert given == pytest.approx(np.where(unfinished & bounds, train.at_least, train.target), abs=1e-3)
    expected = ((train.target >= 125) & (censoring != "none")) | (unfinished & bounds)
    assert np.array_equal(objective.labels.censored[0, :-1], expected)


def test_every_loss_starts_from_the_same_weights_and_a_pack_may_mix_them():
    names = ["mse", "gaussian", "student_t", "weibull", "quantiles", "histogram", "monotonic"]
    plan = plan_of(small_fleet(), losses=names, settings={"epochs": 2})
    first, *others = (loop.build(each.run, 9, 0).state_dict() for each in plan.runs)
    assert all(torch.equal(other[name][: len(value)], value) for other in others for name, value in first.items())
    for together, planned in zip(results_of(plan.runs), plan.runs, strict=True):
        assert together.prediction == pytest.approx(result_of(planned).prediction, abs=0.02)


def two_outputs(spread):
    @rulloss.loss(
        outputs=2, point=0, quantile=lambda p, levels: p[..., :1] + spread(p[..., 1:]) * torch.special.ndtri(levels)
    )
    def mine(prediction, target):
        mean, sd = prediction[..., 0], spread(prediction[..., 1])
        return ((mean - target) / sd) ** 2 / 2 + sd.log()


@pytest.mark.parametrize(
    ("loss", "kind", "settings"),
    [
        ("mine", "fleet", {"model": "Padded"}),
        ("mine", "series", {}),
        ("weibull", "fleet", {"sensors": "near_age", "folds": 5}),
        ("histogram", "fleet", {"sensors": "near_age"}),
        ("quantiles", "series", {"folds": 3}),
        ("student_t", "fleet", {"model": "cnn", "epochs": 2}),
    ],
)
def test_a_saved_model_of_several_outputs_predicts_what_its_run_stored(store, tmp_path, loss, kind, settings):
    rulloss.model(Padded), two_outputs(torch.exp)
    dataset = small_fleet(20) if kind == "fleet" else simulation.series("wind", 0.5, hours=3000)
    study_id = executed(store, dataset, losses=[loss], settings=QUICK | settings).study_id
    saved = rulloss.load(studies.results(store, study_id)["run_id"][0], store=store.root).save(tmp_path / "model")
    again, stored = (
        rulloss.load(saved).predict(new_rows(dataset), every_step=True),
        rulloss.sql("FROM predictions", store=store.root),
    )
    if kind == "series":
        # A test period's first steps are forecast without the model's state of those before.
        stored = stored[3:]
        again = stored.select(time="timestamp").join(again, "time", maintain_order="left")
    assert again["prediction"].to_numpy() == pytest.approx(stored["prediction"].to_numpy(), abs=0.01)
    assert 0.83 < stored["truth"].is_between(again["low"], again["high"]).mean() < 0.99
    if loss == "mine":
        two_outputs(nn.functional.softplus)
        with pytest.raises(UserError, match="needs the loss mine as it was"):
            rulloss.load(saved)


def test_a_loss_of_several_outputs_trains_alike_in_any_unit():
    two_outputs(nn.functional.softplus)
    fleet = small_fleet()
    seconds = replace(
        fleet, rows=fleet.rows.with_columns(pl.col("time", "target") * 4096), shape=replace(fleet.shape, cap=125 * 4096)
    )
    hours, scaled = (result_of(plan_of(each, losses=["mine"], settings=QUICK).runs[0]) for each in (fleet, seconds))
    assert scaled.prediction / 4096 == pytest.approx(hours.prediction, abs=0.01)


def test_a_model_of_one_output_is_told_what_to_change_and_a_window_model_takes_no_whole_units():
    @rulloss.model
    def narrow(n_inputs):
        return Padded(n_inputs)

    with pytest.raises(UserError, match="gaussian needs 2 outputs.*n_outputs=1"):  # noqa: RUF043
        plan_of(small_fleet(), losses=["mse", "gaussian"], settings={"model": "narrow"})
    with pytest.raises(UserError, match="trains on single windows"):
        plan_of(small_fleet(), losses=["monotonic"], settings={"model": "lstm"})
    with pytest.raises(UserError, match="Try crps"):
        plan_of(small_fleet(), metrics=["gaussian"])


def squares(prediction, target):
    return (prediction[..., 0] - target) ** 2 + prediction[..., 1] ** 2


def unmasked(prediction, target, mask):
    return (prediction - target) ** 2 + (prediction - target).abs().mean(1, keepdim=True)


def across_units(prediction, target, mask):
    return (prediction - target) ** 2 * (1 + prediction.mean(0).abs())


@pytest.mark.parametrize(
    ("function", "form", "message"),
    [
        (squares, {"outputs": 2}, "say which is the prediction"),
        (squares, {"outputs": 2, "point": 1}, "does not follow the target"),
        (squares, {"outputs": 2, "point": lambda p: p}, "take away the prediction's last axis"),
        (squares, {"outputs": 2, "quantile": lambda p, levels: p[..., :1] - levels}, "fall as their level rises"),
        (squares, {"outputs": 3, "quantile": lambda p, levels: p}, "a value for each level"),
        (squares, {"output": 2}, "Did you mean 'outputs'"),
        (squares, {"point": 0}, "has one output"),
        (squares, {"per_unit": True}, r"must take \(prediction, target, mask\)"),
        (unmasked, {"per_unit": True}, "changes with the padding"),
        (across_units, {"per_unit": True}, "each unit on its own"),
    ],
)
def test_a_faulty_form_is_refused_before_training(function, form, message):
    with pytest.raises(UserError, match=message):
        rulloss.loss(**form)(function)
        plan_of(small_fleet(), losses=[function.__name__])


def test_they_appear_in_the_stress_map_the_shapes_and_the_calibration_figure(store):
    names, stress = ["mse", "gaussian", "histogram", "monotonic"], {"rate_factors": [1], "outliers": [0.1]}
    study = {"losses": names, "stress": stress, "metrics": ["crps"], "settings": {"epochs": 10}}
    found = reports.load_findings(store, executed(store, small_fleet(), **study).study_id)
    for view in ("stability", "loss_shapes", "calibration"):
        assert found[view]["loss"].unique(maintain_order=True).to_list() == names
    shapes = dict(
        found["loss_shapes"].group_by("loss").agg(pl.col("error").get(pl.col("contribution").arg_min())).rows()
    )
    assert shapes == pytest.approx(dict.fromkeys(names, 0), abs=0.11)
    pictures = {each.name for section in reports.write(store, found).sections for each in section.pictures}
    assert {"calibration", "stress-map", "loss-shapes"} <= pictures


def test_a_loss_may_sample_and_may_refuse_a_target_below_0(store):
    def gamma(prediction):
        return torch.distributions.Gamma(*(1 + nn.functional.softplus(prediction)).unbind(-1))

    def sampled(prediction, levels):
        return gamma(prediction).sample((30,)).quantile(levels, 0).movedim(0, -1)

    @rulloss.loss(outputs=2, scaling="positive", point=lambda p: gamma(p).mean, quantile=sampled)
    def positive(prediction, target):
        return -gamma(prediction).log_prob(target + 0.01)

    @rulloss.loss
    def noisy(prediction, target):
        return (prediction - target - torch.randn_like(target)) ** 2

    study_id = executed(store, fleet := small_fleet(20), losses=["positive", "noisy"], settings=QUICK).study_id
    assert set(studies.table(store, study_id, "loss_shapes")["loss"]) == {"positive", "noisy"}
    model = rulloss.load(studies.results(store, study_id).filter(loss="positive")["run_id"][0], store=store.root)
    assert model.predict(new_rows(fleet)).equals(model.predict(new_rows(fleet)))
