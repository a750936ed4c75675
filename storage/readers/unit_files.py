"""A fleet's rows in one file or many: which files those are, and the one table that they make."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from rulloss.data.dataset import Request
from rulloss.errors import UserError, option
from rulloss.storage.readers.cells import HEAD, Empty, Table, check_size, key
from rulloss.storage.readers.delimited import engine
from rulloss.storage.readers.files import File, Given, checksum, files_at, one_file
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.selection import table_of, without_totals
from rulloss.wording import counted, listed

MAX_FILES = 20_000
UNIT_COLUMN = "unit, as ingest tells it"
_TABLE = re.compile(r"(?i)(?!~\$|\.|readme|licen[cs]e).*\.(csv|tsv|txt|dat|parquet|pq|xls[xm]?|ods|zip)(\.gz)?")


def _in_folder(folder: Path) -> Iterable[Path]:
    """At any depth, but not in a store that lies there."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_store = "store.json" in names
        folders[:] = [each for each in folders if not (is_store or each.startswith("."))]
        yield from (Path(parent, name) for name in names if not is_store and _TABLE.fullmatch(name))


def _found_at(path: Path) -> Iterable[Path]:
    if path.is_dir():
        return _in_folder(path)
    if path.exists() or "*" not in str(path):
        return [path]
    matches = map(Path, glob.glob(glob.escape(str(path)).replace("[*]", "*")))  # noqa: PTH207
    return [each for match in matches if not match.name.startswith("~$") for each in _found_at(match)]


def paths_at(paths: Iterable[Path], others: Collection[Path] = ()) -> list[Path]:
    """The files that these files, folders and patterns stand for now, but for those that have another use."""
    found, taken = {each for path in paths for each in _found_at(path)}, {each.resolve() for each in others}
    if taken:
        # All of them are in the other's folder if that is the fleet's, and these are its test files.
        found = {each for each in found if not taken & {each.resolve(), *each.resolve().parents}} or found
    return sorted(found, key=lambda path: [part.zfill(20) for part in re.split(r"(\d+)", str(path))])


def pattern_of(paths: list[Path], others: Collection[Path], named_for_units: bool) -> Path | None:
    """What a shell has most likely expanded to just these. A night then finds new files too."""

    def part(names: tuple[str, ...]) -> str:
        if len(set(names)) == 1:
            return names[0]
        if len(forms := {re.sub(r"\d+", "*", name) for name in names}) == 1:
            return forms.pop()
        endings = {"".join(Path(name).suffixes[-1:]) for name in names}
        return f"*{endings.pop()}" if named_for_units and len(endings) == 1 else ""

    taken = {each.resolve() for each in others}
    paths = [each for each in paths if each.resolve() not in taken]
    if len(paths) < 2 or len({len(each.parts) for each in paths}) > 1:
        return None
    parts = [part(names) for names in zip(*(each.parts for each in paths), strict=True)]
    return Path(*parts) if all(parts) and paths_at([Path(*parts)], others) == paths_at(paths, others) else None


def _files(given: Given, others: Collection[Path]) -> list[File]:
    if isinstance(given, pl.DataFrame):
        return [one_file(given)]
    named = given if isinstance(given, tuple) else (given,)
    if not (paths := paths_at(named, others)):
        raise UserError(f"There is no table in {named[0]}. Tables end in .csv, .tsv, .txt, .dat, .parquet or .xlsx.")
    files = [file for path in paths[: MAX_FILES + 1] for file in files_at(path)]
    if len(files) > MAX_FILES:
        raise UserError(f"{named[0]} has over {MAX_FILES:,} files, which is the limit. Put several units in one.")
    return files if len(files) == 1 else [f for f in files if _TABLE.fullmatch(f.name) or Path(f.path) in named]


def _unit_of(file: File, unit_from: str) -> str:
    if file.frame is not None:
        raise UserError(f"A data frame has no {unit_from} to name its units. Name their column with --unit.")
    return PurePosixPath(file.name).stem if unit_from == "file" else Path(file.path).absolute().parent.name


def _alike(tables: list[Table], unused: Iterable[str]) -> list[pl.DataFrame]:
    """Their cells, under the names that most of them have."""
    spare = set(map(key, unused))
    columns = [frozenset(map(key, table.cells.columns)) - spare for table in tables]
    [(usual, _)] = Counter(columns).most_common(1)
    model = tables[columns.index(usual)]
    for table, own in zip(tables, columns, strict=True):
        if own != usual:
            fault = f"lacks {listed(sorted(usual - own))}" if usual - own else f"also has {listed(sorted(own - usual))}"
            raise UserError(
                f"{table.name} has other columns than {model.name}: it {fault}. Make them alike, or leave those "
                f"out with {option('exclude', ','.join(sorted(usual ^ own)))}."
            )
    names = {key(name): name for table in (*tables, model) for name in table.cells.columns}
    frames = (table.cells for table in tables)
    return [each if each.columns == model.cells.columns else each.rename(lambda n: names[key(n)]) for each in frames]


def _with_own_numbers(tables: list[Table], request: Request) -> list[Table]:
    """If only some files have decimal commas, each one's numbers are read before they are put together."""
    has_commas = pl.any_horizontal(False, pl.col(pl.String).str.contains(r"^-?[\d.]*\d,\d+$")).any()
    commas = [table.cells.head(HEAD).select(has_commas).item() for table in tables]
    if len(set(commas)) == 1:
        return tables

    def parsed(table: Table, own_commas: bool) -> Table:
        numbers = Numbers(table, request.decimal if own_commas else "", request.missing)
        # Ids and dates may look like numbers.
        times = [
            name
            for name in request.time
            if not (own_commas and table.column(name).cast(pl.String).str.contains(",").any())
        ]
        text = set(map(key, (request.unit, UNIT_COLUMN, *times)))
        names = [each.name for each in table.cells if each.dtype == pl.String and key(each.name) not in text]
        return replace(table, cells=table.cells.with_columns(map(numbers.if_numbers, names)))

    return list(map(parsed, tables, commas))


def _as_one(tables: list[Table], request: Request) -> Table:
    sizes = [len(table.cells) if table.kept is None else table.kept[-1] + 1 for table in tables]
    starts = np.cumsum(sizes) - sizes
    kept = [np.arange(len(table.cells)) if table.kept is None else table.kept.to_numpy() for table in tables]
    notes = Counter(note for table in tables for note in table.notes)
    return Table(
        counted(len(tables), "file"),
        pl.concat(_alike(_with_own_numbers(tables, request), request.exclude), how="diagonal_relaxed", rechunk=True),
        tables[0].has_header,
        checksum(*(table.name + table.checksum for table in tables)),
        pl.Series(np.concatenate([start + own for start, own in zip(starts, kept, strict=True)])),
        tuple(f"{note}, in {counted(count, 'file')}" for note, count in notes.most_common(5)),
        tuple(zip((table.name for table in tables), starts.tolist(), strict=True)),
    )


def fleet_table(given: Given, request: Request, main: bool, others: Collection[Path] = ()) -> Table:
    """With `UNIT_COLUMN` if files or folders name the units. `others` are files in those folders that hold no rows."""
    files, tables, rows, empty = _files(given, others), [], 0, list[str]()
    if not files:
        raise UserError(f"There is no table in {given}.")
    root = os.path.commonpath([Path(file.path).absolute() for file in files])
    with engine():
        for file in files:
            try:
                table = without_totals(table_of(file, request, main), request)
            except Empty:
                # A unit may have just started.
                if len(empty := [*empty, file.name]) == len(files):
                    raise
                continue
            if len(files) > 1:
                table = replace(table, name=os.path.relpath(file.path, root))
                if not table.find(request.time[0]):
                    raise UserError(
                        f"{table.name} has no column '{request.time[0]}'. If it holds no unit's rows, move it, or name "
                        "the files by a pattern in quotes, such as 'units/*.csv'."
                    )
            if request.unit_from in ("file", "folder"):
                unit = pl.lit(_unit_of(file, request.unit_from)).alias(UNIT_COLUMN)
                table = replace(table, cells=table.cells.with_columns(unit))
            check_size(f"{root}, up to {table.name},", rows := rows + len(table.cells), table.cells.width - 1)
            tables.append(table)
    table = _as_one(tables, request) if len(tables) > 1 else tables[0]
    left_out = [f"files left out: {len(empty):,} with no rows, such as {name}" for name in empty[:1]]
    return replace(table, notes=(*table.notes, *left_out))
