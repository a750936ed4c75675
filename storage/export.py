"""One DuckDB file that stands alone, for someone who has neither the store nor rulloss."""

import tempfile
from functools import partial
from pathlib import Path

from rulloss.errors import UserError
from rulloss.storage.catalog import Database, queried
from rulloss.storage.paths import writable
from rulloss.storage.schema import VIEWS
from rulloss.storage.store import Store
from rulloss.storage.views import comments, literal

LEFT_OUT = ("trajectories", "cv_predictions")


def _copy_views(draft: Path, database: Database) -> None:
    for left_over in draft.parent.iterdir():
        left_over.unlink()
    database.sql(f"ATTACH {literal(str(draft))} AS export (READ_WRITE, STORAGE_VERSION 'v1.0.0')")
    for name, view in VIEWS.items():
        if name not in LEFT_OUT:
            script = [f"CREATE TABLE export.{name} AS FROM {name}", *comments("TABLE", f"export.{name}", view)]
            database.sql(";\n".join(script))
    database.sql("DETACH export")


def export(store: Store, target: Path) -> None:
    if target.exists() or not target.parent.is_dir():
        raise UserError(f"{target} exists already, or its folder does not. Choose another file.")
    if target.suffix not in (".duckdb", ".db"):
        raise UserError(
            f"An export is a DuckDB file, so name it {target.stem}.duckdb. For CSV, use `rulloss sql --csv`."
        )
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with writable(draft := Path(folder, "export.duckdb")) as file:
            queried(store, partial(_copy_views, file))
        draft.rename(target)
