"""Building rulloss.duckdb. It holds only views and is replaced by a rename, so a reader never blocks a writer."""

import glob
from pathlib import Path

import duckdb
import polars as pl

from storage import parquet
from storage.schema import VIEWS, View
from storage.store import EMPTY, Store


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _select(name: str, view: View, root: Path) -> str:
    files = literal(f"{glob.escape(str(root))}/{view.files}")
    if name == "datasets":
        # A dataset's description is in its own file, so that one rename changes both this view and the rows.
        structure = "{" + ", ".join(f'"{column}": "{kind}"' for column, (kind, _) in view.columns.items()) + "}"
        # The CASE keeps other metadata from being parsed when a query's filter is applied before ours.
        described = f"json_transform(CASE WHEN key = 'rulloss' THEN decode(value) END, {literal(structure)}) AS d"
        return f"SELECT d.* FROM (SELECT {described} FROM parquet_kv_metadata({files}) WHERE key = 'rulloss')"
    if view.files.startswith("runs/"):
        # The folder's name lets a query for one run skip the others' files.
        options = "hive_partitioning = true, hive_types_autocast = false"
    else:
        options = (
            f"hive_partitioning = false, union_by_name = {view.files.startswith('studies/') and name != 'studies'}"
        )
    columns = ", ".join(f'"{column}"' for column in view.columns)
    return f"SELECT {columns} FROM read_parquet({files}, {options})" + (f" WHERE {view.where}" if view.where else "")


def comments(kind: str, name: str, view: View) -> list[str]:
    on_columns = [f'COMMENT ON COLUMN {name}."{c}" IS {literal(text)}' for c, (_, text) in view.columns.items()]
    return [f"COMMENT ON {kind} {name} IS {literal(view.description)}", *on_columns]


def _empty_file(view: View, store: Store) -> Path:
    pattern = view.files.replace("runs/*", f"runs/run_id={EMPTY}")
    return store.root / pattern.replace("*", EMPTY)


def build_catalog(store: Store) -> None:
    for name, view in VIEWS.items():
        if name != "datasets":
            extra = {"scored": pl.Boolean} if view.files.endswith("predictions.parquet") else {}
            with store.writing(_empty_file(view, store)) as file:
                parquet.write(file, pl.DataFrame(schema={**parquet.frame(name, []).schema, **extra}))
    with store.writing(store.catalog) as file:
        with duckdb.connect(file, config={"storage_compatibility_version": "v1.0.0"}) as database:
            script = ["BEGIN"]
            for name, view in VIEWS.items():
                script.append(f"CREATE VIEW {name} AS {_select(name, view, store.root)}")
                script += comments("VIEW", name, view)
            database.sql(";\n".join([*script, "COMMIT"]))
        store.catalog.with_suffix(".duckdb.wal").unlink(missing_ok=True)
