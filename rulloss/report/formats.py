"""A report as HTML, Markdown, CSV and LaTeX. In each, a user's text stays text."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rulloss.report.document import Document
    from rulloss.report.tables import ReportTable

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "\n": " ",
}


def csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    formula = (
        isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-]?[\d.]+", value)
    )
    return f"'{value}" if formula else value


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    writer.writerows(map(csv_cell, row) for row in rows)


def latex(table: "ReportTable") -> str:
    """A table that shrinks to the line's width. Remarks are too long for a page, and stay in the CSV."""

    def text(cell: str) -> str:
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX)))

    columns = [title for title in table.rows[0] if title != "Note"]
    sides = "".join("r" if re.match(r"[-+<–\d]", table.rows[0][title]) else "l" for title in columns)
    header, *body = (
        " & ".join(map(text, cells)) + r" \\" for cells in [columns, *(map(r.__getitem__, columns) for r in table.rows)]
    )
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        rf"\begin{{table}}\centering\caption{{{text(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *(rf"\begin{{tabular}}{{{sides}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown_text(text: object) -> str:
    """As character references, which no dialect of Markdown reads as markup or as a link."""
    return re.sub(
        r"[\\`*_\[\]<>|&!#~$@]|:(?=//)|(?<=www)\.", lambda match: f"&#{ord(match[0])};", " ".join(str(text).split())
    )


def _rendered(template: str, document: "Document", html: bool) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rulloss", "report"), autoescape=html, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = markdown_text
    environment.filters["address"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    return environment.get_template(template).render(vars(document))


def markdown(document: "Document") -> str:
    return _rendered("report.md.jinja", document, html=False)


def files(document: "Document") -> dict[str, bytes]:
    """Each file of the report's folder, by its path within it."""
    made = {"report.html": _rendered("report.html.jinja", document, html=True).encode()}
    for section in document.sections:
        for table in section.tables:
            write_csv(text := io.StringIO(), table.data.columns, table.data.iter_rows())
            made[f"tables/{section.slug}-{table.name}.csv"] = text.getvalue().encode()
            made[f"tables/{section.slug}-{table.name}.tex"] = latex(table).encode()
        for picture in section.pictures:
            made[f"figures/{section.slug}-{picture.name}.png"] = picture.png
            made[f"figures/{section.slug}-{picture.name}.svg"] = picture.svg
    return made
