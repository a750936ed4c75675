import pytest

from rulloss.errors import UserError
from tests.helpers import plan_of, result_of, small_fleet

HEAD = "import torch\nimport rulloss\nfrom torch import nn\n"
MODEL = """
@rulloss.model
class Mine(nn.Module):
    def __init__(self, n_inputs, width=8):
        super().__init__()
        self.layer = {layer}
        self.exit = nn.Linear(width, 1)

    def forward(self, x):
        return {output}
"""
GRU = MODEL.format(layer="nn.GRU(n_inputs, width, batch_first=True)", output="self.exit(self.layer(x)[0])[..., 0]")


def loss(body, name="mine"):
    return (
        f"\n@rulloss.loss\ndef {name}(prediction, target, *, power=2):\n    d = prediction - target\n    "
        f"return {body}\n"
    )


def plan_with(tmp_path, source, **study):
    (file := tmp_path / "mine.py").write_text(HEAD + source)
    return plan_of(small_fleet(units=8), plugins=[file], **study)


def test_a_users_loss_and_model_train(tmp_path):
    plan = plan_with(
        tmp_path,
        loss("d.abs() ** power") + GRU,
        losses=["mine:power=1.5"],
        settings={"model": "Mine", "width": 4, "epochs": 40},
    )
    [fit] = result_of(plan.runs[0]).fits
    assert fit.epochs["rmse"][-1] < 0.8 * fit.epochs["rmse"][0]
    assert fit.weights["exit.weight"].shape == (1, 4)


def test_editing_a_loss_changes_its_runs_and_no_others(tmp_path):
    def ids(body):
        return [
            each.run_id
            for each in plan_with(tmp_path, loss(body) + loss("d**4", "other"), losses=["mse", "other", "mine"]).runs
        ]

    assert [old == new for old, new in zip(ids("d.abs()"), ids("2 * d.abs()"), strict=True)] == [True, True, False]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (loss("(d**2).mean()"), "one value per element"),
        (loss("d.abs().sqrt()"), "not finite at a prediction of"),
        (loss("d.detach() ** 2"), "no gradient"),
        (loss("(d > 0) * 1.0 + 0 * d"), "no gradient"),
        (loss("d**2 / d.abs().mean()"), "each element on its own"),
        (loss("d"), "Check its sign"),
        (loss("d**2").replace("(prediction, target", "(target, prediction"), "Swap the two"),
        (loss("undefined"), "failed at line 8: NameError"),
        (loss("d", name="mse"), "'mse' is built in"),
        ("def broken(:", "SyntaxError"),
        ("x = 1", "registers nothing"),
        ("raise SystemExit(3)", "failed at line 4: SystemExit"),
        ("import threading\nlock = threading.Lock()" + loss("lock and d**2"), "can't be sent to a worker"),
    ],
)
def test_a_faulty_loss_is_refused_before_training(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        plan_with(tmp_path, source, losses=["mine"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            MODEL.format(
                layer="nn.Conv1d(n_inputs, width, 3, padding=1)", output="self.exit(self.layer(x.mT).mT)[..., 0]"
            ),
            "looks ahead",
        ),
        (GRU.replace(", batch_first=True", ""), "mixes the units"),
        (GRU.replace("[..., 0]", ""), r"to \[3, 40\], but gave \[3, 40, 1\]"),
        (GRU.replace("[..., 0]", "[..., 0].detach()"), "no gradient"),
        (GRU.replace("[..., 0]", "[..., 0] / 0"), "not finite"),
        (GRU.replace("[..., 0]", "[..., 0].sigmoid().add_(1)"), "inplace operation"),
    ],
)
def test_a_faulty_model_is_refused_before_training(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        plan_with(tmp_path, source, settings={"model": "Mine"})


def test_a_model_and_a_loss_that_have_limits_beyond_the_data_train(tmp_path):
    by_position = "self.exit(self.layer(torch.arange(x.shape[1])) + x[..., :1])[..., 0]"
    source = MODEL.format(layer="nn.Embedding(290, width)", output=by_position)
    source += loss("torch.ones(500)[d.abs().long()] * d**2")
    [planned] = plan_with(tmp_path, source, losses=["mine"], settings={"model": "Mine", "epochs": 60}).runs
    assert result_of(planned).witness
