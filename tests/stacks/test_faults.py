"""Each kind of fault, really caused on a tiny stack, and how a recording of it is shaped."""

from itertools import groupby

import pytest

from agentlab.captures.library import Library
from agentlab.core.errors import BadInput
from agentlab.stacks.spec import load_stack
from agentlab.worlds.recording.availability import availability_of
from tests.support.stacks import alive, children_of, home_in, lines_of, record_quickly, toy_stack

STOP = 'action = "stop"\nservice = "store"'
CAUSE = '\ncause = { kind = "other", shown_by = ["asked"] }'


def commands(inject="echo hush-$TOKEN; touch broken", confirm="test -e broken", more=""):
    lines = {"inject": inject, "confirm": confirm, "restore": "rm -f broken"}
    keys = "".join(f'{key} = ["sh", "-c", "{line}"]\n' for key, line in lines.items())
    return f'service = "web"\n{keys}{more}'


def record_with(folder, fault):
    settings, before = home_in(folder), set(children_of())
    recorded = record_quickly(settings, toy_stack(folder, edit=(STOP, fault)))
    assert not alive(set(children_of()) - before)
    return recorded, Library(settings.captures).verify(recorded.capture_id)


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        ('action = "kill"\nservice = "store"', "recovered"),
        ('action = "pause"\nservice = "web"', "recovered"),
        ('action = "none"', "healthy"),
        (commands(), "recovered"),
        (STOP + '\nshape = "persists"', "failing"),
    ],
)
def test_a_fault_takes_effect_and_is_undone(tmp_path, fault, state):
    recorded, capture = record_with(tmp_path, fault)

    assert recorded.ok, recorded.warnings
    assert availability_of(capture).state == state
    assert capture.cause is None
    assert "hush" not in (capture.folder / "evidence.jsonl").read_text()


def test_a_relapse_ends_the_evidence_and_only_the_controller_sees_the_last_recovery(tmp_path):
    recorded, capture = record_with(tmp_path, STOP + '\nshape = "relapses"' + CAUSE)

    statuses = [each["response"]["status"] for each in capture.read(capture.observations)]
    notes = lines_of(capture, "controller.jsonl")
    unseen = [note["request"]["response"]["status"] for note in notes if note["kind"] == "request"]
    assert recorded.ok, recorded.warnings
    assert ([status for status, _ in groupby(statuses)], unseen) == ([200, 503, 200, 503], [200])
    assert capture.cause.kind == "other"


@pytest.mark.parametrize(
    ("fault", "check", "why"),
    [
        (commands("echo $TOKEN no; exit 3"), "faultApplied", '3, after printing "[REDACTED] no"'),
        (commands("sleep 600", more="seconds = 1"), "faultApplied", "`inject` command ran out"),
        (commands("true", more="seconds = 1"), "faultApplied", "`confirm` did not see the fault"),
        (commands(confirm="true", more="seconds = 1"), "faultApplied", "proves nothing"),
        (commands(confirm="no-such-program"), "faultApplied", "exited with status 127"),
        (commands("touch x", "test -e x", "seconds = 1"), "serviceRestored", "`confirm` saw"),
        (commands(more='harmless = true\ncause.kind = "none"'), "outageObserved", "/ failed in"),
    ],
)
def test_a_fault_that_is_not_proved_fails_its_check(tmp_path, fault, check, why):
    recorded, capture = record_with(tmp_path, fault)

    assert (recorded.ok, recorded.outcomes[check].passed, capture.cause) == (False, False, None)
    assert why in recorded.outcomes[check].detail


def test_processes_refuse_a_network_cut_before_anything_starts(tmp_path):
    with pytest.raises(BadInput, match="disconnect store"):
        record_with(tmp_path, 'action = "disconnect"\nservice = "store"')

    assert not list(home_in(tmp_path).captures.glob("*"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ('action = "kill"', "needs a `service`"),
        ('service = "web"\ninject = ["true"]', "both `inject` and `restore`"),
        (commands(more='action = "stop"'), "`action` goes without"),
        (commands("${secret.nope}"), "not one of the placeholders"),
        (STOP + '\ncause.kind = "none"', "`none` exactly when"),
        (STOP + '\ncause.kind = "disk_full"', "needs `shown_by`"),
        (STOP + '\ncause = { kind = "other", shown_by = [" "] }', "shown_by"),
    ],
)
def test_a_fault_that_contradicts_itself_is_refused(tmp_path, fault, cause):
    with pytest.raises(BadInput, match=cause):
        load_stack(toy_stack(tmp_path, edit=(STOP, fault)))
