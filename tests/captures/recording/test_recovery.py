"""Cleaning up after a recorder that was really killed."""

import time

import pytest

from agentlab.captures.library import Library
from agentlab.captures.recording.recovery import place_marker, recover
from agentlab.core.errors import BadInput, HarnessFault
from tests.support.stacks import (
    alive,
    children_of,
    home_in,
    read_until,
    record_quickly,
    recorder_process,
    toy_stack,
)

LONG_OUTAGE = ("outage_seconds = 0.01", "outage_seconds = 600")


def kill(recorder):
    services = children_of(recorder.pid)
    recorder.kill()
    recorder.wait()
    return services


def test_nothing_to_recover_is_not_an_error(tmp_path):
    assert recover(home_in(tmp_path), print) == []


def test_a_live_recording_is_left_alone_and_a_killed_one_is_finished(tmp_path, scratch):
    settings, said = home_in(tmp_path), []
    stack = toy_stack(tmp_path, edit=LONG_OUTAGE)
    with recorder_process(settings, stack) as recorder:
        read_until(recorder, "GET / 503")
        with pytest.raises(BadInput, match="Another command is recording"):
            recover(settings, said.append)
        with pytest.raises(BadInput, match="Another command is recording"):
            record_quickly(settings, stack)
        services = kill(recorder)
        assert alive(services)
        with pytest.raises(BadInput, match="agentlab capture recover"):
            record_quickly(settings, stack)
        [folder] = settings.captures.iterdir()
        for name in ("evidence.jsonl", "controller.jsonl"):
            with (folder / name).open("a") as file:
                file.write('{"kind":"log","id":"to')
        left = (folder / "evidence.jsonl").read_bytes()

        assert recover(settings, said.append) == [folder.name]

        assert not alive(services)
        assert not list(scratch.iterdir())
    manifest = Library(settings.captures).verify(folder.name).manifest
    assert (manifest.status, manifest.outcomes["evidenceComplete"].passed) == ("interrupted", False)
    assert [artifact.invalid_lines for artifact in manifest.artifacts.values()] == [1, 1]
    assert (folder / "evidence.jsonl").read_bytes() == left
    assert b"[REDACTED]" in left and b"hunter2" not in left
    assert said[0].startswith("ended web") and said[-1].endswith("interrupted")
    assert record_quickly(settings, toy_stack(tmp_path)).ok


def test_a_kill_during_set_up_is_recovered(tmp_path, scratch):
    settings = home_in(tmp_path)
    slow = ("evidence = true", 'setup = [["sh", "-c", "sleep 600 & touch ${here}/began; wait"]]')
    with recorder_process(settings, toy_stack(tmp_path, edit=slow)) as recorder:
        while recorder.poll() is None and not (tmp_path / "began").exists():
            time.sleep(0.01)
        services = kill(recorder)
        assert len(alive(services)) == 3

        [capture_id] = recover(settings, print)

        assert not alive(services)
        assert not list(scratch.iterdir())
    assert Library(settings.captures).verify(capture_id).manifest.status == "interrupted"


def test_a_kill_before_the_capture_exists_leaves_only_a_marker_to_clear(tmp_path):
    settings, said = home_in(tmp_path), []
    marker = place_marker(settings, "20260102T030405Z-a1b2c3")
    marker.staging.mkdir(parents=True)

    assert recover(settings, said.append) == []

    assert "not on disk" in said[0]
    assert not marker.path.exists() and not marker.staging.exists()


def test_a_kill_after_the_capture_was_finished_does_not_change_it(tmp_path):
    settings = home_in(tmp_path)
    capture_id = record_quickly(settings, toy_stack(tmp_path)).capture_id
    pins = Library(settings.captures).verify(capture_id).pins
    place_marker(settings, capture_id)

    assert recover(settings, print) == []

    assert Library(settings.captures).verify(capture_id).pins == pins


def test_a_damaged_capture_is_reported_and_keeps_its_marker(tmp_path):
    settings = home_in(tmp_path)
    marker = place_marker(settings, "20260102T030405Z-a1b2c3")
    marker.capture.mkdir(parents=True)

    with pytest.raises(HarnessFault, match="damaged"):
        recover(settings, print)

    assert marker.path.exists()
