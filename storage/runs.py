"""Runs in the store: one folder each, which arrives whole by a rename and never changes."""

import errno
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.torch
from torch import Tensor

from rulloss.data.sequences import Answers
from rulloss.models.model import with_outputs
from rulloss.parameters import Settings
from rulloss.scoring.assessment import LEVELS, SUMS, Assessment, Uncertainty
from rulloss.scoring.calibration import Calibration
from rulloss.status import Status
from rulloss.storage import parquet, repair
from rulloss.storage.datasets import describe
from rulloss.storage.schema import QUANTILES
from rulloss.storage.store import Damaged, Store
from rulloss.study.plan import Plan, Planned
from rulloss.training.loop import Fit
from rulloss.training.recipe import fit_seed
from rulloss.training.runs import RunResult

WEIGHTS, LOWEST, SUMS_FILE = "weights.safetensors", "lowest.parquet", "sums.parquet"


@dataclass(frozen=True)
class RunFile:
    """run.json. The lists go by fold."""

    status: Status
    seconds: float
    fold_statuses: list[Status]
    learning_rates: list[float]
    losses_over_constant: list[float]
    dataset: dict[str, Any]
    """As `datasets.describe` gives it."""
    model: str
    model_settings: Settings
    recipe: Settings
    loss: str
    seed: int
    scale: float
    cap: float | None
    preparations: list[dict[str, Any]]
    seen: dict[str, Any] | None = None
    n_inputs: int = 0
    witness: list[float] | None = None
    model_code: str = ""
    """The first release stored this in place of the three above."""
    fit_seeds: list[int] | None = None
    """In the first release, each was the run's."""
    has_lives: bool = False
    outputs: int = 1
    scaling: str = "standard"
    loss_witness: list[float] | None = None
    learnt: dict[str, Any] | None = None
    calibration: dict[str, Any] | None = None
    """A `Calibration`. A run that diverged has none, nor has one of the first release."""
    curves: list[tuple[list[float], list[float]]] | None = None
    """`below` and `by_tenth` of each `Assessment`."""

    @property
    def built_with(self) -> Settings:
        return with_outputs(self.model_settings, self.outputs)

    @classmethod
    def read(cls, file: Path) -> "RunFile":
        try:
            stored = json.loads(file.read_bytes())
            stored |= {"status": Status(stored["status"]), "fold_statuses": list(map(Status, stored["fold_statuses"]))}
            return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise Damaged(file) from None


def _about(plan: Plan, planned: Planned, result: RunResult) -> RunFile:
    run, prepared, used = planned.run, planned.group.prepared, plan.datasets[planned.group.dataset]
    return RunFile(
        status=result.status,
        seconds=result.seconds,
        fold_statuses=[fit.status for fit in result.fits],
        learning_rates=[fit.learning_rate for fit in result.fits],
        losses_over_constant=[fit.loss_over_constant for fit in result.fits],
        dataset=describe(used.dataset),
        model=run.model.name,
        model_settings=run.model_settings,
        recipe=asdict(run.recipe),
        loss=run.loss.label,
        seed=run.seed,
        scale=prepared.problem.scale,
        cap=prepared.problem.cap,
        preparations=result.preparations,
        seen=asdict(used.seen),
        n_inputs=prepared.n_inputs,
        witness=result.witness,
        fit_seeds=[fit_seed(run.seed, fold) for fold in range(len(result.fits))],
        has_lives=bool(len(result.lowest)),
        outputs=run.loss.outputs,
        scaling=run.loss.definition.scaling,
        loss_witness=result.loss_witness,
        learnt=result.learnt,
        calibration=asdict(own.calibration) if (own := result.uncertainty) else None,
        curves=[(each.below, each.by_tenth) for each in own.assessments] if own else None,
    )


def _steps(answers: Answers, prediction: np.ndarray) -> pl.DataFrame:
    names = pl.Series(answers.names, dtype=pl.String).gather(answers.unit)
    steps = {
        "unit": names if answers.series is None else answers.series,
        "step": answers.step,
        "truth": answers.truth,
        "prediction": prediction,
    }
    if answers.timestamp is not None:
        steps["timestamp"] = answers.timestamp
    if cells := answers.cells:
        steps |= {"fold": cells.fit[answers.unit], "split": pl.Series(cells.split).gather(answers.unit)}
    return pl.DataFrame(steps)


def _tables(planned: Planned, result: RunResult) -> dict[str, pl.DataFrame]:
    prepared = planned.group.prepared
    by_fold = [
        pl.DataFrame(fit.epochs).with_row_index("epoch", 1).with_columns(fold=fold)
        for fold, fit in enumerate(result.fits)
    ]
    tested = _steps(prepared.answers, result.prediction).with_columns(scored=prepared.answers.weight > 0)
    tables = {"epochs": pl.concat(by_fold, how="diagonal"), "predictions": tested}
    if prepared.cv:
        tables["cv_predictions"] = _steps(prepared.cv(planned.run.seed), result.cv_prediction)
    if result.uncertainty and (quantiles := result.uncertainty.quantiles):
        levels = LEVELS.round(2).tolist()
        # To a thousandth of the scale or finer, by a power of two. That takes a quarter of the room.
        grain = 2.0 ** np.floor(np.log2(prepared.problem.scale / 1000))
        values = (np.rint(quantiles.values / grain) * grain).clip(
            prepared.answers.floor, prepared.problem.cap or np.inf
        )
        columns = {name: values[:, levels.index(level)] for name, level in QUANTILES.items()}
        tables["quantiles"] = tested[quantiles.steps].drop("scored").with_columns(**columns)
    return tables | ({"tuning": pl.DataFrame(result.candidates)} if result.candidates else {})


def _sums(uncertainty: Uncertainty) -> pl.DataFrame:
    return pl.concat(
        pl.DataFrame(dict(zip(SUMS, each.sums, strict=True))).with_columns(assessment=place)
        for place, each in enumerate(uncertainty.assessments)
    )


def _uncertainty(folder: Path, about: RunFile) -> Uncertainty | None:
    if not (about.calibration and about.curves):
        return None
    parts = parquet.read(folder / SUMS_FILE).partition_by("assessment")
    assessments = [Assessment(p.select(SUMS).to_numpy().T, *own) for p, own in zip(parts, about.curves, strict=True)]
    return Uncertainty(assessments, Calibration(**about.calibration))


def write_weights(folder: Path, by_fold: list[dict[str, Tensor]]) -> None:
    named = {f"{fold}/{name}": value for fold, weights in enumerate(by_fold) for name, value in weights.items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(named))


def read_weights(folder: Path) -> list[dict[str, Tensor]]:
    """By fold."""
    if not repair.is_whole(folder / WEIGHTS):
        raise Damaged(folder / WEIGHTS)
    folds: dict[int, dict[str, Tensor]] = {}
    for key, value in safetensors.torch.load((folder / WEIGHTS).read_bytes()).items():
        fold, _, name = key.partition("/")
        folds.setdefault(int(fold), {})[name] = value
    return [folds[fold] for fold in sorted(folds)]


def save(store: Store, plan: Plan, planned: Planned, result: RunResult) -> None:
    try:
        with store.writing(store.run(planned.run_id)) as folder:
            for view, table in _tables(planned, result).items():
                rows = parquet.checked(view, table.with_columns(run_id=pl.lit(planned.run_id)), "scored")
                parquet.write(folder / f"{view}.parquet", rows)
            if len(result.lowest):
                parquet.write(folder / LOWEST, pl.DataFrame({"lowest": result.lowest}))
            if result.uncertainty:
                parquet.write(folder / SUMS_FILE, _sums(result.uncertainty))
            write_weights(folder, [fit.weights for fit in result.fits])
            (folder / "run.json").write_text(json.dumps(asdict(_about(plan, planned, result))))
    except OSError as error:
        # The same run is there already: another study got there first, or it was trained again on purpose.
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def exists(store: Store, run_id: str) -> bool:
    return store.run(run_id).is_dir()


def load(store: Store, run_id: str) -> RunResult:
    """All that its scores need."""
    if damaged := repair.damage_in_run(store, run_id):
        raise Damaged(damaged)
    folder = store.run(run_id)
    about, table = RunFile.read(folder / "run.json"), parquet.read(folder / "epochs.parquet").drop("run_id", "epoch")
    if table["validation_loss"].count() == 0:
        table = table.drop("^validation_.*$")
    epochs = [{c.name: c.to_numpy() for c in part} for part in table.partition_by("fold", include_key=False)]
    fits = list(map(Fit, about.fold_statuses, epochs, about.learning_rates, about.losses_over_constant))

    def predicted(view: str) -> np.ndarray:
        return parquet.read(folder / f"{view}.parquet")["prediction"].to_numpy(writable=True)

    across = predicted("cv_predictions") if len(fits) > 1 else np.empty(0)
    lowest = parquet.read(folder / LOWEST)["lowest"].to_numpy() if about.has_lives else np.empty(0)
    return RunResult(
        fits,
        about.seconds,
        about.preparations,
        learnt=about.learnt or {},
        prediction=predicted("predictions"),
        cv_prediction=across,
        lowest=lowest,
        uncertainty=_uncertainty(folder, about),
    )


def starting_with(store: Store, start: str) -> list[str]:
    return [run_id for run_id in store.run_ids() if run_id.startswith(start)]
