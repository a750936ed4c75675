"""A trained run that stands alone: its weights, its preparation, its guards and its interval."""

import json
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rulloss.data import fills, guard
from rulloss.data.dataset import INPUT, PATHS, Dataset
from rulloss.data.guard import Seen
from rulloss.data.kinds import kind_of
from rulloss.data.steps import as_stamps
from rulloss.engine.intervals import from_errors, with_interval
from rulloss.engine.own_code import is_as_trained, loss_of, model_of
from rulloss.errors import UserError, unknown
from rulloss.losses.loss import Loss, Made
from rulloss.losses.readout import uses_anchor
from rulloss.models.model import Model
from rulloss.scoring.calibration import Calibration
from rulloss.status import Status
from rulloss.storage import cautions, datasets, first_release, parquet, repair, runs, studies
from rulloss.storage.readers.files import as_given, name_of
from rulloss.storage.requests import accepted
from rulloss.storage.runs import RunFile
from rulloss.storage.sources.source import SOURCES
from rulloss.storage.store import Store
from rulloss.training.applying import outputs_of, read_again, restored, restored_loss
from rulloss.training.stack import Stack

SAVED_FORMAT = 1
_ABOUT = "model.json"


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    run_id: str
    _about: RunFile
    _model: Model
    _weights: list[dict[str, Tensor]]
    _loss: Loss | None
    """If it has several outputs."""
    _lives: pl.DataFrame | None = None
    caution: str = ""
    """That a simple baseline beats it, if one does."""
    threshold: float | None = None
    """A unit is due when its prediction falls to this. It comes from a study with a cost rate."""
    rule: str = ""
    """That in words, with what it saves."""
    _stacks: dict[int, tuple[Stack, Made | None]] = field(default_factory=dict, init=False)
    _applying: ClassVar = threading.Lock()
    """A module is switched to evaluation while it predicts, and torch's random numbers belong to the process."""

    @property
    def dataset(self) -> str:
        return self._about.dataset["dataset"]

    @property
    def cap(self) -> float | None:
        return self._about.cap

    @property
    def loss(self) -> str:
        return self._about.loss

    def __repr__(self) -> str:
        about = self._about
        fits = len(self._weights) if kind_of(_dataset_of(about)).has_rul else 1
        model = f"The mean of {fits} fits of {about.model}" if fits > 1 else about.model
        return f"{model} trained on {self.dataset} with {self.loss}, seed {about.seed} (run {self.run_id})"

    def _apply(
        self, fold: int, inputs: np.ndarray, lengths: np.ndarray, every_step: bool, anchor: np.ndarray | None = None
    ) -> np.ndarray:
        about, weights = self._about, self._weights[fold]
        with self._applying:
            if fold not in self._stacks:
                seed, stride = (
                    about.fit_seeds[fold] if about.fit_seeds else about.seed,
                    int(about.recipe.get("stride", 1)),
                )
                stack = restored(self._model, about.built_with, seed, weights, inputs.shape[1], stride)
                self._stacks[fold] = stack, restored_loss(self._loss, about.scale, weights) if self._loss else None
            stack, made = self._stacks[fold]
            output, origin = outputs_of(stack, inputs, lengths, every_step), weights["target.centre"]
        if anchor is not None and (self._loss is None or uses_anchor(self._loss)):
            anchor = anchor if every_step else anchor[np.cumsum(lengths) - 1]
            origin = origin + torch.as_tensor(anchor / about.scale, dtype=origin.dtype)
        with self._applying:
            scaled = read_again(made, output, origin, weights["target.spread"], about.cap and about.cap / about.scale)
        columns = scaled.numpy().astype(np.float64) * about.scale
        if about.cap is not None:
            columns[:, 0] = columns[:, 0].clip(0, about.cap)
        return columns

    def predict(
        self,
        data: Any,
        /,
        *,
        level: float = 0.9,
        every_step: bool = False,
        rename: Any = (),
        date_format: str = "",
        decimal: str = "",
        missing: Any = (),
        sheet: Any = (),
        where: Any = (),
        unit: str = "",
        unit_from: str = "",
        events: Any = None,
        join: Any = None,
    ) -> pl.DataFrame:
        """Each unit's RUL at its last row, or a series' steps after its last value, with an interval at that level.

        `data` is a data frame or a path, or a fleet's list of paths, in the form that the dataset was ingested in.
        `events` and `join` are by default the files of that ingest.
        """
        if not 0 < level < 1:
            raise UserError(f"The level must be between 0 and 1, such as 0.9, not {level}.")
        if not is_as_trained(self._model, self._about, self._weights[0]):
            raise UserError(
                f"The model {self._model.name} has changed since it was trained, or a value that it uses has."
            )
        about, given, dataset = self._about, as_given(data), _dataset_of(self._about)
        named = {"rename": rename, "date_format": date_format, "decimal": decimal, "missing": missing}
        options = {name: accepted(name, v) for name, v in (named | {"sheet": sheet, "where": where}).items() if v}
        of_fleets = {"unit": unit or None, "unit_from": unit_from or None, "events": events, "join": join}
        for name, value in ((name, value) for name, value in of_fleets.items() if value is not None):
            if dataset.request.kind != "fleet":
                raise UserError(f"--{name.replace('_', '-')} is for a fleet of your own, which {dataset.name} is not.")
            options[name] = accepted(name, value)
        inputs = about.preparations[-1]["layout"]["inputs"]
        rows = SOURCES[dataset.request.kind].new_records(given, dataset, inputs, options)
        steps = self.for_rows(rows, name_of(given), level, every_step).drop("expected")
        steps = steps.select(pl.exclude("life", "failed"), "^life$", "^failed$")
        if self.threshold is not None:
            steps = steps.with_columns(due=pl.any_horizontal(pl.col("prediction") <= self.threshold, "^failed$"))
        return steps.with_columns(as_stamps(pl.col("time"))) if dataset.shape.dated else steps

    def for_rows(self, rows: pl.DataFrame, name: str, level: float = 0.9, every_step: bool = False) -> pl.DataFrame:
        """For rows as a dataset has them. Times stay numbers, and `expected` is the RMSE on like held-out steps."""
        about, dataset = self._about, _dataset_of(self._about)
        seen, last = Seen(**about.seen or {}), about.preparations[-1]
        guard.refuse_unlike(rows := fills.blanked_beyond(rows, seen.ranges), seen, dataset, name)
        if self._lives is not None:
            guard.refuse_cut_lives(rows, self._lives, dataset.shape.step, name)
        steps = kind_of(dataset).predict(rows, about.preparations, self._apply, every_step)
        floor = None if about.cap is None and (rows["target"] < 0).any() else last.get("floor", 0)
        steps = with_interval(steps, Calibration(**about.calibration or {}), level, floor, about.cap)
        # Further digits are single precision's noise, but a level far from 0 takes some of its own.
        digits = 7 + int(np.log10(max(1, abs(last.get("mean", 0)) / about.scale / 100)))
        return steps.with_columns(pl.col("prediction", "low", "high").round_sig_figs(min(digits, 15)))

    def save(self, folder: str | os.PathLike[str], /) -> Path:
        """To a new folder, or over a model saved before. It gets no code, no pickle, no unit's id and no path."""
        target, names = Path(folder).expanduser(), (_ABOUT, runs.WEIGHTS)
        if target.exists() and not (target.is_dir() and (is_saved(target) or not any(target.iterdir()))):
            raise UserError(f"{target} holds something other than a saved model. Choose another folder.")
        described: dict[str, Any] = {**self._about.dataset, "source": ""}
        described["request"] = {k: v for k, v in described["request"].items() if k not in PATHS}
        about = {"format": SAVED_FORMAT, "run_id": self.run_id, "caution": self.caution}
        about |= {"threshold": self.threshold, "rule": self.rule}
        about |= asdict(replace(self._about, dataset=described))
        try:
            target.mkdir(parents=True, exist_ok=True)
        except (NotADirectoryError, PermissionError) as error:
            raise UserError(f"The folder {target} can't be made: {error.strerror}.") from None
        with tempfile.TemporaryDirectory(dir=target) as drafts:
            (Path(drafts) / _ABOUT).write_text(json.dumps(about))
            runs.write_weights(Path(drafts), self._weights)
            # Without this file it is no model, so one that was half replaced can't be loaded.
            (target / _ABOUT).unlink(missing_ok=True)
            for name in reversed(names):
                shutil.move(Path(drafts) / name, target / name)
        return target


def _dataset_of(about: RunFile) -> Dataset:
    return datasets.described(about.dataset, pl.DataFrame())


def is_saved(folder: Path) -> bool:
    return (folder / _ABOUT).is_file() and (folder / runs.WEIGHTS).is_file()


def from_folder(folder: Path) -> Predictor:
    if not is_saved(folder := folder.expanduser()):
        raise UserError(f"{folder} is not a saved model: it has no {_ABOUT} and {runs.WEIGHTS}.")
    head = json.loads((folder / _ABOUT).read_bytes()) if repair.is_whole(folder / _ABOUT) else {}
    if head.get("format", 0) > SAVED_FORMAT:
        raise UserError(f"{folder} was saved by a newer rulloss. Upgrade rulloss.")
    about, weights = RunFile.read(folder / _ABOUT), runs.read_weights(folder)
    if about.calibration is None:
        raise UserError(f"{folder} has no calibration. Load its run from the store, and save it again.")
    said = {name: head[name] for name in ("caution", "threshold", "rule") if name in head}
    return Predictor(head.get("run_id", ""), about, model_of(about, weights), weights, loss_of(about, weights), **said)


def _completed(store: Store, about: RunFile) -> RunFile:
    """A run of the first release, with what later ones store."""
    dataset = _dataset_of(about)
    preparations = [first_release.with_settings(each, dataset) for each in about.preparations]
    about, now = replace(about, preparations=preparations), datasets.load_if_whole(store, dataset.name)
    if now and (now.checksum, now.request) == (dataset.checksum, dataset.request):
        with suppress(UserError):
            return replace(about, seen=asdict(guard.seen_in(SOURCES[now.request.kind].for_study(now, now.name))))
    ranges = first_release.ranges_of(about.preparations[0], dataset)
    categories = {INPUT + name: values for name, values in about.preparations[0]["layout"]["inputs"].items() if values}
    return replace(about, seen=asdict(Seen(ranges, categories, [*ranges, *categories])))


def from_run(store: Store, run_id: str, study_ids: list[str]) -> Predictor:
    """The studies are those that may have judged it."""
    folder = store.run(run_id)
    about, weights = RunFile.read(folder / "run.json"), runs.read_weights(folder)
    if about.status != Status.OK:
        raise UserError(
            f"The run {run_id} {about.status}, so its predictions mean nothing. Choose one whose status is ok."
        )
    about = _completed(store, about) if about.seen is None else about
    if about.calibration is None:
        lead = about.preparations[-1]["layout"].get("lead", 0)
        calibration = from_errors(parquet.read(folder / "predictions.parquet"), about.cap, lead)
        about = replace(about, calibration=asdict(calibration))
    dataset, lives = _dataset_of(about), None
    has_files = dataset.shape.logged or dataset.request.join
    if (guard.starts_on_record(dataset) or has_files) and (now := datasets.load_if_whole(store, dataset.name)):
        lives = guard.lives_in(now) if guard.starts_on_record(dataset) and guard.starts_on_record(now) else None
        if now.shape.logged == dataset.shape.logged:
            # The same rows may have been ingested again from elsewhere, and that log is the one that goes on.
            request = about.dataset["request"] | {name: getattr(now.request, name) for name in PATHS}
            about = replace(about, dataset=about.dataset | {"request": request})
    caution = cautions.caution(store, run_id, study_ids)
    # A later study of the same run need not have had a cost rate.
    policy = studies.policy_of(store, run_id, store.study_ids() if study_ids else [])
    return Predictor(run_id, about, model_of(about, weights), weights, loss_of(about, weights), lives, caution, *policy)


def _recommended(store: Store, dataset: str) -> Predictor | None:
    if (study_id := studies.latest_with(store, dataset)) is None:
        if dataset in store.dataset_files():
            raise UserError(f"No study of {dataset} has completed. Train one with `rulloss run --datasets {dataset}`.")
        return None
    if (run_id := studies.recommended_runs(store, study_id).get(dataset)) is None:
        advice = studies.table(store, study_id, "recommendations").filter(dataset=dataset)["advice"]
        raise UserError(
            f"The latest study of {dataset}, {study_id}, recommends no model. {''.join(advice.head(1))} "
            "To use one of its runs or an earlier one all the same, give that run's id."
        )
    return from_run(store, run_id, [study_id])


def find_predictor(store: Store, what: str) -> Predictor:
    """A dataset's recommended model, or else a saved model's folder, or a run by as much of its id as tells it."""
    in_store = store.exists()
    if in_store and (recommended := _recommended(store, what)):
        return recommended
    if is_saved(Path(what)) or os.sep in what:
        return from_folder(Path(what))
    if len(found := runs.starting_with(store, what) if in_store and what else []) == 1:
        return from_run(store, found[0], store.study_ids())
    if not in_store:
        raise UserError(f"'{what}' is no saved model, and there is no store at {store.root}.")
    guess = "" if found else f" {unknown('dataset', what, store.dataset_files())}"
    raise UserError(
        f"{len(found) or 'No'} stored runs have the id '{what}'.{guess} Find a run with: "
        'rulloss sql "SELECT run_id, dataset, loss, seed FROM results"'
    )
