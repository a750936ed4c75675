import math

import pytest
import torch

from rulloss import losses
from rulloss.errors import UserError
from rulloss.losses.loss import LOSSES, find_loss

ALL = [name for name, each in LOSSES.items() if each.outputs == 1 and not each.per_unit]
"""The others are in test_distributions.py."""
# The loss, its parameters, the prediction, the target, and the value worked out by hand.
BY_HAND = [
    ("mse", {}, 13, 10, 9),
    ("mae", {}, 7, 10, 3),
    *[("linear_weighted", {}, y + 1, y, w) for y, w in ((200, 1), (125, 1), (100, 1.2), (50, 1.6), (25, 1.8), (0, 2))],
    ("exponential_weighted", {}, 52, 50, 4 * (1 + 1 / math.e)),
    ("exponential_weighted", {"floor": 0}, 2, 0, 4),
    ("huber", {}, 4, 0, 8),
    ("huber", {}, -30, 0, 250),
    ("huber", {"delta": 5}, 30, 0, 137.5),
    ("nasa_score", {}, 10, 0, math.e - 1),
    ("nasa_score", {}, 0, 13, math.e - 1),
    ("nasa_score", {}, 80, 0, 100),
    ("nasa_score", {"clip": math.inf}, 80, 0, math.e**8 - 1),
    ("soft_asymmetric", {}, 0, 4, 8),
    ("soft_asymmetric", {}, 4, 0, 16),
    ("nasa_tangent", {}, 10, 0, math.e - 1),
    ("nasa_tangent", {}, 10 * math.log(101) + 20, 0, 100 + 2 * 101),
    ("log_cosh", {}, 2, 0, math.log(math.cosh(2))),
    ("log_cosh", {}, 0, 1000, 1000 - math.log(2)),
    ("pinball", {"quantile": 0.9}, 0, 10, 9),
    ("pinball", {}, 10, 0, 6),
    ("linex", {}, 25, 0, math.e - 2),
    ("linex", {}, 0, 25, 1 / math.e),
    ("cauchy", {}, 20, 0, 200 * math.log(2)),
    ("tukey", {}, 30, 0, 600 * (1 - 27 / 64)),
    ("tukey", {}, 0, 500, 600),
    ("barron", {}, 10, 0, math.sqrt(2) - 1),
    ("barron", {"alpha": 2}, 20, 0, 2),
    ("barron", {"alpha": 0}, 20, 0, math.log(3)),
    ("barron", {"alpha": -2}, 20, 0, 1),
    ("barron", {"alpha": -math.inf}, 20, 0, 1 - math.exp(-2)),
    ("tail_weighted", {"below": -50}, -48, -50, 20),
    ("focal", {}, 5, 0, 5 * (2 / (1 + 1 / math.e) - 1)),
]


def value_and_gradient(name, prediction, target, **parameters):
    prediction = prediction.clone().requires_grad_()
    value = getattr(losses, name)(prediction, target, **parameters)
    return value.detach(), torch.autograd.grad(value.sum(), prediction)[0]


@pytest.mark.parametrize(("name", "parameters", "prediction", "target", "expected"), BY_HAND)
def test_value_matches_a_hand_calculation(name, parameters, prediction, target, expected):
    tensors = (torch.tensor([value], dtype=torch.float64) for value in (prediction, target))
    assert getattr(losses, name)(*tensors, **parameters).item() == pytest.approx(expected)


def test_every_loss_has_a_hand_calculation():
    assert {case[0] for case in BY_HAND} == set(ALL)


@pytest.mark.parametrize("name", ALL)
def test_gradient_matches_finite_differences(name):
    random = torch.Generator().manual_seed(0)
    target = 125 * torch.rand(40, generator=random, dtype=torch.float64)
    prediction = (target + 35 * torch.randn(40, generator=random, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(lambda p: getattr(losses, name)(p, target), prediction)


@pytest.mark.parametrize("name", ALL)
def test_extreme_errors_give_no_nan_and_pull_towards_the_target(name):
    random = torch.Generator().manual_seed(1)
    prediction, target = torch.randn(2, 5000, generator=random).sign() * 10 ** (
        60 * torch.rand(2, 5000, generator=random) - 30
    )
    prediction[:100] = target[:100]
    value, gradient = value_and_gradient(name, prediction, target)
    assert not value.isnan().any()
    assert not gradient.isnan().any()
    assert (value >= -1e-6).all()
    assert (value[:100].abs() <= 1e-6).all()
    assert (gradient * (prediction - target).sign() >= -1e-6).all()


@pytest.mark.parametrize("name", ALL)
def test_shapes_that_would_broadcast_are_refused(name):
    with pytest.raises(ValueError, match="differ in shape"):
        getattr(losses, name)(torch.zeros(3, 1), torch.zeros(3))


def test_the_nasa_score_loses_its_gradient_at_the_clip_and_its_tangent_form_keeps_it():
    error, zero = torch.tensor([46.0, 46.3, -59.9, -60.1, 1e6]), torch.zeros(5)
    assert (value_and_gradient("nasa_score", error, zero)[1] != 0).tolist() == [True, False, True, False, False]
    assert value_and_gradient("nasa_tangent", error, zero)[1][-1].item() == pytest.approx(10.1)


def test_default_lengths_follow_the_scale_and_given_ones_do_not():
    assert find_loss("nasa_score:late=7").parameters(2.0) == {"early": 26, "late": 7, "clip": 100}


def test_a_label_has_one_spelling():
    assert find_loss("soft_asymmetric: beta=2.0, alpha=0.5").label == "soft_asymmetric:beta=2"


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("hubber", "Did you mean 'huber'"),
        ("huber:detla=5", "Did you mean 'delta'"),
        ("huber:delta=-1", "above 0"),
        ("huber:delta=x", "a number"),
        ("huber:5", "name=value"),
    ],
)
def test_a_wrong_label_names_the_mend(label, message):
    with pytest.raises(UserError, match=message):
        find_loss(label)
