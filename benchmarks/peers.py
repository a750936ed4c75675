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
from rulloss.training.loop import build
from rulloss.training.optimizer import rate_factors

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


def ours_under_lightning(data: Path, subset: str, seeds: int) -> tuple[float, float]:
    """The same model, inputs and recipe, with padded batches and no diagnostics."""
    problem, rmse = nasa.problem(data, subset)
    started, errors = time.process_time(), []
    for seed in range(seeds):
        run, fold = nasa.run(seed=seed), problem.fold(0)
        recipe, lengths = run.recipe, fold.train.lengths.tolist()
        units = list(
            zip(
                *(
                    torch.as_tensor(a, dtype=torch.float32).split(lengths)
                    for a in (fold.train.inputs, fold.train.target)
                ),
                strict=True,
            )
        )

        def padded(batch: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
            return [
                pad_sequence(list(part), True, fill)
                for part, fill in zip(zip(*batch, strict=True), (0, np.nan), strict=True)
            ]

        module, loader = (
            build(run, fold.train.inputs.shape[1]),
            DataLoader(units, recipe.batch_size, shuffle=True, collate_fn=padded),
        )
        optimizer = torch.optim.AdamW(
            module.parameters(), recipe.learning_rate, (0.9, recipe.beta2), weight_decay=recipe.weight_decay
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, [*rate_factors(recipe, recipe.epochs * len(loader)), 0].__getitem__
        )
        model = Regression(module, fold.train.target, ([optimizer], [{"scheduler": schedule, "interval": "step"}]))
        _fit(model, loader, recipe.epochs, recipe.clip)
        with torch.no_grad():
            tested = model(pad_sequence(torch.as_tensor(fold.test.inputs).split(fold.test.lengths.tolist()), True))
        errors.append(rmse(tested[torch.arange(tested.shape[1]) < torch.as_tensor(fold.test.lengths)[:, None]].numpy()))
    return (time.process_time() - started) / seeds, float(np.mean(errors))
