import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import torch

import rulloss
from rulloss.storage import datasets
from rulloss.storage.store import Store
from tests.helpers import executed, fleet_table, printed, series_table

pytestmark = pytest.mark.xdist_group("api")
PUMPS = {"name": "pumps", "unit": "pump", "time": "hour", "rul": "rul"}
GRID = {"name": "grid", "time": "when", "target": "load"}
NEW = fleet_table(units=3, seed=1).filter(pl.col("rul") > 10).drop("rul")


def power(exponent):
    def mine(prediction, target, *, weight=1.0):
        return weight * (prediction - target).abs() ** exponent

    return mine


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A store, and a study in it of a fleet and a series that came as frames."""
    store = tmp_path_factory.mktemp("api") / "store"
    rulloss.ingest("fleet", fleet_table(), store=store, **PUMPS)
    rulloss.ingest("series", series_table().to_pandas().set_index("when"), store=store, **GRID)
    options = {"datasets": ["pumps", "grid"], "losses": "mse,mae", "seeds": [3, 1, 2], "epochs": 25, "blocks": 2}
    return store, rulloss.run(name="<b>both</b>", store=store, device="cpu", quiet=True, **options), options


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.lazy(),
        lambda table: table.to_dict(as_series=False),
        lambda table: table.to_pandas().sample(frac=1, random_state=0),
        lambda table: table.to_pandas().set_index(table.columns[:2]),
        lambda table: table.to_pandas().set_index(table.columns[0], drop=False),
        lambda table: table.with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas(),
    ],
    ids=["polars", "lazy", "dict", "pandas", "indexed", "index kept", "categorical"],
)
@pytest.mark.parametrize(
    ("kind", "table", "options"), [("fleet", fleet_table(), PUMPS), ("series", series_table(), GRID)]
)
def test_a_frame_gives_the_dataset_of_its_file(store, tmp_path, form, kind, table, options):
    table.write_csv(tmp_path / "data.csv")
    notes = rulloss.ingest(kind, tmp_path / "data.csv", store=store.root, **options).notes
    from_file = datasets.load(store, options["name"])
    assert rulloss.ingest(kind, form(table), store=store.root, **options).notes == notes
    assert datasets.load(store, options["name"]).rows.equals(from_file.rows)


def test_a_study_has_its_tables_and_its_report_and_shows_its_verdicts(trained):
    store, study, _ = trained
    for view in ("comparisons", "summary", "recommendations", "results"):
        in_sql = rulloss.sql(f"FROM {view} WHERE study_id = '{study.id}'", store=store)
        assert len(in_sql) > 0
        assert getattr(study, view).sort(pl.all()).equals(in_sql.sort(pl.all()))
    assert "Recommendation" in study.report.read_text()
    for advice in study.recommendations["advice"]:
        assert advice[:30] in repr(study)
    assert "&lt;b&gt;both" in study._repr_html_()


def test_a_stored_study_trains_nothing_and_writes_its_report_when_asked(trained, capsys):
    store, first, options = trained
    again = rulloss.run(store=store, device="cpu", **options)
    assert capsys.readouterr().out == "pumps, grid: 12 runs, 12 stored, nothing to train.\n"
    assert again.comparisons.drop("study_id").equals(first.comparisons.drop("study_id"))
    assert not Store(store).report(again.id).exists()
    assert again.report.is_file()


def test_a_dry_run_counts_a_sweep_and_a_night_leaves_a_frames_dataset_alone(trained, capsys):
    study = {"datasets": ["pumps"], "losses": ["mse"], "refresh": True}
    assert rulloss.run(study, seeds=0, clip=[1, 2, 3], dry_run=True, store=trained[0]) is None
    *before, last = capsys.readouterr().out.splitlines()
    assert before == ["A verdict needs at least 3 seeds, such as --seeds 0-4."]
    assert last.startswith("pumps: 3 runs, 0 stored, 3 to train")


def test_a_datasets_model_is_the_first_seed_of_the_loss_advised_for_the_first_metric(trained, tmp_path, capsys):
    store, study, _ = trained
    advised = study.recommendations.filter(dataset="pumps", metric="rmse")["loss"].item()
    model = rulloss.load("pumps", store=store)
    assert model.run_id == study.results.filter(dataset="pumps", loss=advised, seed=1)["run_id"].item()
    NEW.write_csv(tmp_path / "new.csv")
    for name in ("pumps", model.run_id[:6], model.save(tmp_path / "saved")):
        output = printed(capsys, Store(store), "predict", name, tmp_path / "new.csv")
        assert pl.read_csv(output.out.encode()).equals(model.predict(NEW.to_pandas()))
    assert rulloss.load(model.run_id[:6], store=store).predict(tmp_path / "new.csv").equals(model.predict(NEW))


def test_it_is_of_the_latest_completed_study_and_its_first_unstressed_variant(store):
    rulloss.ingest("fleet", fleet_table(), store=store.root, **PUMPS)
    pumps = datasets.load(store, "pumps")
    with pytest.raises(rulloss.UserError, match="No study of pumps has completed"):
        rulloss.load("pumps", store=store.root)
    executed(store, pumps, settings={"epochs": 20})
    executed(store, pumps, losses=["mae"], settings={"epochs": [22, 21]})

    @rulloss.loss
    def crashing(prediction, target):
        if prediction.requires_grad and prediction.numel() > 100:
            raise RuntimeError("no")
        return (prediction - target).square()

    assert executed(store, pumps, losses=["mse", "crashing"], settings={"epochs": 20}).status == "failed"
    run_id = rulloss.load("pumps", store=store.root).run_id
    assert rulloss.sql(f"SELECT loss, epochs FROM results WHERE run_id = '{run_id}'", store=store.root).rows() == [
        ("mae", 22)
    ]
    executed(store, pumps, settings={"epochs": 2, "learning_rate": 1e30})
    with pytest.raises(rulloss.UserError, match="recommends no model"):
        rulloss.load("pumps", store=store.root)


@pytest.mark.parametrize(("name", "new"), [("pumps", NEW), ("grid", series_table())])
def test_a_saved_model_predicts_with_no_store_no_pickle_and_neither_prefect_nor_dask(trained, tmp_path, name, new):
    model = rulloss.load(name, store=trained[0])
    folder = shutil.move(model.save(tmp_path / "first"), tmp_path / "model")
    assert sorted(file.name for file in folder.iterdir()) == ["model.json", "weights.safetensors"]
    new.write_parquet(tmp_path / "new.parquet")
    code = (
        "import rulloss, sys; rulloss.load('model').predict('new.parquet').write_parquet('out.parquet'); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"prefect", "dask", "distributed"} & set(loaded)
    assert pl.read_parquet(tmp_path / "out.parquet").equals(model.predict(new))
    assert not (tmp_path / "rulloss-store").exists()


def test_saving_replaces_a_model_but_nothing_else(trained, tmp_path):
    pumps, grid = (rulloss.load(name, store=trained[0]) for name in ("pumps", "grid"))
    (pumps.save(tmp_path / "model") / "notes.txt").write_text("mine")
    assert rulloss.load(grid.save(tmp_path / "model")).dataset == "grid"
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"
    with pytest.raises(rulloss.UserError, match="something other than a saved model"):
        pumps.save(tmp_path)
    about = tmp_path / "model" / "model.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format": 99}))
    with pytest.raises(rulloss.UserError, match="newer rulloss"):
        rulloss.load(tmp_path / "model")


def test_a_saved_model_of_ones_own_must_be_registered_again_and_holds_no_path(store, tmp_path):
    sign = [1]

    class Line(torch.nn.Linear):
        def __init__(self, n_inputs):
            super().__init__(n_inputs, 1)

        def forward(self, inputs):
            return sign[0] * super().forward(inputs)[..., 0]

    fleet_table().write_csv(tmp_path / "pumps.csv")
    rulloss.ingest("fleet", tmp_path / "pumps.csv", store=store.root, **PUMPS)
    executed(store, datasets.load(store, "pumps"), settings={"model": rulloss.model(Line).__name__, "epochs": 40})
    model = rulloss.load("pumps", store=store.root)
    assert str(tmp_path) not in (model.save(tmp_path / "model") / "model.json").read_text()
    del rulloss.models.model.MODELS["Line"]
    with pytest.raises(rulloss.UserError, match=r"needs the model Line .* Register it again"):
        rulloss.load(tmp_path / "model")
    rulloss.model(Line)
    assert rulloss.load(tmp_path / "model").predict(NEW).equals(model.predict(NEW))
    sign[0] = -1
    with pytest.raises(rulloss.UserError, match="has changed since it was trained"):
        model.predict(NEW)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda at: rulloss.ingest(NEW, store=at), "kind of data first"),
        (lambda at: rulloss.run(datasets="pumps", losses=[power(1), power(3)], store=at), "Two definitions of a loss"),
        (lambda at: rulloss.load("pumps", store=at).save(at / "store.json" / "x"), "can't be made"),
        (lambda at: rulloss.ingest("fleets", NEW, store=at), "Did you mean 'fleet'"),
        (lambda at: rulloss.ingest("fleet", NEW, store=at, **PUMPS, exlude="x"), "Did you mean 'exclude'"),
        (lambda at: rulloss.ingest("fleet", NEW, store=at, name="x", time="hour"), "needs either --unit"),
        (lambda at: rulloss.ingest("fleet", NEW, store=at, **PUMPS, cap="much"), "must be a number"),
        (lambda at: rulloss.ingest("fleet", NEW, store=at, **PUMPS), "Unknown column of the data frame 'rul'"),
        (lambda at: rulloss.ingest("fleet", NEW.clear(), store=at, **PUMPS), "the data frame is empty"),
        (lambda at: rulloss.ingest("fleet", 5, store=at, **PUMPS), "Give a path or a data frame"),
        (lambda at: rulloss.ingest("series", NEW, store=at, **GRID, lead=0), "whole numbers from 1"),
        (lambda at: rulloss.run(datasets="pump", store=at), "Did you mean 'pumps'"),
        (lambda at: rulloss.run(datasets="pumps", epoch=2, store=at), "Did you mean 'epochs'"),
        (lambda at: rulloss.run(datasets="pumps", epochs={"a": 1}.values, store=at), "must be a number"),
        (lambda at: rulloss.run(datasets="pumps", losses=[lambda p, t: p - t], store=at), "can't be a name"),
        (lambda at: rulloss.run(datasets="pumps", losses=[torch.nn.L1Loss()], store=at), "has no name"),
        (lambda at: rulloss.run(datasets=NEW, store=at), "rulloss.ingest"),
        (lambda at: rulloss.run(datasets="pumps", seeds=[-1], store=at), "not a list of seeds"),
        (lambda at: rulloss.run(datasets="pumps", device="gpu", store=at), "Unknown device 'gpu'"),
        (lambda at: rulloss.run(["pumps"], store=at), "datasets="),
        (lambda at: rulloss.load("pump", store=at), "Did you mean 'pumps'"),
        (lambda at: rulloss.load(Path(at)), "not a saved model"),
        (lambda at: rulloss.load("pumps", store=at).predict(NEW.drop("heat")), "lacks columns that the model needs"),
        (lambda at: rulloss.load("pumps", store=at).predict(NEW, level=90), "between 0 and 1"),
        (lambda at: rulloss.sql("FROM nothing", store=at), "nothing"),
        (lambda at: rulloss.sql("FROM results", store=at / "elsewhere"), "There is no store"),
    ],
)
def test_a_mistake_raises_a_user_error_and_stores_nothing(trained, call, message):
    before = sorted(trained[0].rglob("*"))
    with pytest.raises(rulloss.UserError, match=message):
        call(trained[0])
    assert sorted(trained[0].rglob("*")) == before


def test_an_undecorated_loss_cannot_be_named_in_a_later_call_since_it_may_have_been_redefined(trained):
    options = {"datasets": "pumps", "dry_run": True, "store": trained[0]}
    rulloss.run(losses=[power(1), "mine:weight=2"], **options)
    with pytest.raises(rulloss.UserError, match="Unknown loss 'mine'"):
        rulloss.run(losses="mine:weight=2", **options)


def test_a_quiet_study_still_warns_and_the_callers_precision_is_its_own(store):
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.warns(RuntimeWarning, match="SIMULATED DATA"):
            rulloss.run(
                datasets="simulated-fleet", losses="mse", seeds=0, set={"epochs": 9}, quiet=True, store=store.root
            )
        rows = datasets.load(store, "simulated-fleet").rows.filter(split="test")
        model = rulloss.load("simulated-fleet", store=store.root)
        assert len(model.predict(rows.rename(lambda name: name.removeprefix("input:")))) == 60
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_interval_comes_back_as_a_duration(trained):
    rows = rulloss.sql("SELECT 1 AS one, INTERVAL 90 SECOND AS took", store=trained[0])
    assert rows.to_dicts() == [{"one": 1, "took": timedelta(seconds=90)}]


def test_durations_and_binned_columns_are_read_and_nested_ones_are_listed(store):
    pandas = pytest.importorskip("pandas")
    cut_short = fleet_table().filter(pl.col("rul") > 5)
    frame = cut_short.with_columns(hour=pl.from_epoch(3600 * pl.col("hour")), rul=pl.duration(hours="rul")).to_pandas()
    frame = frame.assign(band=pandas.cut(frame["heat"], 2), tags=[[1]] * len(frame))
    notes = rulloss.ingest("fleet", frame, store=store.root, **PUMPS, keep="band").notes["pumps"]
    assert datasets.load(store, "pumps").rows["target"].to_list() == (3600 * cut_short["rul"]).to_list()
    assert notes[-2:] == ("inputs: band (categories), heat, shake, site (categories)", "left out: tags (empty)")


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda rows: rows.assign(hour=rows["when"].dt.hour, when=rows["when"].dt.normalize()), {"time": "when,hour"}),
        (lambda rows: rows, {"date_format": "%d/%m/%Y %H:%M"}),
        (lambda rows: rows.set_index("when").to_period("h"), {}),
    ],
)
def test_dates_that_come_as_dates_need_no_format(store, change, options):
    rulloss.ingest("series", change(series_table().to_pandas()), store=store.root, **GRID | options)
    assert datasets.load(store, "grid").rows["time"].to_list() == series_table()["when"].dt.epoch("s").to_list()
