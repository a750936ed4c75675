"""The forecasting benchmark's peers. Each gives its forecasts of the test period, and the CPU seconds of its fit."""

import logging
import tempfile
import time
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.dataset import INPUT, Shape

LONGEST_SEASON = 168


@dataclass(frozen=True)
class Task:
    grid: pl.DataFrame
    shape: Shape
    validation: int
    test: int
    """The steps at which those periods start."""

    def rmse(self, prediction: ndarray) -> float:
        return float(np.sqrt(np.nanmean((prediction - self.grid["target"].to_numpy()[self.test :]) ** 2)))

    @property
    def lags(self) -> int:
        """Two days, or the longest season up to a week of hours and a step more."""
        usable = [each for each in self.shape.seasons if each <= LONGEST_SEASON]
        return min(max([47, *usable]) + 1, self.validation // 4)

    def numeric(self, names: tuple[str, ...]) -> list[str]:
        return [INPUT + name for name in names if self.grid[INPUT + name].dtype == pl.Float64]


def seasonal_naive(task: Task) -> list[ndarray]:
    filled, lead = task.grid["target"].forward_fill(), task.shape.lead
    backs = (lead + -lead % season for season in task.shape.seasons)
    return [filled.shift(back).to_numpy()[task.test :] for back in [lead, *backs] if back < task.test]


def _table(task: Task, more: bool) -> tuple[ndarray, ndarray, ndarray, list[ndarray]]:
    """The lags less the last value, and the known inputs. `more` adds the level, the other inputs and the calendar."""
    filled, lead = pl.col("target").forward_fill(), task.shape.lead
    columns = [filled.shift(lead + lag) - filled.shift(lead) for lag in range(1, task.lags + 1)]
    columns += [pl.col(name).forward_fill() for name in task.numeric(task.shape.known)]
    if more:
        stamp = pl.from_epoch(pl.col("time").cast(pl.Int64)).dt
        columns += [filled.shift(lead), stamp.hour(), stamp.weekday(), stamp.month()]
        columns += [filled.shift(lead + -lead % season) - filled.shift(lead) for season in task.shape.seasons]
        columns += [pl.col(name).forward_fill().shift(lead) for name in task.numeric(task.shape.inputs)]
    inputs = task.grid.select(each.cast(pl.Float64).alias(str(n)) for n, each in enumerate(columns)).to_numpy()
    last, steps = task.grid.select(filled.shift(lead)).to_numpy()[:, 0], np.arange(len(inputs))
    change = task.grid["target"].to_numpy() - last
    usable = np.isfinite(change) & np.isfinite(inputs[:, task.lags - 1])
    parts = [usable & (steps < task.validation), usable & (steps >= task.validation) & (steps < task.test)]
    return inputs, change, last[task.test :], parts


def ridge(task: Task) -> tuple[ndarray, float]:
    inputs, change, last, (train, validation) = _table(task, more=False)
    started = time.process_time()
    inputs = np.nan_to_num((inputs - np.nanmean(inputs[train], 0)) / np.nanstd(inputs[train], 0).clip(1e-12))
    x, mean = inputs[train], change[train].mean()
    gram, moment = x.T @ x, x.T @ (change[train] - mean)
    penalties = len(x) * np.logspace(-6, 1, 15)
    every = (
        inputs @ np.stack([np.linalg.solve(gram + each * np.eye(len(gram)), moment) for each in penalties], 1) + mean
    )
    best = np.square(every[validation] - change[validation, None]).mean(0).argmin()
    return last + every[task.test :, best], time.process_time() - started


def boosting(task: Task) -> tuple[ndarray, float]:
    import lightgbm

    inputs, change, last, parts = _table(task, more=True)
    started = time.process_time()
    train, validation = (lightgbm.Dataset(inputs[rows], change[rows]) for rows in parts)
    settings = {"learning_rate": 0.05, "feature_fraction": 0.7, "num_threads": 1, "verbosity": -1, "seed": 0}
    settings["min_data_in_leaf"] = int(np.clip(parts[0].sum() // 20, 3, 20))
    model = lightgbm.train(settings, train, 2000, [validation], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return last + model.predict(inputs[task.test :]), time.process_time() - started


def nhits(task: Task) -> tuple[ndarray, float]:
    """With its default size and up to its default 1,000 steps. It forecasts every step to the lead; the last counts."""
    import torch
    from neuralforecast.losses.pytorch import MSE
    from neuralforecast.models import NHITS
    from neuralforecast.tsdataset import TimeSeriesDataset

    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    known, lead = task.numeric(task.shape.known), task.shape.lead
    past = [name for name in task.numeric(task.shape.inputs) if name not in known]
    columns = pl.col("target", *known, *past).forward_fill().backward_fill().fill_null(0)
    table = task.grid.select(
        columns, available_mask=pl.col("target").is_not_null() * 1.0, unique_id=0, ds=pl.row_index()
    )
    dataset = TimeSeriesDataset.from_df(table.rename({"target": "y"}).cast({"ds": pl.Int64}).to_pandas())[0]
    with tempfile.TemporaryDirectory() as folder:
        model = NHITS(
            lead,
            task.lags,
            futr_exog_list=known,
            hist_exog_list=past,
            loss=MSE(),
            scaler_type="robust",
            windows_batch_size=256,
            val_check_steps=50,
            early_stop_patience_steps=4,
            **{
                "accelerator": "cpu",
                "enable_progress_bar": False,
                "logger": False,
                "enable_model_summary": False,
                "default_root_dir": folder,
            },
        )
        started, tested = time.process_time(), len(task.grid) - task.test
        model = model.fit(dataset, val_size=task.test - task.validation, test_size=tested) or model
        seconds = time.process_time() - started
        model.set_test_size(tested + lead - 1)
        return np.asarray(model.predict(dataset, step_size=1)).reshape(-1, lead)[:, -1], seconds
