"""The table in a spreadsheet's workbook."""

from collections.abc import Sequence
from dataclasses import replace

import fastexcel
import polars as pl

from rulloss.errors import UserError, option, unknown
from rulloss.storage.readers.cells import HEAD, NUMERIC, Table, check_size, empty, key, table_in
from rulloss.storage.readers.sheets import far_corners
from rulloss.wording import listed

_ROUNDED = r"^-?0(\.0000\d*)?$|\.\d{7,9}$"
"""Numbers come as text of nine decimals, less any zeros at its end."""


def _restored(text: pl.Series, exact: pl.Series) -> pl.Series:
    near = text.cast(pl.Float64, strict=False)
    return exact.cast(pl.String).zip_with((near != exact.round_sig_figs(15)).fill_null(False), text).alias(text.name)


def _is_elapsed(text: pl.Series) -> bool:
    """A clock or a duration comes as a date, counted from the last day of 1899."""
    years = text.str.extract(r"^(\d{4})-\d\d-\d\d \d\d:").drop_nulls()
    return bool(len(years)) and ((years == "1899").any() or years.is_between(pl.lit("1900"), pl.lit("1909")).all())


def _elapsed(text: pl.Series, spans: pl.Series) -> pl.Series:
    span = pl.lit(spans)
    clock = pl.format("{}:{}", span.dt.total_hours(), (pl.datetime(1970, 1, 1) + span).dt.to_string("%M:%S%.f"))
    return pl.select(pl.coalesce(clock, text)).to_series().alias(text.name)


def _cells(book: fastexcel.ExcelReader, sheet: str, file: str) -> pl.DataFrame:
    loaded = book.load_sheet(sheet, header_row=None, dtypes="string")
    check_size(file, loaded.height - HEAD, loaded.width)
    cells = loaded.to_polars()
    if any(column.str.contains(_ROUNDED).any() for column in cells):
        exact = book.load_sheet(sheet, header_row=None, dtypes="float").to_polars()
        cells = pl.DataFrame(list(map(_restored, cells, exact)))
    if clocks := [place for place, column in enumerate(cells) if _is_elapsed(column)]:
        spans = book.load_sheet(sheet, header_row=None, dtypes="duration").to_polars()
        cells = cells.with_columns(_elapsed(cells[:, place], spans[:, place]) for place in clocks)
    return cells


def _chosen(tables: dict[str, Table], wanted: Sequence[str], file: str) -> str:
    """The one sheet that has most of the wanted columns, unless another may be the rest of it."""
    found = {sheet: sum(bool(table.find(name)) for name in wanted) for sheet, table in tables.items()}
    best = tables[max(found, key=found.__getitem__)]

    def may_go_on(sheet: str, table: Table) -> bool:
        has_numbers = any(NUMERIC.fullmatch(cell or "") for cell in table.cells.row(0))
        return table.cells.width == best.cells.width and has_numbers and bool(found[sheet] or not table.has_header)

    rivals = [
        sheet for sheet, table in tables.items() if found[sheet] == max(found.values()) or may_go_on(sheet, table)
    ]
    if len(rivals) > 1 and not any(wanted):
        raise UserError(f"{file} has data on the sheets {listed(rivals)}. Save the one that is needed alone.")
    if len(rivals) > 1:
        together = " ".join(option("sheet", sheet) for sheet in rivals)
        raise UserError(
            f"{file} has data on the sheets {listed(rivals)}. Read them as one table with {together}, or name only one."
        )
    return rivals[0]


def _joined(tables: dict[str, Table], file: str) -> Table:
    """A sheet without a header has the first one's columns."""
    (first_sheet, first), parts = next(iter(tables.items())), []
    for sheet, table in tables.items():
        names = [table.find(name) for name in first.cells.columns] if table.has_header else table.cells.columns
        if table.cells.width != first.cells.width or not all(names):
            raise UserError(f"{file}: the sheet {sheet} has other columns than {first_sheet}. Make them alike.")
        parts.append(table.cells.select(names).rename(dict(zip(map(str, names), first.cells.columns, strict=True))))
    check_size(file, sum(map(len, parts)), first.cells.width)
    return replace(first, cells=pl.concat(parts))


def table_in_book(data: bytes, file: str, wanted: Sequence[str], sheets: Sequence[str], strict: bool) -> Table:
    for corner in far_corners(data, file):
        advice = f"Its cells reach to {corner.cell}. Clear any that lie far from the table, or leave some out."
        check_size(file, corner.rows - HEAD, corner.columns, advice)
    book = fastexcel.read_excel(data)
    known = {key(sheet): sheet for sheet in book.sheet_names}
    sheets = [sheet for sheet in sheets if strict or key(sheet) in known]
    if strangers := [sheet for sheet in sheets if key(sheet) not in known]:
        raise unknown(f"sheet of {file}", strangers[0], book.sheet_names)
    cells = {sheet: _cells(book, sheet, file) for sheet in [known[key(each)] for each in sheets] or book.sheet_names}
    if not (tables := {sheet: table_in(own, file, wanted) for sheet, own in cells.items() if len(own) > 1}):
        raise empty(file)
    if not sheets:
        chosen = _chosen(tables, wanted, file)
        tables = {chosen: tables[chosen]}
    notes = [f"sheets read: {listed(list(tables))}, of {len(known)}"] if len(known) > 1 else []
    return replace(_joined(tables, file), notes=tuple(notes))
