"""What rulloss is measured against. Each returns the CPU seconds of a run and its RMSE."""

import logging
import time
import warnings
from pathlib import Path

import lightning
import numpy as np
import rul_datasets
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from benchmarks import nasa
from rulloss.models.lstm import Lstm
from rulloss.status import Status
from rulloss.training.feed import Feed
from rulloss.training.loop import Fit, build
from rulloss.training.optimizer import rate_factors
from rulloss.training.runs import RunResult
from rulloss.training.stack import Stack

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.simplefilter("ignore")


class Regression(lightning.LightningModule):
    """Mean squared error, with outputs scaled to the targets' mean and SD as rulloss's are."""

    def __init__(self, module: nn.Module, targets: np.ndarray, optimizers: object) -> None:
        super().__init__()
        self.module, self.centre, self.spread, self.made = (
            module,
            float(targets.mean()),
            float(targets.std()),
            optimizers,
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs) * self.spread + self.centre

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        known = ~batch[1].isnan()
        return (self(batch[0])[known] - batch[1][known]).square().mean()

    def configure_optimizers(self) -> object:
        return self.made


def _fit(model: Regression, loader: DataLoader, epochs: int, clip: float | None) -> None:
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    lightning.Trainer(accelerator="cpu", max_epochs=epochs, gradient_clip_val=clip, **quiet).fit(model, loader)


def rul_datasets_lstm(subset: str) -> tuple[float, float]:
    """Two layers of 64 on windows of 30, batches of 256, 10 epochs. Its one-off preparation is not timed."""
    reader = rul_datasets.CmapssReader(int(subset[-1]), window_size=30, operation_condition_aware_scaling=True)
    data = rul_datasets.RulDataModule(reader, batch_size=256)
    data.prepare_data()
    data.setup()
    torch.manual_seed(0)
    started = time.process_time()
    module = Lstm(14, 64, 2, 30)
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].mT)
    model = Regression(
        module, np.concatenate(reader.load_split("dev")[1]), torch.optim.Adam(module.parameters(), 0.003)
    )
    _fit(model, data.train_dataloader(), 10, None)
    with torch.no_grad():
        errors = torch.cat([model(inputs).clamp(0, 125) - truth for inputs, truth in data.test_dataloader()])
    return time.process_time() - started, float(errors.square().mean().sqrt())


def ours_under_lightning(data: Path, subset: str) -> tuple[float, float]:
    """One fit of the same model, inputs and recipe on all training engines, with padded batches and no diagnostics."""
    problem, run, rmse = nasa.problem(data, subset, folds=1)
    started, recipe, fold = time.process_time(), run.recipe, problem.fold(0)
    stride, steady = recipe.stride, slice(*fold.train.steady)
    arrays = (torch.as_tensor(each, dtype=torch.float32) for each in (fold.train.inputs, fold.train.target))
    units = list(zip(*(each.split(fold.train.lengths.tolist()) for each in arrays), strict=True))

    def padded(batch: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        phases = torch.randint(stride, (len(batch),)).tolist()
        inputs, target = (
            pad_sequence([each[phase::stride] for each, phase in zip(part, phases, strict=True)], True, fill)
            for part, fill in zip(zip(*batch, strict=True), (0, np.nan), strict=True)
        )
        inputs[..., steady] += recipe.jitter * torch.randn_like(inputs[:, :1, steady])
        return [inputs, target]

    module = build(run, fold.train.inputs.shape[1], run.seed)
    loader = DataLoader(units, recipe.batch_size, shuffle=True, collate_fn=padded)
    optimizer = torch.optim.AdamW(
        module.parameters(), recipe.learning_rate, (0.9, recipe.beta2), weight_decay=recipe.weight_decay
    )
    factors = [*rate_factors(recipe, recipe.epochs * len(loader)), 0]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factors.__getitem__)
    model = Regression(module, fold.train.target, ([optimizer], [{"scheduler": schedule, "interval": "step"}]))
    _fit(model, loader, recipe.epochs, recipe.clip)
    stack = Stack([module], "cpu", stride)
    prediction = stack.predict(Feed([fold.test], stack.batching, "cpu"))[0, :-1].numpy() * model.spread + model.centre
    return time.process_time() - started, rmse(RunResult([Fit(Status.OK, {}, 0, 0, prediction=prediction)]))[0]
