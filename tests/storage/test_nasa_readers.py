import gzip
import zipfile
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from benchmarks import nasa
from rulloss.data.dataset import Request
from rulloss.data.fleet import prepare_fleet
from rulloss.data.sequences import Preparing
from rulloss.data.series import prepare_series
from rulloss.errors import UserError
from rulloss.storage import datasets
from rulloss.storage.readers import cmapss
from rulloss.storage.sources.source import SOURCES, Places, Reading, read_source
from tests.helpers import cmapss_text, native_omni_text, query

FILES = {
    "train_FD001.txt": cmapss_text([30, 41, 35]),
    "test_FD001.txt": cmapss_text([12, 20], 1),
    "RUL_FD001.txt": "7 \n150 \n",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Three small files that stand as NASA's FD001."""
    (folder := tmp_path / "data").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
        values = np.loadtxt(folder / name, ndmin=2)
        monkeypatch.setitem(
            cmapss.NASA, ("FD001", name.split("_")[0].lower()), (len(values), cmapss.values_digest(values))
        )
    return folder


def ingest(store, kind, path, **options):
    [dataset] = read_source(Request(kind, str(path), **options), Reading(store, Places(offline=True)))
    datasets.save(store, dataset)
    return dataset


def test_rul_counts_down_to_failure_or_to_the_rul_file(store, folder):
    ingest(store, "cmapss", folder)
    assert query(store, "SELECT split, unit, max(rul), min(rul) FROM cmapss GROUP BY ALL ORDER BY ALL") == [
        ("test", 1, 18, 7), ("test", 2, 169, 150), ("train", 1, 29, 0), ("train", 2, 40, 0), ("train", 3, 34, 0),
    ]  # fmt: skip


def test_gzip_and_nested_zips_give_the_same_rows(store, folder, tmp_path):
    plain = ingest(store, "cmapss", folder).rows
    (packed := tmp_path / "packed" / "cmapss").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "CMAPSSData.zip", "w") as inner:
        for name, text in FILES.items():
            (packed / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
            inner.writestr(name, text)
        inner.writestr("readme.txt", "words")
        inner.writestr("__MACOSX/._train_FD001.txt", "\0")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as outer:
        outer.write(tmp_path / "CMAPSSData.zip", "Turbofan/CMAPSSData.zip")
    for path in (packed.parent, tmp_path / "outer.zip"):
        assert ingest(store, "cmapss", path).rows.equals(plain)


def test_nasas_values_are_known_in_any_form_and_a_split_may_arrive_alone(store, folder, tmp_path):
    table = (
        pl.DataFrame(np.loadtxt(folder / "train_FD001.txt"), cmapss.COLUMNS)
        .with_columns(label1=1)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    table.select(reversed(table.columns)).write_csv(
        tmp_path / "engines.csv", separator=";", decimal_comma=True, include_bom=True
    )
    train_only = ingest(store, "cmapss", tmp_path / "engines.csv")
    with pytest.raises(UserError, match="FD001 has no test split"):
        prepare_fleet(SOURCES["cmapss"].for_study(train_only, "FD001"), Preparing())
    assert ingest(store, "cmapss", folder / "test_FD001.txt").rows.equals(ingest(store, "cmapss", folder).rows)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train_FD001.txt", FILES["train_FD001.txt"][:-100], "line 106: .* cut or damaged"),
        (
            "train_FD001.txt",
            "".join(FILES["train_FD001.txt"].splitlines(keepends=True)[:90]),
            "90 rows where NASA's has 106",
        ),
        ("train_FD001.txt", FILES["train_FD001.txt"][:-5], "values that differ from NASA's"),
        ("RUL_FD001.txt", "7\n", "1 rows where NASA's has 2"),
        ("test_FD001.txt", "", "is empty"),
    ],
)
def test_a_damaged_file_is_refused_by_name(store, folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        ingest(store, "cmapss", folder)


def test_a_cut_gzip_is_refused(store, tmp_path):
    (file := tmp_path / "omni2_2011.dat.gz").write_bytes(
        gzip.compress(native_omni_text(2011, range(300, 400)).encode())[:-30]
    )
    with pytest.raises(UserError, match="cut short or damaged"):
        ingest(store, "omni", file)


def test_a_part_is_stored_under_its_own_name_but_not_with_too_few_answers(store, folder):
    (folder / "train_FD001.txt").write_text(cmapss_text([30]))
    ingest(store, "cmapss", folder, name="part")
    assert query(store, "SELECT DISTINCT subset FROM cmapss") == [("part",)]
    (folder / "RUL_FD001.txt").write_text("7\n")
    with pytest.raises(UserError, match="1 values for 2 test engines"):
        ingest(store, "cmapss", folder, name="part")


def test_omni_merges_by_hour_and_the_newer_ingest_wins_where_it_speaks(store, tmp_path):
    (file := tmp_path / "omni.dat").write_text(native_omni_text(2011, [400, 999, 420, 430, 440]))
    ingest(store, "omni", file)
    # A revision, an hour withdrawn, and a tail that was saved before it was known.
    file.write_text(native_omni_text(2011, [9999, 435, 9999, 9999], first_hour=2))
    ingest(store, "omni", file)
    assert [row[0] for row in query(store, "SELECT speed FROM omni ORDER BY time")] == [400, 999, None, 435, 440, None]
    (file := tmp_path / "speed.csv").write_text(
        "# made by "
        "CDAWeb\n#\nTIME_AT_CENTER_OF_HOUR,1AU_IP_PLASMA_SPEED_Km/s\n2011-01-01T00:30:00.000Z,405.000\n# end\n"
    )
    ingest(store, "omni", file)
    assert query(store, "FROM omni ORDER BY time LIMIT 1") == [(datetime(2011, 1, 1), 405, 7.1, None, 5.5, *[1] * 7)]


def test_daily_means_are_refused_and_so_is_a_study_on_too_short_a_span(store, tmp_path):
    lines = native_omni_text(2011, [400] * 96).splitlines(keepends=True)
    (file := tmp_path / "omni.dat").write_text("".join(lines[::24]))
    with pytest.raises(UserError, match="step of 24 hours"):
        ingest(store, "omni", file)
    file.write_text("".join(lines))
    with pytest.raises(UserError, match="does not cover 2011, 2012"):
        prepare_series(SOURCES["omni"].for_study(ingest(store, "omni", file), "omni"), Preparing(lead=0))


def test_the_real_data_has_its_published_counts_and_moments(store, real_data):
    read = {
        each.name: each
        for kind in ("cmapss", "omni")
        for each in read_source(Request(kind), Reading(store, Places(real_data, True)))
    }
    for dataset in read.values():
        datasets.save(store, dataset)
    assert query(store, "SELECT count(DISTINCT unit), count(*) FROM cmapss GROUP BY subset, split ORDER BY "
        "subset, split DESC") == [
        (100, 20_631), (100, 13_096), (260, 53_759), (259, 33_991),
        (100, 24_720), (100, 16_596), (249, 61_249), (248, 41_214),
    ]  # fmt: skip
    moments = "count(*), count(speed), avg(speed), stddev(speed), median(speed), skewness(speed), kurtosis(speed)"
    [got] = query(store, f"SELECT {moments} FROM omni WHERE time >= '2011-01-01' AND time < '2021-09-01'")
    assert got == pytest.approx((93_504, 93_354, 413.92, 91.29, 393, 1.009, 0.681), abs=0.005)
    assert [
        np.count_nonzero(prepare_fleet(SOURCES["cmapss"].for_study(read[name], "FD001"), Preparing()).answers.weight)
        for name in ("FD002", "FD004")
    ] == [259, 248]
    answers = prepare_series(SOURCES["omni"].for_study(read["omni"], "omni"), Preparing(lead=0)).answers
    errors = [
        np.sqrt(np.nanmean((answers.baselines[name] - answers.truth) ** 2)) for name in ("persistence", "recurrence")
    ]
    assert (answers.weight.sum(), *errors) == pytest.approx((18_893, 61.1, 83.6), abs=0.05)

    # Hours outside the period are not used, so they must not retrain anything.
    revised = read["omni"].rows.with_columns(
        speed=pl.when(pl.col("time").dt.year() == 2022).then(500).otherwise("speed")
    )
    keys = [
        [
            prepare_series(SOURCES["omni"].for_study(each, name), Preparing(lead=0)).problem.key
            for each in (read["omni"], replace(read["omni"], rows=revised))
        ]
        for name in ("omni", "omni-latest")
    ]
    assert [old == new for old, new in keys] == [True, False]


@pytest.mark.parametrize(
    ("name", "split", "rows", "final"),
    [
        ("semicolons.csv", "train", 658, [0, 0, 0]),
        ("float_ids.csv", "train", 658, [0, 0, 0]),
        ("bom_decimal_comma.csv", "train", 658, [0, 0, 0]),
        ("excel_table.xlsx", "train", 658, [0, 0, 0]),
        ("pandas_index_rul.csv", "test", 591, [44, 51, 27]),
        ("crlf_settings_named_sensor.csv", "test", 206, [None] * 3),
    ],
)
def test_cmapss_as_people_saved_it(store, real_data, name, split, rows, final):
    file = real_data / "samples/cmapss" / name
    with pytest.raises(UserError, match="--name"):
        ingest(store, "cmapss", file)
    got = ingest(store, "cmapss", file, name="part", split=split).rows
    original = np.loadtxt(
        real_data / "cmapss" / f"{split}_{'FD003' if 'pandas' in name else 'FD001'}.txt.gz", max_rows=rows
    )
    assert np.array_equal(got.select(cmapss.COLUMNS).to_numpy(), original)
    assert got.group_by("unit", maintain_order=True).last()["rul"].to_list() == final


@pytest.mark.parametrize(
    ("name", "speed_column", "expected"),
    [
        ("omniweb_subset.lst", 0, (datetime(2023, 11, 6), 72, 65, 644.02)),
        ("omniweb_without_fmt.txt", 10, (datetime(2020, 1, 1), 500, 500, 372.67)),
        ("cdaweb_with_comments.csv", 0, (datetime(2021, 4, 1), 500, 483, 421.18)),
        ("native_57_words_omni2_2000.dat", 0, (datetime(2000, 1, 1), 500, 500, 468.84)),
        ("native_padded_tail_omni2_2015.csv", 0, (datetime(2015, 12, 7), 600, 241, 535.19)),
        ("resaved_spreadsheet.csv", 0, (datetime(2010, 1, 1), 500, 500, 350.83)),
    ],
)
def test_omni_as_people_saved_it(store, real_data, name, speed_column, expected):
    ingest(store, "omni", real_data / "samples/omni" / name, speed_column=speed_column)
    assert query(store, "SELECT min(time), count(*), count(speed), round(avg(speed), 2) FROM omni") == [expected]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cmapss/damaged_PM_train.txt", "cut or damaged"),
        ("omni/omniweb_without_fmt.txt", "--speed-column"),
        ("omni/omniweb_html_no_speed.txt", "no speed column"),
        ("omni/resaved_no_speed.csv", "no speed column"),
        ("omni/one_minute.txt", "minute data"),
    ],
)
def test_samples_that_must_be_refused(store, real_data, name, message):
    with pytest.raises(UserError, match=message):
        ingest(store, name.split("/")[0], real_data / "samples" / name)


def test_an_omniweb_page_is_read_by_its_labels(store, tmp_path):
    (file := tmp_path / "page.txt").write_text(
        "<B>Listing for omni2 data</B><hr><pre>Selected parameters:\n 1 sigma-V, km/s\n 2 SW Plasma Speed, km/s\n\n"
        "YEAR DOY HR  1  2\n2024  60  0  12.  450.\n2024  60  1 9999. 9999.\n</pre><hr>\n</BODY>"
    )
    assert ingest(store, "omni", file).rows.select("time", "speed").rows() == [
        (datetime(2024, 2, 29, 0), 450),
        (datetime(2024, 2, 29, 1), None),
    ]


def test_the_benchmarks_reading_of_fd002_gives_the_inputs_of_a_study(real_data, store):
    stored = ingest(store, "cmapss", real_data, subset="FD002")
    ours = prepare_fleet(SOURCES["cmapss"].for_study(stored, "FD002"), Preparing(folds=5)).problem.fold(0)
    assert np.array_equal(nasa.problem(real_data, "FD002")[0].fold(0).test.inputs, ours.test.inputs)


def test_the_drivers_of_storms_have_the_samples_figures_and_omni_dst_its_periods(real_data, store):
    stored = ingest(store, "omni", real_data / "samples/omni_years")
    figures = "SELECT count(bz), avg(bz), avg(kp), max(kp), avg(dst), min(dst) FROM omni WHERE year(time) < 2016"
    assert query(store, figures) == [pytest.approx((87_648, 0.046, 15.080, 83, -9.844, -223), abs=5e-4)]
    prepared = prepare_series(SOURCES["omni"].for_study(stored, "omni-dst"), Preparing())
    assert prepared.answers.timestamp[[0, -1]].tolist() == [datetime(2014, 1, 1), datetime(2015, 12, 31, 23)]
    assert prepared.resolved["lead"] == 6


def test_an_omni_stored_without_the_drivers_opens_and_says_what_omni_dst_lacks(store, tmp_path):
    (file := tmp_path / "omni2_2011.dat").write_text(native_omni_text(2011, [400, 410]))
    ingest(store, "omni", file)
    stored = store.dataset_files()["omni"]
    about = {"rulloss": pl.read_parquet_metadata(stored)["rulloss"]}
    pl.read_parquet(stored.read_bytes())[:, :5].write_parquet(stored, metadata=about)
    assert query(store, "SELECT speed, dst FROM omni ORDER BY time") == [(400, None), (410, None)]
    with pytest.raises(UserError, match=r"omni-dst needs the hourly dst .* does not cover 2006"):
        SOURCES["omni"].for_study(datasets.load(store, "omni"), "omni-dst")
    file.write_text(native_omni_text(2011, [420], first_hour=2))
    ingest(store, "omni", file)
    assert query(store, "SELECT speed, dst FROM omni ORDER BY time") == [(400, None), (410, None), (420, 1)]
