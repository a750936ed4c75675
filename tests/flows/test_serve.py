import shutil
import signal
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flows.commands import PATIENCE, SMALL, all_gone, environment, eventually, family, listening, rulloss, served
from tests.helpers import query, series_table

pytestmark = pytest.mark.xdist_group("serve")


@pytest.fixture
def page(service):
    """Signed in to the UI."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    loopback_only = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=loopback_only).new_page(
            viewport={"width": 1400, "height": 1500}
        )
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        page.goto(service.address)
        page.locator("input[type=password]").fill(service.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").first.wait_for()
        yield page


def test_the_server_is_closed_to_whoever_lacks_the_password(service):
    """Promise 8."""
    with httpx.Client(base_url=f"{service.address}/api", trust_env=False) as client:
        assert client.post("deployments/filter").status_code == 401
        assert client.post("deployments/filter", auth=("rulloss", "guess")).status_code == 401
        asked = client.options(
            "deployments/filter", headers={"Origin": "http://example.test", "Access-Control-Request-Method": "POST"}
        )
        assert "access-control-allow-origin" not in asked.headers
    assert {address.ip for address in listening([psutil.Process(service.process.pid), *family(service.process)])} == {
        "127.0.0.1"
    }
    assert [
        stat.S_IMODE(path.stat().st_mode) for path in (service.store.prefect, service.store.prefect / "password")
    ] == [0o700, 0o600]
    assert service.call("admin/settings", method="GET")["server"]["analytics_enabled"] is False


def test_a_form_takes_only_registered_names(service):
    for parameters in ({"study": "/tmp/mine.toml"}, {"losses": ["os.system"]}):
        with pytest.raises(httpx.HTTPStatusError, match="409"):
            service.start("study/on-demand", **parameters)


def test_a_study_started_from_the_form_completes_and_shows_its_plots(service, page):
    def flow_runs():
        return {
            run["id"] for run in service.call("flow_runs/filter", {"deployments": {"name": {"any_": ["on-demand"]}}})
        }

    before = flow_runs()
    page.goto(f"{service.address}/v2/deployments/deployment/{service.deployment('study/on-demand')['id']}/run")
    for field, names in (("datasets", ["simulated-fleet"]), ("losses", ["mse", "cubed"])):
        for name in names:
            page.get_by_role("button", name=f"Select {field}").click()
            page.get_by_role("option", name=name, exact=True).click()
            page.keyboard.press("Escape")
            expect(page.get_by_role("option")).to_have_count(0)
    page.get_by_role("textbox", name="seeds").fill("0-2")
    page.get_by_role("spinbutton", name="epochs").fill("3")
    page.get_by_role("button", name="Submit").click()
    [flow_run] = eventually(lambda: page.wait_for_timeout(100) or flow_runs() - before)
    assert service.ending(flow_run) == "COMPLETED"
    results = (
        f"SELECT DISTINCT dataset, loss FROM results JOIN studies USING (study_id) WHERE flow_run_id = '{flow_run}' "
        "ORDER BY ALL"
    )
    assert query(service.store, results) == [("simulated-fleet", "cubed"), ("simulated-fleet", "mse")]
    artifacts = {each["type"]: each for each in service.of("artifacts", flow_run)}
    assert (artifacts["progress"]["data"], "table" in artifacts) == (100, True)
    page.goto(f"{service.address}/v2/artifacts/artifact/{artifacts['markdown']['id']}")
    plot = page.get_by_alt_text("differences", exact=True)
    expect(plot).to_be_visible()
    eventually(lambda: plot.evaluate("image => image.naturalWidth") > 1000)


def crawling(service):
    """A served study that is in the middle of training, and its processes."""
    service.plugin.tell("crawl")
    flow_run = service.start("study/on-demand", datasets=["simulated-fleet"], losses=["obedient"], reuse=False)
    flow = psutil.Process(eventually(service.plugin.trainers)[0]).parent()
    return flow_run, [flow, *flow.children(recursive=True)]


def study_status(service, flow_run):
    return query(service.store, f"SELECT status FROM studies WHERE flow_run_id = '{flow_run}'")[0][0]


def test_cancel_in_the_ui_leaves_no_process(service, page):
    flow_run, processes = crawling(service)
    page.goto(f"{service.address}/v2/runs/flow-run/{flow_run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Cancel Flow Run").click()
    all_gone(processes)
    assert (service.ending(flow_run), study_status(service, flow_run)) == ("CANCELLED", "cancelled")


def test_a_served_run_that_is_killed_does_not_stay_running(service):
    flow_run, processes = crawling(service)
    eventually(lambda: service.of("task_runs", flow_run))
    processes[0].kill()
    all_gone(processes)
    assert (service.ending(flow_run), study_status(service, flow_run)) == ("CRASHED", "crashed")
    eventually(lambda: not {"RUNNING", "PENDING"} & {task["state_type"] for task in service.of("task_runs", flow_run)})


def test_a_dataset_ingested_in_the_ui_joins_the_form_and_run_joins_the_server(service, tmp_path):
    series_table().write_csv(tmp_path / "grid.csv")
    assert (
        service.ending(
            service.start(
                "ingest/ingest", kind="series", path=str(tmp_path / "grid.csv"), name="grid", time="when", target="load"
            )
        )
        == "COMPLETED"
    )
    eventually(
        lambda: (
            "grid"
            in service.deployment("study/on-demand")["parameter_openapi_schema"]["properties"]["datasets"]["items"][
                "enum"
            ]
        )
    )
    rulloss(environment(service.store), "run", "--datasets", "grid", *SMALL[2:])
    [(flow_run,)] = query(service.store, "SELECT flow_run_id FROM studies ORDER BY study_id DESC LIMIT 1")
    assert "grid mae seed 2" in [task["name"] for task in service.of("task_runs", flow_run)]


def test_no_submission_fails_while_the_database_is_busy(service):
    submitting = threading.Event()

    def write_on():
        with closing(sqlite3.connect(service.store.prefect / "prefect.db", timeout=60, isolation_level=None)) as other:
            while not submitting.wait(0.02):
                other.execute("UPDATE flow SET updated = strftime('%Y-%m-%d %H:%M:%f000', 'now')")

    # For a day that never comes, so that they are only recorded.
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}}
    path = f"deployments/{service.deployment('study/on-demand')['id']}/create_flow_run"
    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(write_on)
        try:
            made = list(pool.map(lambda _: service.call(path, later)["id"], range(100)))
        finally:
            submitting.set()
        writer.result()
    recorded = {"flow_runs": {"expected_start_time": {"after_": "2098-01-01T00:00:00Z"}}}
    assert (len(set(made)), service.call("flow_runs/count", recorded)) == (100, 100)


def test_studies_take_turns_and_a_double_click_trains_once(service):
    service.plugin.tell("crawl")
    form = {"datasets": ["simulated-fleet"], "losses": ["obedient"], "seeds": "7-8", "epochs": 3, "reuse": False}
    clicks = [service.start("study/on-demand", **form, name="twice") for _ in range(2)]
    # Both as of one moment, however slow this machine is.
    with closing(sqlite3.connect(service.store.prefect / "prefect.db", timeout=60, isolation_level=None)) as database:
        database.execute(
            "UPDATE flow_run SET created = (SELECT created FROM flow_run WHERE id = ?) WHERE id = ?", clicks
        )

    def state_names():
        return {service.call(f"flow_runs/{each}", method="GET")["state_name"] for each in clicks}

    eventually(lambda: state_names() == {"Running", "AwaitingConcurrencySlot"})
    service.plugin.tell()
    assert [service.ending(each) for each in clicks] == ["COMPLETED", "COMPLETED"]
    assert query(service.store, "SELECT trained, reused FROM studies WHERE name = 'twice' ORDER BY study_id") == [
        (2, 0),
        (0, 2),
    ]


@pytest.fixture
def webhook():
    """A function that sets up the automation of the docs on a service, and the messages that have arrived."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def subscribe(service):
        kind = service.call("block_types/slug/custom-webhook", method="GET")["id"]
        [schema] = service.call("block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind]}}})
        data = {"name": "hook", "url": f"http://127.0.0.1:{server.server_port}", "json_data": {"text": "{{body}}"}}
        block = {"name": "hook", "block_type_id": kind, "block_schema_id": schema["id"], "data": data}
        flows = [f"prefect.flow.{flow['id']}" for flow in service.call("flows/filter")]
        trigger = {
            "type": "event",
            "posture": "Reactive",
            "expect": ["prefect.flow-run.Failed", "prefect.flow-run.Crashed"],
            "match_related": {"prefect.resource.role": "flow", "prefect.resource.id": flows},
            "for_each": ["prefect.resource.id"],
        }
        body = "{{ flow_run.name }} {{ flow_run.state.name }}: {{ flow_run.state.message }}"
        action = {
            "type": "send-notification",
            "block_document_id": service.call("block_documents/", block)["id"],
            "body": body,
        }
        service.call("automations/", {"name": "tell me", "trigger": trigger, "actions": [action]})

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield subscribe, messages
        server.shutdown()


def test_a_second_serve_on_the_store_is_refused(service):
    assert "already running" in rulloss(environment(service.store), "serve", "--port", "0", status=2)


@pytest.mark.xdist_group("night")
def test_the_nightly_run_fires_by_itself_and_retrains_only_what_changed(env, store, tmp_path, webhook):
    for name in ("changed", "same", "gone", "cut"):
        series_table(seed=len(name) + (name == "same")).write_csv(tmp_path / f"{name}.csv")
        rulloss(env, "ingest", "series", tmp_path / f"{name}.csv", "--name", name, "--time", "when", "--target", "load")
    (study := tmp_path / "night.toml").write_text(
        "datasets = ['changed', 'same', 'gone', 'cut']\nlosses = ['mse']\nseeds = '0-1'\n[settings]\nepochs = 3\n"
    )
    rulloss(env, "run", study)
    series_table(hours=950).write_csv(tmp_path / "changed.csv")
    (tmp_path / "gone.csv").unlink()
    series_table(seed=3)[:500].write_csv(tmp_path / "cut.csv")
    subscribe, messages = webhook

    # Stopping pauses the schedule, so that no night is replayed. Starting must take it up again.
    with served(store, "--study", study) as earlier:
        subscribe(earlier)
        earlier.stop()
    with served(store, "--study", study, "--cron", "* * * * *") as service:
        nightly = service.deployment("study/nightly")
        assert (nightly["global_concurrency_limit"]["limit"], nightly["concurrency_options"]["collision_strategy"]) == (
            1,
            "CANCEL_NEW",
        )
        night = eventually(
            lambda: query(store, "SELECT study_id FROM studies WHERE status = 'completed' ORDER BY study_id OFFSET 1")
        )[0][0]
        for said in ("ingest gone Failed: The source of gone could not be read", "400 of its 900 rows are gone"):
            eventually(lambda said=said: any(said in message for message in messages))
        output = service.stop(signal.SIGINT)
    assert (service.process.returncode, "Traceback" in output) == (0, False), output
    assert dict(query(store, f"SELECT DISTINCT dataset, reused FROM results WHERE study_id = '{night}'")) == {
        "changed": False,
        "same": True,
        "gone": True,
        "cut": True,
    }
    assert query(store, "SELECT rows FROM datasets WHERE dataset = 'cut'") == [(900,)]
    page = (store.report(night) / "report.html").read_text()
    order = [
        "The source of gone could not be read",
        "What changed",
        "900 rows became 950",
        "3 of 3 stored runs",
        "Recommendation",
    ]
    assert sorted(order, key=page.index) == order


@pytest.mark.xdist_group("night")
def test_a_killed_serve_takes_its_runs_with_it_and_the_next_starts_clean(store, plugin, tmp_path, webhook):
    (study := tmp_path / "night.toml").write_text(
        "datasets = ['simulated-fleet']\nlosses = ['obedient']\nplugins = ['plugin/mine.py']"
    )
    plugin.tell("crawl")
    with served(store, "--study", study, "--workers", "1") as service:
        webhook[0](service)
        flow_run = service.start("study/nightly")
        eventually(plugin.trainers)
        # A night never overlaps itself.
        assert service.ending(service.start("study/nightly")) == "CANCELLED"
        # A study on demand waits for it.
        waiting = service.start("study/on-demand", datasets=["simulated-wind"])
        logs = {"logs": {"flow_run_id": {"any_": [waiting]}}}
        eventually(lambda: any("Waiting for the study" in log["message"] for log in service.call("logs/filter", logs)))
        assert len(store.study_ids()) == 1
        limits = [
            f"v2/concurrency_limits/deployment:{service.deployment(f'study/{name}')['id']}"
            for name in ("nightly", "on-demand")
        ]
        service.stop(signal.SIGKILL)
    with served(store, "--study", study) as service:
        assert (service.state(flow_run), study_status(service, flow_run)) == ("CRASHED", "crashed")
        assert [service.call(each, method="GET")["active_slots"] for each in limits] == [0, 0]
        eventually(lambda: any("nightly Crashed" in message for message in webhook[1]))
        service.stop()
