"""Daily's real outage: recorded now, and as committed."""

import json
import os
import re
import signal
import time

from agentlab.captures.library import Library
from agentlab.captures.recording.recovery import recover
from agentlab.core.captures import HttpObservation, level_named
from agentlab.core.instants import nanoseconds
from agentlab.core.settings import bundled
from tests.support.stacks import (
    alive,
    children_of,
    home_in,
    lines_of,
    need_postgres,
    read_until,
    record_quickly,
    recorder_process,
)

COMMITTED = "20261225T102747Z-01b6c1"


def assert_shows_an_outage_and_a_recovery(capture):
    watch = capture.manifest.settings.watch
    requests = map(HttpObservation.model_validate, capture.read(capture.observations))
    feed = [seen for seen in requests if watch.covers(seen)]
    ready = [seen for seen in feed if watch.ready.accepts(seen.response)]
    failed = [seen for seen in feed if seen not in ready]
    assert any(seen.response and seen.response.status >= 500 for seen in failed)
    assert any(seen.outcome == "timeout" for seen in failed)
    assert nanoseconds(ready[-1].started_at) > nanoseconds(failed[-1].ended_at)
    assert len(ready[-1].response.body["articles"]) == 3
    assert [check.passed for check in capture.manifest.outcomes.values()] == [True] * 7

    logs = list(capture.read(capture.logs))
    assert {log["service"] for log in logs} == {"api", "gateway"}
    assert {level_named(log.get("level")) for log in logs} == {"info", "warn", "error", None}
    assert all(re.search(r"\.\d{9}Z$", log["timestamp"]) for log in logs)
    evidence = (capture.folder / "evidence.jsonl").read_text()
    assert "Traceback" in evidence
    assert "Connection refused" in evidence
    assert not re.search("stopped|outage|baseline|restore|shutdown request|Bearer", evidence)
    folders = set(re.findall(r'File \\"/([^/]+)/', evidence))
    assert {"app"} <= folders <= {"app", "python", "site-packages"}
    assert "received fast shutdown request" in (capture.folder / "controller.jsonl").read_text()


def test_a_quick_recording_holds_a_real_outage_and_leaves_nothing_behind(tmp_path, scratch):
    settings = home_in(tmp_path)
    need_postgres(settings)
    before, started = set(children_of()), set()

    recorded = record_quickly(settings, progress=lambda _: started.update(children_of()))

    capture = Library(settings.captures).open(recorded.capture_id)
    assert recorded.ok, recorded.warnings
    assert (recorded.logs, recorded.observations) == (len(capture.logs), len(capture.observations))
    assert_shows_an_outage_and_a_recovery(capture)
    notes = lines_of(capture, "controller.jsonl")
    checks = [note["request"] for note in notes if note["kind"] == "check"]
    assert [(c["authenticated"], c["response"]["status"]) for c in checks] == [
        (False, 401),
        (True, 401),
    ]
    assert len(started - before) > 3
    assert not alive(started - before)
    assert not list(scratch.iterdir())


def test_the_committed_capture_holds_the_same_and_names_no_machine(tmp_path):
    capture = Library(tmp_path).open(COMMITTED)

    assert_shows_an_outage_and_a_recovery(capture)
    for file in (bundled("fixtures") / "captures" / COMMITTED).iterdir():
        assert not re.search(r"/(home|Users|root|tmp|usr|var|opt)/", file.read_text())


def test_ctrl_c_again_and_again_in_the_outage_still_restores_the_database(tmp_path, scratch):
    settings = home_in(tmp_path)
    need_postgres(settings)
    with recorder_process(settings) as recorder:
        read_until(recorder, "/feed 500")
        services = children_of(recorder.pid)
        while recorder.poll() is None:
            os.killpg(recorder.pid, signal.SIGINT)
            time.sleep(0.05)
        recorded = json.loads(recorder.stdout.readlines()[-1])

        assert not alive(services)
        assert not list(scratch.iterdir())

    capture = Library(settings.captures).verify(recorded["captureId"])
    passed = {name: check.passed for name, check in capture.manifest.outcomes.items()}
    assert (recorded["status"], recorded["ok"]) == ("cancelled", False)
    assert capture.manifest.status == "cancelled"
    assert passed["serviceRestored"] and passed["servicesUnchanged"] and passed["evidenceComplete"]
    assert passed["applicationRecovered"] is None


def test_recover_ends_a_killed_recorders_database_and_keeps_its_evidence(tmp_path, scratch):
    settings = home_in(tmp_path)
    need_postgres(settings)
    with recorder_process(settings) as recorder:
        read_until(recorder, "/feed 200")
        services = children_of(recorder.pid)
        recorder.kill()
        recorder.wait()
        assert "postgres" in {process.name() for process in alive(services)}

        [capture_id] = recover(settings, lambda _: None)

        assert not alive(services)
        assert not list(scratch.iterdir())
    capture = Library(settings.captures).verify(capture_id)
    assert capture.manifest.status == "interrupted"
    assert "/feed" in {each["path"] for each in capture.read(capture.observations)}
