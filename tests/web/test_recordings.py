"""Recording from the workbench, on a stack that starts in a moment."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from agentlab.captures.library import Library
from agentlab.captures.recording.progress import LATEST_REQUESTS, ProbeResult, ProgressReporter
from agentlab.captures.recording.recovery import markers_left, place_marker, recover
from agentlab.core.errors import BadInput
from tests.support.browser import serve
from tests.support.commands import eventually
from tests.support.stacks import (
    alive,
    children_of,
    own_stack,
    read_until,
    record_quickly,
    recorder_process,
)
from tests.support.workbench import configured, workbench, working

PHASES = ["start-up", "baseline", "outage", "restore", "recovery", "collection", "clean-up"]
LONG_OUTAGE = ("outage_seconds = 0.01", "outage_seconds = 600")
STOP = 'action = "stop"'


@pytest.fixture(autouse=True)
def _no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


@pytest.fixture
def _leaving_nothing(lab):
    """Set up before `agentlab`, so that it runs after that has killed its commands."""
    yield
    recover(lab.settings, print)


def toy(**options):
    return own_stack(Path.cwd(), **options)


def recording(browser, job):
    return browser.get(f"/api/recordings/{job['id']}").json()


def states(data):
    return {each["phase"]: each["state"] for each in data["phases"]}


def reach(browser, job, phase, *, requests=0):
    def there():
        now = next(each for each in recording(browser, job)["phases"] if each["phase"] == phase)
        return now["state"] == "running" and now["sent"] >= requests

    eventually(there)


def words(browser, path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", browser.get(path).text)).split())


def refusal(response):
    error = response.json()["error"]
    return f"{response.status_code} {error['code']}: {error['message']}"


def test_a_recording_is_streamed_to_its_end_and_can_then_be_investigated(lab, browser):
    toy()
    assert "(store, web) as local processes, stop store" in words(browser, "/captures?stack=toy")
    with ThreadPoolExecutor(6) as pool:
        job, *others = pool.map(
            lambda _: browser.launch("record", requestId="click", stack="toy"), range(6)
        )
    assert (job["status"], job["runId"], others) == ("queued", None, [job] * 5)
    page = f"/recordings/{job['id']}"
    for path in (page, "/captures", "/runs"):
        assert "No worker is running" in words(browser, path)
    assert f'href="{page}"' in browser.get("/runs").text

    with browser.events(f"/api{page}/stream") as events:
        assert states(next(events)[1]) == dict.fromkeys(PHASES, "to_come")
        with working(lab):
            *_, (_, last), (end, _) = events
            assert browser.ended(browser.launch(captureId=last["captureId"]))["error"] is None

    assert (end, last["status"]) == ("settled", "completed")
    assert states(last) == dict.fromkeys(PHASES, "done")
    capture = Library(lab.settings.captures).open(last["captureId"])
    assert sum(each["sent"] for each in last["phases"]) == len(capture.observations)
    assert [seen["passed"] for seen in last["phases"][2]["latest"]] == [False, False]
    assert f'href="/launch?capture={capture.id}"' in browser.get(page).text
    paths = (page, "/captures", "/runs", "/launch", f"/captures/{capture.id}")
    assert [path for path in paths if "store-stopped" in browser.get(path).text] == [page]
    assert browser.launch("record", requestId="click", stack="toy")["id"] == job["id"]


def test_what_cannot_work_is_refused_with_the_reason_and_makes_no_job(lab, sql, browser):
    file = toy()
    own_stack(Path.cwd(), "broken").write_text("name = ")
    asked = {
        "400 unknown_stack": {"stack": str(file)},
        "400 unknown_fault": {"fault": "nothing"},
        "400 unusable_stack: stack.toml is not valid TOML": {"stack": "broken"},
        "400 unsupported_fault: The fault network-cut has to disconnect": {"fault": "network-cut"},
        "400 unsupported_runtime: Docker could not be reached": {"runtime": "docker"},
        "400 unsupported_runtime: The stack toy cannot": {"stack": "toy", "runtime": "docker"},
        "400 invalid_input": {"agent": "reference"},
        "409 conflict: The stack file has changed": {"stackSha256": "0" * 64},
    }
    for reason, fields in asked.items():
        assert refusal(browser.order("record", **fields)).startswith(reason)
    assert refusal(browser.order(caseId="missing-config", pace="quick")).startswith("400")
    for query, reason in {"fault=network-cut": "cannot do", "stack=broken": "not valid"}.items():
        said = words(browser, f"/captures?{query}")
        assert reason in said
        assert "Start recording" not in said
        assert str(Path.cwd()) not in said
    assert "Docker (unavailable)" in words(browser, "/captures?runtime=docker")
    with workbench(configured(lab, local_execution=False)) as showing:
        assert showing.order("record").status_code == 403
        assert showing.send_json("/api/captures/recover", "{}").status_code == 403
        assert "Start recording" not in words(showing, "/captures")
    assert sql.execute("SELECT count(*) FROM jobs").fetchone() == (0,)


def test_a_users_stack_never_takes_the_place_of_daily(browser):
    own_stack(Path.cwd(), "daily")

    assert "stop db" in words(browser, "/captures?stack=daily")
    assert "stop store" in words(browser, "/captures?stack=daily (yours)")


@pytest.mark.parametrize(
    ("options", "phase", "advice"),
    [
        ({"edit": ("server.py", "absent.py")}, "start-up", "in scenarios/toy/stack.toml"),
        ({"web": "sick"}, "baseline", "Correct the application"),
        (
            {"edit": (STOP, 'inject = ["ls", "${here}/absent"]\nrestore = ["true"]')},
            "outage",
            "Correct that fault",
        ),
        ({"web": "stays-down"}, "recovery", "raise `recovery_seconds`"),
    ],
)
def test_a_failure_names_its_phase_and_next_step_and_no_path(lab, browser, options, phase, advice):
    toy(**options)
    with working(lab):
        job = browser.ended(browser.launch("record", stack="toy"))

    data, said = recording(browser, job), words(browser, f"/recordings/{job['id']}")
    assert job["status"] == "failed"
    assert [name for name, state in states(data).items() if state == "failed"] == [phase]
    assert f"Recording failed at {phase}." in said
    assert advice in said
    assert str(Path.cwd()) not in f"{said} {data}"
    assert "bin/python" not in said
    assert ("Investigate it" in said) == (phase == "recovery")


def test_a_stack_file_that_changed_while_the_job_waited_is_not_run(lab, browser):
    toy()
    job = browser.launch("record", stack="toy")
    toy(edit=(STOP, 'action = "kill"'))
    with working(lab):
        assert browser.ended(job)["error"]["code"] == "stack_changed"

    assert not lab.settings.captures.exists()


@pytest.mark.parametrize(
    ("phase", "options"),
    [
        ("start-up", {"edit": ("evidence = true", 'evidence = true\nready = ["false"]')}),
        ("baseline", {"edit": ("healthy_rounds = 1", "healthy_rounds = 100000")}),
        ("outage", {"edit": LONG_OUTAGE}),
        ("recovery", {"web": "stays-down", "edit": ("_seconds = 0.5", "_seconds = 600")}),
    ],
)
def test_cancelling_in_any_phase_undoes_the_fault_and_leaves_nothing(lab, browser, phase, options):
    toy(**options)
    with working(lab):
        job = browser.launch("record", stack="toy")
        reach(browser, job, phase, requests=phase != "start-up")
        services = eventually(lambda: [p for p in children_of() if _is_a_toy(p)])
        browser.cancel(job)
        assert browser.ended(job)["status"] == "cancelled"

    data = recording(browser, job)
    manifest = Library(lab.settings.captures).verify(data["captureId"]).manifest
    restored = True if phase in ("outage", "recovery") else None
    assert (manifest.status, manifest.cleanup["restored"]) == ("cancelled", restored)
    assert (states(data)[phase], states(data)["clean-up"]) == ("cancelled", "done")
    assert (alive(services), markers_left(lab.settings)) == ([], [])


def _is_a_toy(process):
    try:
        return any(word.endswith("toy/server.py") for word in process.cmdline())
    except psutil.Error:
        return False


def test_one_recording_runs_at_a_time_whether_a_page_or_a_command_began_it(lab, browser):
    file, busy = toy(edit=LONG_OUTAGE), "409 conflict: Another recording is under way"
    waiting = browser.launch("record", stack="toy")
    assert refusal(browser.order("record", stack="toy")).startswith(busy)
    assert browser.cancel(waiting).json()["status"] == "cancelled"
    overtaken = browser.launch("record", stack="toy")

    with recorder_process(lab.settings, file) as command:
        read_until(command, "GET / 503")
        with working(lab):
            assert browser.ended(overtaken)["error"]["code"] == "conflict"
            assert refusal(browser.order("record", stack="toy")).startswith(busy)
            services = children_of(command.pid)
            command.kill()
            command.wait()

            job = browser.launch("record", stack="toy")
            assert not alive(services)
            reach(browser, job, "outage")
            with pytest.raises(BadInput, match="Another command is recording"):
                record_quickly(lab.settings, file)


@pytest.mark.parametrize("survivor", ["workbench", "next worker"])
@pytest.mark.usefixtures("_leaving_nothing")
def test_the_stack_of_a_killed_worker_is_removed_unasked(lab, browser, agentlab, survivor):
    toy(edit=LONG_OUTAGE)
    worker = agentlab.start(program="agentlab-worker")
    job = browser.launch("record", stack="toy")
    reach(browser, job, "outage", requests=1)
    services = children_of(worker.pid)
    worker.kill()
    worker.wait()
    assert alive(services)

    if survivor == "workbench":
        serve(agentlab, lab.settings)
    else:
        agentlab.start(program="agentlab-worker")
    with browser.events(f"/api/recordings/{job['id']}/stream") as events:
        *_, (_, last), _ = events

    assert (last["status"], last["leftBehind"], alive(services)) == ("interrupted", False, [])
    assert (states(last)["outage"], states(last)["clean-up"]) == ("interrupted", "done")
    assert Library(lab.settings.captures).summary(last["captureId"]).status == "interrupted"


def test_a_clean_up_that_fails_says_why_and_holds_back_the_next_recording(lab, browser):
    journal = place_marker(lab.settings, "20260102T030405Z-a1b2c3").owned.folder
    journal.mkdir()
    (journal / "processes.jsonl").write_text("damaged\n")

    for reply in (browser.send_json("/api/captures/recover", "{}"), browser.order("record")):
        assert refusal(reply).startswith("500 cleanup_failed")
        assert "$AGENTLAB_HOME/recording/" in refusal(reply)


def test_a_long_phase_counts_every_request_and_keeps_the_latest():
    told = []
    reporter = ProgressReporter("id", told.append)
    reporter.enter("outage", "stop db")
    for number in range(200):
        reporter.saw(ProbeResult(summary=str(number), passed=number % 2 == 0))

    [step] = told[-1].steps
    assert (step.sent, step.failed, len(step.latest)) == (200, 100, LATEST_REQUESTS)
    assert step.latest[-1].summary == "199"
