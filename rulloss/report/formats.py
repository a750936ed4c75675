"""A report as HTML, Markdown, CSV and LaTeX. In each, a user's text stays text."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rulloss.report.document import Document
    from rulloss.report.tables import Table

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


def latex(table: "Table") -> str:
    """A tabular for the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        return (
            " & ".join(re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX))) for cell in cells)
            + r" \\"
        )

    head = [rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}", r"\toprule", line(table.rows[0]), r"\midrule"]
    return "\n".join([*head, *(line(row.values()) for row in table.rows), r"\bottomrule", r"\end{tabular}", ""])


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
