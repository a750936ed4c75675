"""NASA's C-MAPSS turbofan files, as published or as people have saved them again."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from rulloss.data.dataset import Dataset, Request
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.storage.readers.cells import Table, key
from rulloss.storage.readers.files import File, checksum, files_at
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.records import ranges
from rulloss.storage.readers.tables import read_table

COLUMNS = ["unit", "cycle", *(f"setting_{n}" for n in (1, 2, 3)), *(f"sensor_{n}" for n in range(1, 22))]
NASA = {
    ("FD001", "train"): (20_631, "5b032e2feab9c6e1c260"),
    ("FD001", "test"): (13_096, "aa55efdf70eff79b82e7"),
    ("FD001", "rul"): (100, "8dd905a3194549b24869"),
    ("FD002", "train"): (53_759, "827bc65bad11762b2809"),
    ("FD002", "test"): (33_991, "be9e8a24e66781d7a744"),
    ("FD002", "rul"): (259, "31b0d35916868caede98"),
    ("FD003", "train"): (24_720, "e57ef49f4e00d0aae355"),
    ("FD003", "test"): (16_596, "070655924c31c956372f"),
    ("FD003", "rul"): (100, "7bec2d6596e2f633b357"),
    ("FD004", "train"): (61_249, "1528d0d576df1a352f6a"),
    ("FD004", "test"): (41_214, "714676500e147f41190e"),
    ("FD004", "rul"): (248, "3a34f9a54ef7f0c0d700"),
}
"""The rows and a hash of the values of each of NASA's tables, so that they are known in any file form."""
_FILE = re.compile(r"(train|test|rul)[\W_]*(fd\d{3})", re.IGNORECASE)
_RUL = re.compile(r"rul|remaining.*|ttf")
_ADDED = re.compile(r"rul|remaining.*|ttf|label.*|index|unnamed.*|column_1|max.*|dataset|subset|split")


@dataclass(frozen=True)
class _Part:
    file: str
    subset: str
    split: str
    rows: pl.DataFrame
    checksum: str


def values_digest(values: np.ndarray) -> str:
    """NASA's values have four decimals at most."""
    return digest(np.round(values * 1e4).astype(np.int64))


def _nasa_columns(table: Table) -> list[str]:
    """By name where the sensors are numbered 1 to 21, else by position."""
    names = table.cells.columns
    if table.has_header:
        names = [name for name in names if not _ADDED.fullmatch(key(name))]

        def named(pattern: str) -> str | None:
            return next((name for name in names if re.fullmatch(pattern, key(name))), None)

        by_name = [
            named(r"id|(unit|engine).*"),
            named(r"(time|cycle).*"),
            *(named(rf"(.*setting|op|os|p)_?{n}") for n in (1, 2, 3)),
            *(named(rf"(s|sm|sensor\D*)_?0?{n}") for n in range(1, 22)),
        ]
        if all(by_name):
            return list(filter(None, by_name))
    if len(names) < len(COLUMNS):
        raise UserError(
            f"{table.name} has {len(names)} data columns, and C-MAPSS has {len(COLUMNS)}: "
            "unit, cycle, 3 settings and 21 "
            "sensors. If it is cut or damaged, get it again; for other columns, use `rulloss ingest fleet`."
        )
    if len(names) > len(COLUMNS):
        fan_inlet, coolant = Numbers(table).complete([names[5], names[25]])
        if not (fan_inlet.is_between(400, 560).all() and coolant.is_between(4, 26).all()):
            raise UserError(f"{table.name} has columns of its own among NASA's. Move them to the end, or remove them.")
    return names[: len(COLUMNS)]


def engine_rows(table: Table) -> pl.DataFrame:
    """NASA's columns in order of unit and cycle, with the file's own `rul` if it has one."""
    numbers, names = Numbers(table), _nasa_columns(table)
    columns = [values.alias(name) for values, name in zip(numbers.complete(names), COLUMNS, strict=True)]
    own_rul = next((name for name in table.cells.columns if _RUL.fullmatch(key(name))), None)
    rows = pl.DataFrame(columns).with_columns(rul=numbers.of(own_rul) if own_rul else pl.lit(None, pl.Float64))
    # Undoes the last-digit noise of a spreadsheet, so that a copy is stored as the original is.
    rows = rows.with_columns(pl.all().round(9) + 0.0).unique().sort("unit", "cycle")
    expected = pl.int_range(pl.len()).over("unit") + 1
    odd = rows.with_columns(expected=expected).filter(
        (pl.col("cycle") != expected) | (pl.col("unit") % 1 != 0) | (pl.col("unit").abs() > 2e9)
    )
    if len(odd):
        unit, cycle, due = odd.select("unit", "cycle", "expected").row(0)
        raise UserError(
            f"{table.name}: unit {unit:g} has cycle {cycle:g} where cycle {due} is due. Rows are missing or repeated, "
            "or the first two columns are not unit and cycle."
        )
    return rows.with_columns(pl.col("unit", "cycle").cast(pl.Int64))


def _part(file: File, request: Request) -> _Part:
    table = read_table(file)
    named = re.search(r"train|test|(?<![a-z])rul", file.name, re.IGNORECASE)
    stated_split = named[0].lower() if named else ""
    if table.cells.width <= 2:
        rows, stated_split = Numbers(table).complete(table.cells.columns[-1:])[0].alias("rul").to_frame(), "rul"
        values = rows.to_numpy()
    else:
        rows = engine_rows(table)
        values = rows.select(COLUMNS).to_numpy()
        by_rul = "" if rows["rul"].has_nulls() else "test" if _final_rul(rows).any() else "train"
        stated_split = request.split or by_rul or stated_split
    in_name = re.search(r"fd\d{3}", file.name, re.IGNORECASE)
    subset = (request.subset or (in_name[0] if in_name else "")).upper()
    known = {hashed: place for place, (_, hashed) in NASA.items()}.get(values_digest(values))
    if known and (
        request.subset.upper() not in ("", known[0]) or (request.split not in ("", known[1]) and known[1] != "rul")
    ):
        raise UserError(f"{file.name} holds NASA's {known[1]} values of {known[0]}. Leave out --subset and --split.")
    if not known and not request.name:
        count, _ = NASA.get((subset, stated_split), (None, ""))
        fault = "is not one of NASA's complete C-MAPSS tables"
        if count is not None:
            what = (
                f"{len(rows):,} rows where NASA's has {count:,}"
                if count != len(rows)
                else "values that differ from NASA's"
            )
            fault = f"has {what} ({subset}, {stated_split.replace('rul', 'RUL')})"
        raise UserError(
            f"{file.name} {fault}. If it is cut or damaged, get it again; "
            "to keep a part or an altered copy, give it a --name."
        )
    if not known and stated_split not in ("train", "test") and table.cells.width > 2:
        raise UserError(
            f"Do the engines in {file.name} run to failure? Say so with --split train, or else --split test."
        )
    return _Part(file.name, *(known or (subset, stated_split)), rows, table.checksum)


def _final_rul(rows: pl.DataFrame) -> np.ndarray:
    return rows.group_by("unit", maintain_order=True).last()["rul"].to_numpy()


def _with_rul(rows: pl.DataFrame, final: np.ndarray) -> pl.DataFrame:
    at_end = pl.Series(np.repeat(final, rows["unit"].rle().struct.field("len"))).fill_nan(None)
    return rows.with_columns(rul=(at_end + pl.col("cycle").max().over("unit") - pl.col("cycle")).cast(pl.Int64))


def _test_rows(name: str, test: pl.DataFrame, answers: _Part | None, own: bool) -> pl.DataFrame:
    units, final = test["unit"].unique(maintain_order=True).to_numpy(), _final_rul(test).astype(float)
    if answers:
        final = answers.rows["rul"].to_numpy()
        if len(final) != len(units):
            if len(final) < units.max() or units.min() < 1:
                raise UserError(
                    f"{answers.file} has {len(final)} values for {len(units)} test engines. It is cut; get it again."
                )
            final = final[units - 1]
    elif not own and not np.isnan(final).any() and values_digest(final[:, None]) != NASA[name, "rul"][1]:
        raise UserError(
            f"The RUL column of {name}'s test file is not NASA's. Put RUL_{name}.txt beside it, or give a --name."
        )
    return _with_rul(test, final)


def _dataset(name: str, parts: list[_Part], request: Request, origin: str, stored: Dataset | None) -> Dataset:
    by_split = {part.split: part for part in parts}
    if any(not part.rows.equals(by_split[part.split].rows) for part in parts) and request.name:
        raise UserError(f"{origin} holds several subsets, and --name names one. Pick it with --subset.")
    splits = {split: part.drop("split") for (split,), part in stored.rows.group_by("split")} if stored else {}
    if train := by_split.get("train"):
        splits["train"] = _with_rul(train.rows, np.zeros(train.rows["unit"].n_unique()))
    if "test" in by_split or "rul" in by_split:
        test = by_split["test"].rows if "test" in by_split else splits.get("test")
        if test is None:
            raise UserError(f"{by_split['rul'].file} holds only the answers for {name}. Ingest its test file with it.")
        # The same engines again, without their answers, keep those that are stored.
        if "test" in splits and test["rul"].has_nulls() and test.select(COLUMNS).equals(splits["test"].select(COLUMNS)):
            test = splits["test"]
        splits["test"] = _test_rows(name, test, by_split.get("rul"), bool(request.name))
    rows = pl.concat(
        splits[split].select(pl.lit(split).alias("split"), *COLUMNS, "rul")
        for split in ("train", "test")
        if split in splits
    )
    counts = rows.group_by("split", maintain_order=True).agg(pl.col("unit").n_unique(), pl.len(), pl.col("rul").count())
    notes = tuple(
        f"{split}: {units} engines, {size:,} rows" + ("" if known else ", with no RUL yet")
        for split, units, size, known in counts.rows()
    )
    notes += tuple(ranges(rows.select(COLUMNS[2:]).to_dict())) if request.name else ()
    return Dataset(name, "cmapss", "fleet", rows, request, origin, checksum(*(p.checksum for p in parts)), notes=notes)


def find_files(path: Path, subset: str = "") -> list[File]:
    """A test file named alone brings the RUL file that lies beside it."""
    files = files_at(
        path, "cmapss", lambda name: _FILE.search(name) or re.search(r"(?i)(c-?mapss|turbofan).*\.zip$", name)
    )
    if path.is_file() and len(files) == 1:
        stem = files[0].name.lower().partition(".")[0]
        answers = {stem.replace("test", "rul"), f"rul_{subset.lower()}"} - {stem} if "train" not in stem else set()
        return files + files_at(path.parent, "", lambda name: name.lower().partition(".")[0] in answers)[:1]
    return [file for file in files if (match := _FILE.search(file.name)) and subset.upper() in ("", match[2].upper())]


def read_cmapss(
    files: list[File], request: Request, origin: str, stored: Callable[[str], Dataset | None]
) -> list[Dataset]:
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda file: _part(file, request), files))
    if len(parts) == 2 and [part.split for part in parts] == ["train", "rul"]:
        parts.pop()
    names = dict.fromkeys(request.name or part.subset for part in parts)
    return [
        _dataset(n, [p for p in parts if request.name or p.subset == n], request, origin, stored(n))
        for n in sorted(names)
    ]
