import json
import os

import pytest

from agentlab.captures import folder as folders
from agentlab.captures.library import Library
from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.core.errors import BadInput
from tests.support.captures import failing, log, outage, ready, write_capture


def refusal(folder):
    with pytest.raises(BadInput) as refused:
        Library(folder.parent).open(folder.name)
    assert str(folder.parent) not in refused.value.message
    return refused.value


@pytest.mark.parametrize(
    ("options", "code", "reason"),
    [
        ({"records": [log("a", id="same"), ready(0, id="same")]}, "capture_invalid", "one ID"),
        ({"captureId": "20260102T030405Z-ffffff"}, "capture_invalid", "belongs to"),
        ({"app": "../daily"}, "capture_invalid", "`app`"),
        ({"artifacts": {}}, "capture_invalid", "hash"),
        ({"version": 2}, "capture_rejected", "format 2"),
        ({"status": "recording"}, "capture_rejected", "still being recorded"),
        ({"status": "cancelled"}, "capture_rejected", "cancelled"),
        ({"status": "interrupted"}, "capture_rejected", "interrupted"),
        ({"status": "failed"}, "capture_rejected", "failed"),
        ({"extra_lines": b'{"kind": "log", "id": "cut'}, "capture_rejected", "incomplete"),
        ({"extra_lines": b"\xff\xfe\n"}, "capture_rejected", "incomplete"),
        ({"records": [failing(0, outcome="timeout")]}, "capture_rejected", "incomplete"),
        ({"records": [ready(0, startedAt="today")]}, "capture_rejected", "incomplete"),
        ({"records": [log("a", phase="outage")]}, "capture_rejected", "incomplete"),
        (
            {"outcomes": {"evidenceComplete": {"passed": False, "detail": ""}}},
            "capture_rejected",
            "incomplete",
        ),
    ],
)
def test_only_a_valid_and_whole_capture_is_opened(tmp_path, options, code, reason):
    error = refusal(write_capture(tmp_path, **options))

    assert error.code == code
    assert reason in error.message


def test_an_outage_that_never_ended_is_still_evidence(tmp_path):
    outcomes = {"applicationRecovered": {"passed": False, "detail": ""}}

    assert len(Library(tmp_path).open(write_capture(tmp_path, outcomes=outcomes).name).logs) == 1


def test_a_cancelled_capture_still_verifies(tmp_path):
    name = write_capture(tmp_path, status="cancelled").name

    assert Library(tmp_path).verify(name).manifest.status == "cancelled"


@pytest.mark.parametrize("name", [MANIFEST, EVIDENCE, CONTROLLER])
@pytest.mark.parametrize(
    "replace",
    [lambda path: path.write_text("[]"), os.mkfifo, os.mkdir],
    ids=["text", "pipe", "dir"],
)
def test_something_else_in_a_files_place_is_invalid(tmp_path, name, replace):
    folder = write_capture(tmp_path)
    (folder / name).unlink()
    replace(folder / name)

    assert refusal(folder).code == "capture_invalid"


def test_a_wrong_count_is_invalid(tmp_path):
    folder = write_capture(tmp_path)
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["artifacts"][EVIDENCE]["records"] += 1
    (folder / MANIFEST).write_text(json.dumps(manifest))

    assert "counts" in refusal(folder).message


@pytest.mark.parametrize("spelling", ["../home/{}", "./{}", "{}/", "{}\n", "{}\0", ""])
def test_a_capture_is_chosen_by_id_and_never_by_path(tmp_path, spelling):
    name = write_capture(tmp_path / "home").name

    with pytest.raises(BadInput, match="not a capture ID"):
        Library(tmp_path / "home").open(spelling.format(name))


def test_a_changed_record_is_not_served_even_if_the_files_times_hide_it(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_identity", lambda status: (status.st_size,))
    folder = write_capture(tmp_path, outage())
    capture = Library(tmp_path).open(folder.name)
    (folder / EVIDENCE).write_bytes((folder / EVIDENCE).read_bytes().replace(b":503", b":200"))

    with pytest.raises(BadInput, match="no longer the ones"):
        list(capture.read(capture.observations))


def test_a_damaged_capture_is_listed_with_its_reason_beside_the_others(tmp_path):
    good, damaged = write_capture(tmp_path), write_capture(tmp_path)
    (damaged / EVIDENCE).unlink()

    first, second, *bundled = Library(tmp_path).summaries()

    assert (first.capture_id, first.available) == (damaged.name, False)
    assert "has no evidence.jsonl" in first.reason
    assert (second.capture_id, second.available, second.observations) == (good.name, True, 4)
    assert {(each.bundled, each.available) for each in bundled} == {(True, True)}
