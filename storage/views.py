"""The views of rulloss.duckdb, over the store's Parquet files."""

import glob
from itertools import count
from pathlib import Path

import duckdb
import polars as pl

from rulloss.storage import parquet
from rulloss.storage.paths import listable
from rulloss.storage.schema import VIEWS, View
from rulloss.storage.store import EMPTY, Store


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _select(name: str, view: View, store: Store) -> str:
    root = listable(store.root)
    files = literal(f"{glob.escape(str(root))}/{view.files}")
    if name == "datasets":
        # A dataset's description is in its own file, so that one rename changes both this view and the rows.
        structure = "{" + ", ".join(f'"{column}": "{kind}"' for column, (kind, _) in view.columns.items()) + "}"
        # The CASE keeps other metadata from being parsed when a query's filter is applied before ours.
        described = f"json_transform(CASE WHEN key = 'rulloss' THEN decode(value) END, {literal(structure)}) AS d"
        return f"SELECT d.* FROM (SELECT {described} FROM parquet_kv_metadata({files}) WHERE key = 'rulloss')"
    # An older store that can't be written to may lack a view's files, or its newer columns.
    nulls = ", ".join(f'NULL::{kind} AS "{column}"' for column, (kind, _) in view.columns.items())
    no_rows = f"SELECT {nulls} WHERE 'parquet' = ''"
    if not any(store.root.glob(view.files)):
        return no_rows
    if name in ("omni", "records") or (view.files.startswith("studies/") and name != "studies"):
        rows = (
            f"(FROM read_parquet({files}, hive_partitioning = false, union_by_name = true) UNION ALL BY NAME {no_rows})"
        )
    elif view.files.startswith("runs/") and "=" not in str(root):
        # The folder's name lets a query for one run skip the others' files. But a parent folder such as unit=north
        # would be taken for a column too.
        rows = f"read_parquet({files}, hive_partitioning = true, hive_types_autocast = false)"
    else:
        rows = f"read_parquet({files}, hive_partitioning = false)"
    columns = ", ".join(f'"{column}"' for column in view.columns)
    return f"SELECT {columns} FROM {rows}" + (f" WHERE {view.where}" if view.where else "")


def comments(kind: str, name: str, view: View) -> list[str]:
    on_columns = [f'COMMENT ON COLUMN {name}."{c}" IS {literal(text)}' for c, (_, text) in view.columns.items()]
    return [f"COMMENT ON {kind} {name} IS {literal(view.description)}", *on_columns]


def _empty_file(view: View, store: Store) -> Path:
    pattern = view.files.replace("runs/*", f"runs/run_id={EMPTY}")
    return store.root / pattern.replace("*", EMPTY)


def write_empty_files(store: Store) -> None:
    for name, view in VIEWS.items():
        if name != "datasets":
            extra = {"scored": pl.Boolean} if view.files.endswith("/predictions.parquet") else {}
            with store.writing(_empty_file(view, store)) as file:
                parquet.write(file, pl.DataFrame(schema={**parquet.schema_of(name), **extra}))


def _make_way(database: duckdb.DuckDBPyConnection) -> list[str]:
    """Statements that rename what a user has made under the name of one of the views. Ours have a comment."""
    made = database.sql(
        "SELECT lower(table_name), 'TABLE', false FROM duckdb_tables() WHERE schema_name = 'main' UNION ALL "
        "SELECT lower(view_name), 'VIEW', comment IS NOT NULL AND contains(sql, 'parquet') FROM duckdb_views() "
        "WHERE schema_name = 'main' AND NOT internal"
    ).fetchall()
    taken = {name for name, _, _ in made}
    return [
        f"ALTER {kind} {name} RENAME TO {next(new for n in count(1) if (new := f'{name}_{n}') not in taken)}"
        for name, kind, ours in made
        if name in VIEWS and not ours
    ]


def define_views(catalog: Path, store: Store) -> None:
    """Whatever else is in that file stays."""
    with duckdb.connect(catalog, config={"storage_compatibility_version": "v1.0.0"}) as database:
        script = [*_make_way(database), "BEGIN"]
        for name, view in VIEWS.items():
            script.append(f"CREATE OR REPLACE VIEW {name} AS {_select(name, view, store)}")
            script += comments("VIEW", name, view)
        database.sql(";\n".join([*script, "COMMIT", "CHECKPOINT"]))
