"""How far the sheets of an xlsx file reach, found before they are read.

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


@dataclass(frozen=True)
class Corner:
    cell: str
    rows: int
    columns: int


def far_corners(data: bytes, name: str) -> Iterator[Corner]:
    """Of each sheet that reaches beyond column Z. A narrower one always fits in memory."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    for member in files_in_zip(data, name):
        if member.suffix != ".xml" or not _BEYOND_Z.search(xml := member.read()):
            continue
        row, letters = 0, b""
        for cell in _CELL.finditer(xml):
            row, letters = max(row, int(cell[2])), max(letters, cell[1], key=lambda each: (len(each), each))
        columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
        yield Corner(f"{letters.decode()}{row}", row, columns)
