"""All that a report is made from. It is stored data alone, so a report can be written again at any time."""

from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from rulloss.records import StudyState
from rulloss.scoring.events import EVENT_SCORES, event_title
from rulloss.scoring.metrics import METRICS
from rulloss.scoring.replacement import COST_RATE, cost_title
from rulloss.status import Status
from rulloss.wording import listed

MAX_DRAWN_SECTIONS, MAX_DRAWN_SEEDS, MAX_DRAWN_BREAKS, MAX_POINTS = 12, 10, 6, 2000
ACROSS_FOLDS = "single fits, on all that each did not train on (for a fleet, within 1.2 caps of failure)"


@dataclass(frozen=True)
class Findings:
    study: StudyState
    tables: dict[str, pl.DataFrame]
    """The study's part of each view. `epochs` and `predictions` hold only the runs that are drawn."""
    losses: list[str]
    """All of the study's, so that each keeps its colour in every part of the report."""

    def __getitem__(self, view: str) -> pl.DataFrame:
        return self.tables[view]

    def of(self, **keys: str) -> "Findings":
        """Each table that has these columns is narrowed to these values."""
        narrowed = {
            name: table.filter(True, **{key: value for key, value in keys.items() if key in table.columns})
            for name, table in self.tables.items()
        }
        return replace(self, tables=narrowed)

    def sections(self) -> list[tuple[str, str]]:
        """Each dataset and variant that is not stressed."""
        return self["recommendations"].select("dataset", "variant").unique(maintain_order=True).rows()

    @property
    def across_folds(self) -> bool:
        """For one dataset and variant."""
        return bool(self["summary"]["cv_rmse_mean"].count())

    @property
    def test_figures(self) -> str:
        """For one dataset and variant, what the metrics without cv_ are of."""
        if (fits := max(self["summary"]["fits_averaged"].drop_nulls(), default=1)) > 1:
            return f"the test set, as the mean of each run's {fits} fits predicts it"
        if not self.across_folds:
            return "the test set"
        return "the last period, by the last fit" if "series" in self["study_datasets"]["kind"] else "whole lives"

    @property
    def unit(self) -> str:
        return next(iter(self["study_datasets"]["target_unit"]), None) or "target's unit"


def metric_title(name: str) -> str:
    if name.partition(":")[0] in EVENT_SCORES:
        return event_title(name)
    if name.partition(":")[0] == COST_RATE:
        return cost_title(name)
    return METRICS[name].title if name in METRICS else f"{name} cost"


def heading(dataset: str, variant: str) -> str:
    return dataset if variant == "default" else f"{dataset}, {variant.replace('stress=none', 'shortened recipe')}"


def compared_sections(found: Findings) -> list[tuple[str, str]]:
    """A section of one loss, such as an ablation, has nothing to set side by side, unless it is all there is."""
    several = set(found["comparisons"].filter(factor="loss").select("dataset", "variant").rows())
    return [key for key in found.sections() if key in several] or found.sections()


def _fallback(found: Findings) -> list[tuple[str, str]]:
    """What the fits made of the sensors, unless all read them in full. It is the same for every loss."""
    chosen = found["results"].drop_nulls("fits_sensors").unique("seed").sort("seed")
    counts = Counter(name for names in chosen["fits_sensors"] for name in names)
    if not counts.keys() - {"history"}:
        return []
    on_age, fits = counts["near_age"] + counts["none"], counts.total()
    words = f"They help little: {on_age} of {fits} fits fall back on age. " if on_age > fits / 2 else ""
    choices = listed([f"{name} ({count})" for name, count in counts.most_common()])
    return [("Sensors", f"{words}Within its own training units, each fit chose how to read them: {choices}.")]


def _points(found: Findings) -> list[tuple[str, str]]:
    """For one dataset and variant. A cost rate is followed by the rule for the loss that it recommends."""
    points = []
    for metric, title, loss, words in found["recommendations"].select("metric", "title", "loss", "advice").rows():
        rules = found["policies"].filter(pl.col("loss") == (loss or ""), metric=metric)["rule"]
        points += [(title, words), *(("Rule", rule) for rule in rules)]
    return points + _fallback(found)


def advice(found: Findings) -> list[tuple[tuple[str, str], str, list[tuple[str, str]]]]:
    """For each section, its title and the recommendation for each metric."""
    sections = []
    for dataset, variant in compared_sections(found):
        points = _points(found.of(dataset=dataset, variant=variant))
        if len(cells := found["stress_cells"].filter(dataset=dataset, variant=variant)):
            graded = found["stability"].filter(dataset=dataset, variant=cells["base_variant"][0])
            by_grade = {grade: graded.filter(grade=grade)["loss"] for grade in ("excellent", "good", "poor")}
            points.append(
                ("Stability", " ".join(f"{g.capitalize()}: {', '.join(v)}." for g, v in by_grade.items() if len(v)))
            )
        sections.append(((dataset, variant), heading(dataset, variant), points))
    return sections


def pooled_sections(found: Findings) -> list[tuple[str, pl.DataFrame]]:
    """Each with its title."""
    return [
        (heading(f"Pooled over {part['pool'][0]}", part["variant"][0]), part)
        for part in found["pooled"].partition_by("pool", "variant")
    ]


def drawn_sections(found: Findings) -> list[tuple[str, str]]:
    return compared_sections(found)[:MAX_DRAWN_SECTIONS]


def drawn_runs(results: pl.DataFrame, sections: list[tuple[str, str]]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The runs whose epochs are needed, and those whose predictions are."""
    keys = pl.DataFrame(sections, ["dataset", "variant"], orient="row").cast(pl.String)
    ordered = results.sort("seed", maintain_order=True)
    sound = ordered.filter(pl.col("status").is_in([Status.OK, Status.COLLAPSED])).join(
        keys, ["dataset", "variant"], maintain_order="left"
    )
    by_loss = ["dataset", "variant", "loss"]
    curves = sound.filter(pl.int_range(pl.len()).over(by_loss) < MAX_DRAWN_SEEDS)
    return pl.concat([curves, broken_examples(ordered)]).unique(["run_id", *by_loss]), sound.unique(
        by_loss, keep="first"
    )


def thinned(steps: pl.DataFrame) -> pl.DataFrame:
    return steps.gather_every(len(steps) // MAX_POINTS + 1)


def broken_examples(results: pl.DataFrame) -> pl.DataFrame:
    """For each dataset and loss, the broken run under the mildest rate."""
    broken = results.drop_nulls("cause").sort("learning_rate", "outliers", "seed", "clip", "loss")
    firsts = broken.unique(["dataset", "loss"], keep="first", maintain_order=True)
    return firsts.filter(pl.int_range(pl.len()).over("dataset") < MAX_DRAWN_BREAKS)
