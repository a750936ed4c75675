"""What a report says and in what order, whatever form it then takes."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from io import BytesIO

import matplotlib

from rulloss.report import tables
from rulloss.report.figures import PLOTS, Scope
from rulloss.report.findings import Findings, advice, drawn_sections, heading, pooled_sections
from rulloss.report.style import RC
from rulloss.report.tables import ReportTable

DPI = 150


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    slug: str
    """It starts the names of its files."""
    points: list[tuple[str, str]] = field(default_factory=list)
    tables: list[ReportTable] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    warnings: list[str]
    changes: list[tuple[str, str]]
    advice: list[Section]
    sections: list[Section]
    notes: list[str]


def pictures(found: Findings, scope: Scope) -> list[Picture]:
    drawn = []
    with matplotlib.rc_context(RC):
        for plot in PLOTS:
            if plot.scope == scope and (figure := plot.draw(found)):
                figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
                # The layout is settled, and each save would otherwise draw the figure twice.
                figure.set_layout_engine(None)
                figure.savefig(png := BytesIO(), format="png", dpi=DPI, metadata={"Software": None})
                figure.savefig(svg := BytesIO(), format="svg", dpi=2 * DPI, metadata={"Date": None})
                caption = plot.caption.replace("{test}", found.test_figures)
                drawn.append(Picture(plot.name, caption, png.getvalue(), svg.getvalue()))
    return drawn


def claim_tallies(found: Findings) -> list[tuple[str, str]]:
    return [
        (
            part["claim"][0],
            f"{part['statement'][0]}: "
            + ", ".join(f"{v} in {n}" for v, n in Counter(part["verdict"]).most_common())
            + f" of {len(part)} settings.",
        )
        for part in found["claims"].partition_by("claim")
    ]


def document(found: Findings) -> Document:
    study, slugs = found.study, Counter[str]()

    def slug(title: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80] or "data"
        slugs[stem] += 1
        return stem if slugs[stem] == 1 else f"{stem}--{slugs[stem]}"

    drawn = drawn_sections(found)
    sections = [Section(title, slug(title), tables=[tables.pooled(rows)]) for title, rows in pooled_sections(found)]
    if found["recommendations"]["dataset"].n_unique() > 1:
        sections.insert(0, Section("All datasets", slug("all"), tables=[tables.side_by_side(found)]))
    if len(live := found["live_errors"]):
        sections.insert(0, Section("Forecast log", slug("forecast log"), tables=[tables.live_errors(live)]))
    for dataset in found["summary"]["dataset"].unique(maintain_order=True):
        own = found.of(dataset=dataset)
        whole = Section(
            f"{dataset}: stability and shapes",
            slug(f"{dataset} stability"),
            [],
            tables.of_dataset(own),
            pictures(own, "dataset"),
        )
        by_variant = [
            Section(
                heading(*key),
                slug(heading(*key)),
                tables=tables.of_variant(own.of(variant=key[1])),
                pictures=pictures(own.of(variant=key[1]), "variant") if key in drawn else [],
            )
            for key in own.sections()
        ]
        sections += [whole, *by_variant] if len(own["stability"]) else [*by_variant, whole]
    if len(found["claims"]):
        claims = Section("Claims", slug("published"), claim_tallies(found), [tables.claims(found)])
        sections.insert(0 if study.name == "claims" else len(sections), claims)
    description = json.loads(study.settings).get("description", "")
    counts = f"{study.trained} runs trained and {study.reused} reused, on {study.device}. " if study.device else ""
    return Document(
        title=study.name,
        subtitle=f"{counts}{study.started_at:%Y-%m-%d %H:%M} UTC, study {study.study_id}.",
        warnings=study.warnings,
        changes=[(row["dataset"] or "All", row["change"]) for row in found["changes"].iter_rows(named=True)],
        advice=[Section(title, "", points) for _, title, points in advice(found)],
        sections=[section for section in sections if section.tables or section.pictures],
        notes=[*filter(None, [description and f"The study as defined: {description}"]), *study.notes],
    )
