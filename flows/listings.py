"""What `rulloss list` shows. The docs' reference tables are checked against it."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path

from rulloss.storage.store import Store

Listing = tuple[list[str], list[list[str]]]


def _datasets(store: Store) -> Listing:
    from rulloss.storage.sources.source import providers

    stored = {}
    if store.exists():
        from rulloss.storage.catalog import open_store, queried

        query = "SELECT dataset, kind, units, rows, source FROM datasets ORDER BY ALL"
        found = queried(open_store(store), lambda database: database.sql(query).fetchall())
        stored = {
            name: (f"{size:,} rows" + (f", {units:,} units" if kind == "fleet" else ""), f"A {kind}, from {source}")
            for name, kind, units, size, source in found
        }
    provided = providers()
    rows = [
        [name, stored.get(source.stored_name(name), ["not yet"])[0], source.datasets[name]]
        for name, source in provided.items()
    ]
    return ["dataset", "stored", "what it is"], rows + [
        [name, *each] for name, each in stored.items() if name not in provided
    ]


def listing(what: str, store: Store, plugins: Iterable[Path] = ()) -> Listing:
    if plugins:
        from rulloss.plugins.loading import load_plugins

        with redirect_stdout(sys.stderr):
            load_plugins(plugins)
    if what == "datasets":
        return _datasets(store)
    if what == "studies":
        from rulloss.study.definition import built_in_studies, load_study

        return ["study", "what it runs"], [[name, load_study(name).description] for name in built_in_studies()]
    if what == "metrics":
        from rulloss.scoring.events import EVENT_SCORES
        from rulloss.scoring.metrics import METRICS
        from rulloss.scoring.replacement import ABOUT, COST_RATE

        return ["metric", "for", "better", "what it is"], [
            [m.name, m.scope.replace("_", " "), m.better, m.description] for m in METRICS.values()
        ] + [
            [f"{name}:above=X or below=X", "series", better, about] for name, (about, better, _) in EVENT_SCORES.items()
        ] + [[f"{COST_RATE}:failure=10,lead=0", "fleet", "lower", ABOUT]]

    from rulloss.losses.loss import LOSSES, LossDefinition
    from rulloss.models.model import MODELS, Model
    from rulloss.parameters import parameters_of, spell

    rows = []
    definitions: list[LossDefinition | Model] = [*(LOSSES if what == "losses" else MODELS).values()]
    for each in definitions:
        stated = each.recipes["default"] if isinstance(each, Model) else {}
        defaults = ", ".join(
            f"{name}={spell(stated.get(name, p.default))}" for name, p in parameters_of(each.function).items()
        )
        rows.append([each.name, "RUL" if each.rul_only else "any", defaults, each.description])
    return ["loss" if what == "losses" else "model", "for", "defaults", "what it is"], rows
