import calendar
import hashlib
import socket
import threading
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rulloss.data.dataset import Request
from rulloss.engine.gathering import gather
from rulloss.errors import Unavailable
from rulloss.storage import datasets, downloads
from rulloss.storage.downloads import Mirror, fetch
from rulloss.storage.sources import solar_wind, turbofans
from rulloss.storage.sources.source import Places, Reading, read_source
from rulloss.study.definition import Study, load_study
from tests.helpers import native_omni_text, small_fleet

BODY = b"turbofan" * 20_000
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def site(monkeypatch):
    asked = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked[self.path] += 1
            body = b"other" if self.path == "/wrong" else BODY
            if self.path.endswith(".dat"):
                body = native_omni_text(
                    year := int(self.path[-8:-4]),
                    [400, 410] * (asked["days"] * 12 + 12 * calendar.isleap(year) * bool(asked["days"]) or 1),
                ).encode()
                if year == datetime.now(UTC).year:
                    return self.send_error(404)
                if asked[self.path] <= asked[f"refuse {year}"]:
                    self.send_response(429)
                    self.send_header("Retry-After", "0")
                    return self.end_headers()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            cut = self.path == "/cut" or (self.path == "/cut-once" and asked[self.path] == 1)
            return self.wfile.write(body[: len(body) // 2] if cut else body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(downloads, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.fixture
def dead():
    """Our own port, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


def test_bad_mirrors_are_passed_over_and_a_cut_transfer_is_tried_again(site, dead, tmp_path):
    address, asked = site
    mirrors = [Mirror(url, SHA256) for url in (dead, f"{address}/wrong", f"{address}/cut", f"{address}/cut-once")]
    assert fetch(mirrors, tmp_path, "data.zip").read_bytes() == BODY
    assert asked == {"/wrong": 1, "/cut": 4, "/cut-once": 2}


def test_when_all_fail_each_fault_is_named_and_nothing_is_left(site, dead, tmp_path):
    mirrors = [Mirror(dead), Mirror(f"{site[0]}/wrong", SHA256), Mirror(f"{site[0]}/cut")]
    with pytest.raises(Unavailable, match=r"could not be reached; .* wrong checksum; .* cut the transfer"):
        fetch(mirrors, tmp_path, "data.zip")
    assert not list(tmp_path.iterdir())


def test_omni_is_downloaded_year_by_year_though_the_newest_is_not_out_yet(site, store, monkeypatch):
    monkeypatch.setattr(solar_wind, "ADDRESS", f"{site[0]}/")
    [omni] = read_source(Request("omni"), Reading(store))
    assert omni.rows["time"].dt.year().unique().to_list() == list(range(2011, datetime.now(UTC).year))


def years_asked(asked):
    """With how often, and the count is started again."""
    return {int(path[-8:-4]): asked.pop(path) for path in list(asked) if path.endswith(".dat")}


def test_a_429_is_tried_again_and_finished_years_are_kept(site, store, monkeypatch):
    address, asked = site
    monkeypatch.setattr(solar_wind, "ADDRESS", f"{address}/")
    asked.update({"refuse 2012": 2, "refuse 2014": 99})
    with pytest.raises(Unavailable, match=r"answered 429\. The next try goes on from the 3 finished"):
        read_source(Request("omni"), Reading(store, wanted=("omni",)))
    assert years_asked(asked) == {2011: 1, 2012: 3, 2013: 1, 2014: 4}
    del asked["refuse 2014"]
    [omni] = read_source(Request("omni"), Reading(store, wanted=("omni",)))
    assert years_asked(asked) == dict.fromkeys(range(2014, 2022), 1)
    assert omni.rows["time"].dt.year().unique().to_list() == list(range(2011, 2022))
    assert not store.downloads.exists()


def test_a_study_downloads_only_the_years_that_it_needs_and_lacks(site, store, monkeypatch):
    address, asked = site
    monkeypatch.setattr(solar_wind, "ADDRESS", f"{address}/")
    asked["days"], this_year = 365, datetime.now(UTC).year

    def years_for(dataset, refresh=False):
        gathered = gather(Study(name="s", datasets=[dataset], refresh=refresh), store, Places(), may_simulate=False)
        for staged in gathered.staged:
            staged.store()
        assert gathered.warnings == []
        return list(years_asked(asked))

    assert years_for("omni") == list(range(2011, 2022))
    assert years_for("omni", refresh=True) == []
    assert years_for("omni-dst") == list(range(2006, 2011))
    assert years_for("omni-dst") == []
    assert years_for("omni-latest") == list(range(2022, this_year + 1))
    assert years_for("omni-latest") == []
    assert years_for("omni-latest", refresh=True) == [this_year - 1, this_year]


def test_offline_asks_nobody(site, store, monkeypatch):
    monkeypatch.setattr(solar_wind, "ADDRESS", f"{site[0]}/")
    with pytest.raises(Unavailable, match="--offline"):
        read_source(Request("omni"), Reading(store, Places(offline=True)))
    assert not site[1]


def test_with_no_network_quick_alone_goes_on_with_simulated_data(site, dead, store, monkeypatch):
    """Promise 7."""
    monkeypatch.setattr(solar_wind, "ADDRESS", dead)
    monkeypatch.setattr(turbofans, "MIRRORS", [Mirror(dead)])
    gathered = gather(load_study("quick"), store, Places(), may_simulate=True)
    assert gathered.study.dataset_names == list(gathered.datasets) == ["simulated-fleet", "simulated-wind"]
    assert all(warning.startswith("SIMULATED") and "--data" in warning for warning in gathered.warnings)
    for name in ("cmapss", "nightly"):
        with pytest.raises(Unavailable, match="--data"):
            gather(load_study(name), store, Places(), may_simulate=False)


def test_the_nightly_study_takes_in_own_datasets_and_goes_on_without_nasas(store):
    datasets.save(store, replace(small_fleet(), request=Request("fleet", "gone.csv", "fleet", unit="u", time=("t",))))
    gathered = gather(load_study("nightly"), store, Places(offline=True), may_simulate=False)
    assert gathered.study.dataset_names == ["fleet"]
    assert [warning.split(",")[0] for warning in gathered.warnings] == [
        "The source of fleet could not be read",
        "FD001 is left out",
        "omni-latest is left out",
    ]
