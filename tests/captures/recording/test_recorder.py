"""The recorder on an application that is not Daily, including ones that misbehave."""

import re
import threading

import pytest

from agentlab.captures.library import Library
from agentlab.captures.recording.draft import Draft
from agentlab.captures.recording.recorder import record
from agentlab.core.errors import BadInput, HarnessFault
from tests.support.stacks import alive, children_of, home_in, lines_of, record_quickly, toy_stack


def capture_of(settings):
    [folder] = settings.captures.iterdir()
    return Library(settings.captures).verify(folder.name)


def failed_checks(recorded):
    return {name for name, check in recorded.outcomes.items() if check.passed is False}


def test_secrets_that_an_application_logs_and_returns_are_redacted_and_counted(tmp_path):
    settings = home_in(tmp_path)

    assert record_quickly(settings, toy_stack(tmp_path)).ok

    capture = capture_of(settings)
    evidence = (capture.folder / "evidence.jsonl").read_text()
    assert not re.search("[0-9a-f]{48}|hunter2", evidence)
    assert "asked with Bearer [REDACTED] for store://me:[REDACTED]@127.0.0.1" in evidence
    requests = len(capture.observations)
    assert capture.manifest.redactions == {
        "secret": 2 * requests,
        "secretHash": requests,
        "urlPassword": 2 * requests,
    }


def test_services_get_none_of_the_labs_settings_or_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTLAB_DATABASE_URL", "postgresql:///lab")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    settings = home_in(tmp_path)

    record_quickly(settings, toy_stack(tmp_path))

    capture = capture_of(settings)
    [first] = capture.read(capture.observations[:1])
    names = first["response"]["body"]["env"].keys()
    assert "PATH" in names
    assert not names & {"AGENTLAB_DATABASE_URL", "OPENAI_API_KEY"}


def test_an_unhealthy_baseline_stops_nothing(tmp_path):
    settings = home_in(tmp_path)

    recorded = record_quickly(settings, toy_stack(tmp_path, web="sick"))

    assert (recorded.status, failed_checks(recorded)) == ("failed", {"baselineHealthy"})
    assert "nothing was stopped" in recorded.warnings[0]
    notes = lines_of(capture_of(settings), "controller.jsonl")
    before, after = (note["identities"] for note in notes if note["kind"] == "services")
    assert before == after
    assert all(after.values())


@pytest.mark.parametrize(
    ("stack", "status", "failed"),
    [
        ({"web": "stays-down"}, "completed", {"applicationRecovered"}),
        ({"web": "dies"}, "completed", {"applicationRecovered", "servicesUnchanged"}),
        ({"store": "starts-once"}, "failed", {"serviceRestored"}),
        ({"edit": ('"${port.store}"\nDSN', '"${port.web}"\nDSN')}, "completed", {"outageObserved"}),
    ],
)
def test_a_check_fails_when_its_part_goes_wrong(tmp_path, stack, status, failed):
    settings = home_in(tmp_path)

    recorded = record_quickly(settings, toy_stack(tmp_path, **stack))

    assert (recorded.status, failed_checks(recorded), recorded.ok) == (status, failed, False)
    assert len(recorded.warnings) == len(failed)
    assert capture_of(settings).manifest.whole == (status == "completed")


def test_a_service_that_ended_by_itself_is_not_claimed_as_the_fault(tmp_path):
    settings, before = home_in(tmp_path), set(children_of())

    def kill_the_store(line):
        if line.startswith("outage"):
            store = min(set(children_of()) - before, key=lambda child: child.create_time())
            store.kill()
            while alive([store]):
                pass

    recorded = record_quickly(settings, toy_stack(tmp_path), progress=kill_the_store)

    assert (recorded.status, failed_checks(recorded)) == ("failed", {"faultApplied"})


def test_a_log_line_that_could_not_be_saved_makes_the_evidence_incomplete(tmp_path, monkeypatch):
    settings, logged = home_in(tmp_path), Draft.logged

    def disk_fills(draft, line):
        if "503" in line.text:
            raise OSError("No space left on device")
        logged(draft, line)

    monkeypatch.setattr(Draft, "logged", disk_fills)

    recorded = record_quickly(settings, toy_stack(tmp_path))

    assert failed_checks(recorded) == {"evidenceComplete"}
    assert not capture_of(settings).manifest.whole


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            ("server.py", "absent.py"),
            "service store exited with status 2.*absent.py.*name your files as",
        ),
        (("evidence = true", 'ready = ["no-such-program"]'), "`ready` command of web"),
        (("evidence = true", 'ready = ["false"]\nstart_seconds = 0.2'), "web was not ready"),
        (
            ("evidence = true", 'setup = [["sh", "-c", "echo no ${secret.token}; exit 3"]]'),
            r"set-up of web exited with status 3.*no \[REDACTED\]",
        ),
        (
            ("[[probes]]", '[[checks]]\npath = "/"\nexpect.status = 401\n[[probes]]'),
            "Check 1 .* GET / 200",
        ),
    ],
)
def test_a_stack_that_cannot_start_is_explained_and_cleared_away(tmp_path, scratch, edit, cause):
    settings, before = home_in(tmp_path), set(children_of())

    with pytest.raises(HarnessFault, match=f"failed at start-up.*{cause}") as raised:
        record_quickly(settings, toy_stack(tmp_path, edit=edit))

    assert raised.value.next_step
    assert capture_of(settings).manifest.status == "failed"
    assert not alive(set(children_of()) - before)
    assert not list(scratch.iterdir())


def test_cancelling_during_start_up_saves_an_empty_cancelled_capture(tmp_path, scratch):
    settings, cancel = home_in(tmp_path), threading.Event()

    recorded = record_quickly(
        settings, toy_stack(tmp_path), progress=lambda _: cancel.set(), cancel=cancel
    )

    assert (recorded.status, recorded.observations) == ("cancelled", 0)
    assert capture_of(settings).manifest.status == "cancelled"
    assert not list(scratch.iterdir())


def test_an_unknown_fault_lists_the_real_ones_and_changes_nothing(tmp_path):
    settings = home_in(tmp_path)

    with pytest.raises(BadInput, match="database-stopped"):
        record(settings, fault="flood", progress=print, cancel=threading.Event())

    assert not settings.home.exists()
