"""The built-in losses of several outputs or whole units, against SciPy and by hand."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from rulloss import losses
from rulloss.losses.loss import LOSSES, find_loss
from rulloss.losses.readout import read, rough_point

SEVERAL = [name for name, each in LOSSES.items() if each.outputs != 1]
LEVELS = torch.tensor([0.01, 0.05, 0.3, 0.5, 0.8, 0.99], dtype=torch.float64)


def drawn(name, seed=0, count=60, size=1.0):
    random = torch.Generator().manual_seed(seed)
    prediction = size * torch.randn(count, find_loss(name).outputs, generator=random, dtype=torch.float64)
    target = torch.rand(count, generator=random, dtype=torch.float64) * (1 if name == "histogram" else 4)
    censored = {"censored": torch.arange(count) % 3 == 0} if LOSSES[name].takes_censored else {}
    return prediction, target, censored


def softplus(values):
    return np.logaddexp(0, values)


FAMILIES = {
    "gaussian": lambda a, b: stats.norm(a, softplus(b) + 0.01),
    "student_t": lambda a, b: stats.t(4, a, softplus(b) + 0.01),
    "weibull": lambda a, b: stats.weibull_min(1 + 3 * softplus(b), -0.02, softplus(a) + 0.01),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FAMILIES)
def test_a_likelihood_its_lower_bound_and_its_quantiles_are_scipys(name, seed):
    prediction, target, given = drawn(name, seed)
    family, function = FAMILIES[name](*prediction.numpy().T), getattr(losses, name)
    expected = -np.where(given["censored"], family.logsf(target), family.logpdf(target))
    usual = expected < 400
    assert function(prediction, target, **given).numpy()[usual] == pytest.approx(expected[usual], rel=1e-6, abs=1e-7)
    exact = ~given["censored"]
    assert torch.equal(function(prediction, target)[exact], function(prediction, target, **given)[exact])
    assert pytest.approx(family.ppf(LEVELS[:, None]), abs=1e-4) == function.quantile(prediction, LEVELS).numpy().T


@pytest.mark.parametrize("freedom", [1, 2.5, 30])
def test_student_t_has_any_freedom(freedom):
    prediction, target, _ = drawn("student_t")
    family = stats.t(freedom, prediction[:, 0], softplus(prediction[:, 1].numpy()) + 0.01)
    value = losses.student_t(prediction, target, freedom=freedom, censored=target >= 0)
    assert value.numpy() == pytest.approx(-family.logsf(target), rel=1e-3)


def test_quantiles_are_steps_out_from_the_median_and_never_cross():
    # Each step is 0.3 ln 2. A target of 0.1 lies above the five lower quantiles and below the four upper ones.
    step, levels = 0.3 * np.log(2), np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])
    by_hand = [*levels[:5] * (0.1 + step * np.arange(4, -1, -1)), *(1 - levels[5:]) * (step * np.arange(1, 5) - 0.1)]
    assert losses.quantiles(torch.zeros(1, 9), torch.tensor([0.1])).item() == pytest.approx(np.mean(by_hand))
    wild = losses.quantiles.quantile(drawn("quantiles", size=30)[0], torch.linspace(0.001, 0.999, 200).double())
    assert (wild.diff() >= -1e-12).all()


def test_a_histogram_is_the_cross_entropy_with_a_bump_or_the_mass_above_a_bound():
    mass, edges = np.array([0.1, 0.2, 0.3, 0.4]), np.array([-0.5, 0, 0.5, 1, 1.5])
    prediction, target = torch.tensor(np.log(mass) / 4).expand(3, 4), torch.tensor([0.4, 0.75, 1.0]).double()
    bump = np.diff(stats.norm(0.4, 0.75 * 0.5).cdf(edges))
    value = losses.histogram(prediction, target, censored=torch.tensor([False, True, True]))
    assert value.tolist() == pytest.approx([-bump @ np.log(mass) / bump.sum(), -np.log(0.15 + 0.4), -np.log(0.4)])
    family = stats.rv_histogram((mass, edges), density=False)
    assert losses.histogram.quantile(prediction, LEVELS)[0].numpy() == pytest.approx(family.ppf(LEVELS))
    assert losses.histogram.point(prediction)[0].item() == pytest.approx(mass @ [0, 0.25, 0.75, 1])


def test_monotonic_adds_each_rise_within_a_unit_and_none_into_its_padding():
    prediction, target = torch.tensor([[5.0, 7, 3], [1, 4, 99]]), torch.tensor([[5.0, 4, 3], [1, 0, 0]])
    mask = torch.tensor([[True, True, True], [True, True, False]])
    value = losses.monotonic(prediction, target, mask, weight=2)
    assert value[mask].tolist() == [0, 9 + 2 * 4, 0, 0, 16 + 2 * 9]
    assert torch.autograd.gradcheck(lambda p: losses.monotonic(p, target, mask), prediction.double().requires_grad_())


def test_a_distribution_predicts_the_mean_of_what_lies_under_the_cap():
    output, one = torch.tensor([[3.0, float(np.log(np.expm1(0.99)))]]), torch.ones(1)
    point, *knots = read(find_loss("gaussian").made(1), output, 0 * one, one, 3.0)[0].tolist()
    assert point == pytest.approx(3 - stats.norm.pdf(0), abs=0.01)
    assert knots == pytest.approx(3 + special.ndtri([0.05, 0.5, 0.95]), abs=1e-5)


@pytest.mark.parametrize("name", SEVERAL)
def test_gradient_matches_finite_differences(name):
    prediction, target, censored = drawn(name, count=12)
    assert torch.autograd.gradcheck(lambda p: getattr(losses, name)(p, target, **censored), prediction.requires_grad_())


@pytest.mark.parametrize("name", SEVERAL)
def test_extreme_values_give_a_finite_loss_and_gradient(name):
    random, outputs = torch.Generator().manual_seed(1), find_loss(name).outputs
    values = torch.randn(5000, outputs + 1, generator=random).sign() * 10 ** (
        24 * torch.rand(5000, outputs + 1, generator=random) - 12
    )
    prediction, target = values[:, 1:].clone().requires_grad_(), values[:, 0]
    value = getattr(losses, name)(prediction, target, **drawn(name, count=5000)[2])
    assert value.isfinite().all()
    assert torch.autograd.grad(value.sum(), prediction)[0].isfinite().all()
    assert not getattr(losses, name).quantile(prediction.detach(), LEVELS.float()).isnan().any()


@pytest.mark.parametrize("name", SEVERAL)
def test_each_works_in_a_loop_of_ones_own_and_refuses_one_output(name):
    function, target = getattr(losses, name), 0.5 + 0.15 * torch.special.ndtri((torch.arange(200) + 0.5) / 200)
    outputs = torch.zeros(find_loss(name).outputs, requires_grad=True)
    optimizer = torch.optim.Adam([outputs], 0.03)
    for _ in range(300):
        optimizer.zero_grad()
        function(outputs.expand(200, -1), target).mean().backward()
        optimizer.step()
    assert function.quantile(outputs, torch.tensor([0.159, 0.5, 0.841])).tolist() == pytest.approx(
        [0.35, 0.5, 0.65], abs=0.03
    )
    with pytest.raises(ValueError, match="differ in shape"):
        function(target, target)


@pytest.mark.parametrize("name", SEVERAL)
def test_training_is_followed_by_the_median_or_the_losss_own_point(name):
    made = (loss := find_loss(name)).made(1.0)
    output = torch.randn(20, loss.outputs, generator=torch.Generator().manual_seed(0))
    wanted = made.point(output) if made.point else made.quantile(output, torch.tensor([0.5]))[:, 0]
    torch.testing.assert_close(rough_point(made, output), wanted)
