"""How far the sheets of an xlsx or ods file reach, found before they are read.

The reader sets aside memory for the whole rectangle around a sheet's cells, and aborts the process if it can't.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

from rulloss.storage.readers.files import files_in_zip

_FILLED = rb"""<(?:\w+:)?c\s[^>]*?(?<=\s)r=["'](%b)(\d+)["'][^>]*(?<!/)>"""
_CELL, _BEYOND_Z = re.compile(_FILLED % rb"[A-Z]+"), re.compile(rb"""r=["'][A-Z]{2}""")
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)((?:\s[^>]*)?)/?>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d+)""")


@dataclass(frozen=True)
class Corner:
    rows: int
    columns: int

    @property
    def cell(self) -> str:
        return f"{_letters(self.columns)}{self.rows}"


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column else ""


def _of_xlsx(xml: bytes) -> Corner:
    row, letters = 0, b""
    for cell in _CELL.finditer(xml):
        row, letters = max(row, int(cell[2])), max(letters, cell[1], key=lambda each: (len(each), each))
    return Corner(row, sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters))))


def _of_ods(xml: bytes) -> Iterator[Corner]:
    """Its rows and cells have no address, but a count of how often they repeat."""
    corner, row, column = Corner(0, 0), 0, 0
    for tag, attributes in _ODS_TAG.findall(xml):
        repeats = int(found[1]) if (found := _ODS_REPEATS.search(attributes)) else 1
        if tag == b"table":
            yield corner
            corner, row = Corner(0, 0), 0
        elif tag == b"table-row":
            row, column = row + repeats, 0
        else:
            column += repeats
            if b"value-type" in attributes:
                corner = Corner(row, max(corner.columns, column))
    yield corner


def far_corners(data: bytes, name: str) -> Iterator[Corner]:
    """An xlsx sheet that ends by column Z always fits in memory, and is not searched."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    for member in files_in_zip(data, name):
        if member.name == "content.xml":
            yield from _of_ods(member.read())
        elif member.suffix == ".xml" and _BEYOND_Z.search(xml := member.read()):
            yield _of_xlsx(xml)
