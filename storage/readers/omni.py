"""NASA's hourly OMNI data: native yearly files, CDAWeb CSV, OMNIWeb listings, and spreadsheets made from them."""

import hashlib
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from rulloss.data.dataset import Dataset, Request
from rulloss.errors import UserError
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.delimited import text_of
from rulloss.storage.readers.files import File, checksum, files_at
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.records import ranges
from rulloss.storage.readers.tables import read_table, table_of_text
from rulloss.storage.readers.time_parts import read_time
from rulloss.wording import counted

QUANTITIES = {
    # The word in a native file, the fill, and the labels.
    "speed": (25, 9999, r".*(plasma|flow|bulk|wind)_speed.*|speed.*|v(sw|p)?"),
    "density": (24, 999.9, r"(?!sigma).*(proton_density|ip_n_\(ion\)).*|density.*"),
    "temperature": (23, 9_999_999, r"(?!sigma).*(plasma|proton)_temp.*|temperature.*"),
    "field": (9, 999.9, r"scalar_b.*|.*mag_avg_b_n_?t|field"),
    "by": (16, 999.9, r"(?!rms|sigma).*by[_,].*gsm.*|by"),
    "bz": (17, 999.9, r"(?!rms|sigma).*bz[_,].*gsm.*|bz"),
    "pressure": (29, 99.99, r".*flow_pressure.*|pressure"),
    "electric_field": (36, 999.99, r"(.*_)?elecr?tr?ic_field.*"),
    "kp": (39, 99, r"(3-h_)?kp(\*10|_index)?.*"),
    "dst": (41, 99_999, r"(1-h_)?dst.*"),
    "ae": (42, 9999, r"(1-h_)?ae([-_,].*)?"),
}
NATIVE_WIDTHS, POSSIBLE_SPEEDS = (55, 57), (150, 2500)
HOUR = timedelta(hours=1)


def _is_format(name: str) -> bool:
    return bool(re.search(r"(?i)\.fmt(\.txt)?(\.gz)?$", name))


def _labelled(table: Table, labels: list[str], file: str) -> Table:
    if len(labels) != table.cells.width:
        raise UserError(
            f"{file} names {len(labels)} columns, but the rows have {table.cells.width}. They don't belong together."
        )
    # OMNIWeb's labels repeat, and only the first of each is needed.
    names = [label if label not in labels[:index] else f"column_{index + 1}" for index, label in enumerate(labels)]
    return replace(table, cells=table.cells.rename(dict(zip(table.cells.columns, names, strict=True))), has_header=True)


def _table(file: File, formats: list[File]) -> Table:
    data = file.read()
    if b"Selected parameters:" in data[:5000]:
        page = text_of(data, file.name).partition("Selected parameters:")[2]
        listing = re.search(r"(?m)^ *(?:YEAR|YYYY) +DOY +HR( +MN)?.*\n((?:\d{4} .*\n?)+)", page)
        if not listing:
            raise UserError(f"{file.name} is an OMNIWeb page with no rows of data.")
        labels = re.findall(r"(?m)^ *\d+ +(.*\S)", page[: listing.start()])
        labels = ["year", "doy", "hour", *(["minute"] if listing[1] else []), *labels]
        return replace(
            _labelled(table_of_text(listing[2], file.name), labels, file.name),
            checksum=hashlib.sha256(data).hexdigest(),
        )
    table = read_table(file)
    for each in formats:
        if each.name.partition(".")[0] == file.name.partition(".")[0] and not table.has_header:
            return _labelled(
                table, re.findall(r"(?m)^ *\d+ +(.*\S) +[A-Z]\d[\d.]* *$", text_of(each.read(), each.name)), each.name
            )
    return table


def _first(table: Table, pattern: str) -> str | None:
    return next((name for name in table.cells.columns if re.fullmatch(pattern, key(name))), None)


def _hours(numbers: Numbers) -> pl.Series:
    table = numbers.table
    year, doy, month, day, hour = (
        _first(table, each) for each in ("year|yyyy", "doy|day_of_year", "month", "day", "hour|hr")
    )
    parts = [year, doy or day, hour] if not month or doy else [year, month, day, hour]
    if not table.has_header or all(parts):
        names = list(filter(None, parts)) if table.has_header else table.cells.columns[:3]
        times = read_time(numbers, names, "%Y %j" if len(names) == 3 else "%Y %m %d")
    else:
        times = read_time(numbers, [_first(table, r".*(time|date|epoch).*") or table.cells.columns[0]])
    if times.dtype != pl.Datetime:
        raise UserError(f"{table.name} has no time column. It needs dates, or the columns YEAR, DOY and Hour.")
    # CDAWeb stamps the middle of each hour.
    hours = times.dt.truncate("1h")
    steps = hours.unique().sort().diff().drop_nulls()
    if hours.n_unique() < 0.3 * len(hours):
        raise UserError(
            f"{table.name} has several rows an hour: it is minute data. Download the hourly product, OMNI2."
        )
    if len(steps) and (step := steps.sort()[0]) > HOUR:
        raise UserError(f"{table.name} has a step of {step / HOUR:g} hours. Download the hourly product, OMNI2.")
    return hours.alias("time")


def _native_words(table: Table) -> int:
    """A listing of every parameter is as wide as a native file, but ends in a whole number and agrees up to word 28."""
    if table.cells.width not in NATIVE_WIDTHS:
        return 0
    return 28 if table.cells.width == 57 and "." not in str(table.cells[0, -1]) else 55


def _columns(table: Table, speed_column: int) -> dict[str, str]:
    names = table.cells.columns
    if table.has_header:
        found = {quantity: _first(table, labels) for quantity, (_, _, labels) in QUANTITIES.items()}
    else:
        found = {
            quantity: names[word - 1] for quantity, (word, _, _) in QUANTITIES.items() if word <= _native_words(table)
        }
    if speed_column:
        if not 1 <= speed_column <= len(names):
            raise UserError(f"--speed-column is {speed_column}, but {table.name} has columns 1 to {len(names)}.")
        found["speed"] = names[speed_column - 1]
    if not found.get("speed"):
        cause = (
            f"has no speed column among {', '.join(names[:12])}. Download it again with 'Flow Speed' selected"
            if table.has_header
            else f"does not name its {len(names)} columns. Put its .fmt file beside it"
        )
        raise UserError(f"{table.name} {cause}, or give the speed's column, counted from 1, with --speed-column.")
    return {quantity: name for quantity, name in found.items() if name}


def hourly_rows(file: File, formats: list[File], speed_column: int) -> tuple[pl.DataFrame, str]:
    """The time and those quantities that the file has, with its checksum."""
    table = _table(file, formats)
    if table.cells.width < 2:
        raise UserError(f"{table.name} is not an OMNI table: it has one column.")
    numbers = Numbers(table)
    rows = _hours(numbers).to_frame()
    for quantity, name in _columns(table, speed_column).items():
        values = numbers.of(name)
        # Fills are printed rounded, and some exports write them as a huge negative number.
        fill = ((values > 0.99999 * QUANTITIES[quantity][1]) | (values < -1e20)).fill_null(False)
        rows = rows.with_columns(values.set(fill, None).alias(quantity))
    if (odd := (~rows["speed"].is_between(*POSSIBLE_SPEEDS)).arg_true()).len():
        raise UserError(
            f"{table.name}, data row {odd[0] + 1}: {rows['speed'][odd[0]]:g} km/s is not a solar-wind speed. "
            "The file is cut or damaged, or the speed is in another column (--speed-column)."
        )
    rows = rows.unique().sort(pl.all())
    if len(twice := rows.unique(["time", "speed"]).filter(pl.col("time").is_duplicated())):
        raise UserError(f"{table.name} gives two speeds for the hour {twice['time'][0]}. Remove one of those rows.")
    return rows.unique("time", maintain_order=True), table.checksum


def _merged(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The newer hours win, but only in what their file speaks of.

    A file saved before its year was complete is padded with fills, which must not erase what is known.
    """
    rows = old.join(new.with_columns(is_new=True), on="time", how="full", coalesce=True, suffix="_new")
    for name in new.columns[1:]:
        speaks = pl.col("is_new") & (pl.col("time") <= pl.col("time").filter(pl.col(f"{name}_new").is_not_null()).max())
        rows = rows.with_columns(pl.when(speaks).then(f"{name}_new").otherwise(name).alias(name))
    return rows.select(old.columns).sort("time")


def blanked(old: pl.DataFrame, new: pl.DataFrame) -> int:
    """How many values of the old hours are missing from the new."""
    both = old.join(new, on="time", how="left", suffix="_new")
    return sum(int((both[name].is_not_null() & both[f"{name}_new"].is_null()).sum()) for name in QUANTITIES)


def find_files(path: Path) -> list[File]:
    def wanted(name: str) -> object:
        return re.search(r"(?i)omni.*\.(dat|csv|lst|txt|asc|xlsx|parquet|zip)(\.gz)?$", name) or _is_format(name)

    files = files_at(path, "omni", wanted)
    if path.is_file() and len(files) == 1:
        stem = path.name.partition(".")[0]
        return files + files_at(
            path.parent,
            "",
            lambda name: (
                name != path.name and name.partition(".")[0] == stem and _is_format(name) != _is_format(path.name)
            ),
        )
    files = [file for file in files if wanted(file.name)] or [file for file in files if path.is_file()]
    return files if not all(_is_format(file.name) for file in files) else []


def read_omni(files: list[File], request: Request, origin: str, stored: Dataset | None) -> Dataset:
    formats = [file for file in files if _is_format(file.name)]
    read = [hourly_rows(file, formats, request.speed_column) for file in files if file not in formats]
    if not read:
        raise UserError(f"{origin} only names the columns. Put the listing, with the same stem, beside it.")
    rows = (
        stored.rows
        if stored
        else pl.DataFrame(schema={"time": pl.Datetime("us")} | dict.fromkeys(QUANTITIES, pl.Float64))
    )
    for new, _ in read:
        rows = _merged(rows, new)
    note = (
        f"{len(rows):,} hours from {rows['time'][0]:%Y-%m-%d %H:%M} to {rows['time'][-1]:%Y-%m-%d %H:%M}, "
        f"{rows['speed'].count():,} with a speed"
    )
    notes = [note]
    if stored:
        notes.append(f"blanked {counted(blanked(stored.rows, rows), 'stored value')} that the source has as fills")
    notes += ranges(rows.select(*QUANTITIES).to_dict())
    checksums = (each for _, each in read)
    return Dataset("omni", "omni", "series", rows, request, origin, checksum(*checksums), notes=tuple(notes))
