"""The stress map: which cells each loss breaks in, and its grade."""

import numpy as np

from rulloss.evaluation.results import Trials
from rulloss.evaluation.trials import Arm, finished, mean_of
from rulloss.records import Grade, StressCell
from rulloss.status import Status
from rulloss.study.plan import Group

DEGRADED = 1.5
GRADES = {"excellent": 0.1, "good": 0.3, "poor": 1.0}


def maps(trials: Trials) -> dict[Group, list[Group]]:
    """Each unstressed group, with all the cells of its map."""
    cells = [group for group in trials if group.variant.cell]
    return {
        calm: [cell for cell in cells if (cell.dataset, cell.variant.base) == (calm.dataset, calm.variant.base)]
        for calm in cells
        if not calm.variant.stressed
    }


def breaks(arm: Arm, calm: Arm) -> dict[int, bool]:
    """By seed."""
    limit = DEGRADED * mean_of(calm, "rmse")
    return {seed: arm[seed].status.broken or arm[seed].value("rmse") > limit for seed in finished(arm)}


def _cell_row(group: Group, loss: str, arm: Arm, calm: Arm) -> StressCell:
    cell, statuses = group.variant.cell, [trial.status for trial in arm.values()]
    assert cell is not None
    broke = any(breaks(arm, calm).values())
    outcome = next(
        (status for status in (Status.DIVERGED, Status.COLLAPSED) if status in statuses), "degraded" if broke else "ok"
    )
    return StressCell(
        dataset=group.dataset,
        variant=group.variant.name,
        base_variant=group.variant.base,
        loss=loss,
        stress=cell.kind,
        rate_factor=cell.rate_factor,
        clipped=cell.clipped,
        outliers=cell.outliers,
        outlier_sides=cell.sides,
        rmse=mean_of(arm, "rmse"),
        rmse_ratio=mean_of(arm, "rmse") / mean_of(calm, "rmse"),
        bias=mean_of(arm, "bias"),
        broken=broke,
        outcome=outcome,
    )


def stress_tables(trials: Trials) -> tuple[list[StressCell], list[Grade]]:
    all_cells, grades = [], []
    for calm, groups in maps(trials).items():
        for loss, unstressed in trials[calm].items():
            arms = {group: arm for group in groups if finished(arm := trials[group].get(loss, {}))}
            if calm not in arms:
                continue
            cells = [_cell_row(group, loss, arm, unstressed) for group, arm in arms.items()]
            share = _share(cells)
            statuses = [trial.status for arm in arms.values() for trial in arm.values()]
            all_cells += cells
            grades.append(
                Grade(
                    dataset=calm.dataset,
                    variant=calm.variant.base,
                    loss=loss,
                    grade=next(grade for grade, most in GRADES.items() if share <= most),
                    cells=len(cells),
                    broken_share=share,
                    rate_broken_share=_share([cell for cell in cells if cell.stress != "outliers"]),
                    outlier_broken_share=_share([cell for cell in cells if cell.stress == "outliers"]),
                    diverged=statuses.count(Status.DIVERGED),
                    collapsed=statuses.count(Status.COLLAPSED),
                    unstressed_rmse=mean_of(unstressed, "rmse"),
                )
            )
    return all_cells, grades


def _share(cells: list[StressCell]) -> float:
    return sum(cell.broken for cell in cells) / len(cells) if cells else np.nan
