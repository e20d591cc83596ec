"""Ending exactly the processes that a stack started."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from agentlab.stacks import owned_resources as module
from agentlab.stacks.owned_resources import Custody
from tests.support.stacks import alive


@pytest.fixture
def custody(tmp_path):
    custody = Custody(tmp_path / "stack")
    custody.make_scratch()
    yield custody
    custody.release()


def launch(custody, *command):
    return custody.launch(
        "web",
        command,
        stop_signal="SIGTERM",
        cwd=custody.folder.parent,
        env={"PATH": os.environ["PATH"]},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def test_a_process_that_reuses_a_recorded_id_is_left_alone(custody):
    with launch(custody, "true"):
        pass
    journal = custody.folder / "processes.jsonl"
    with subprocess.Popen(["sleep", "600"]) as stranger:
        entry = json.loads(journal.read_text())
        reused = entry | {"pid": stranger.pid, "born": entry["born"] - 1}
        journal.write_text(json.dumps(reused) + '\n{"service":"to')

        ended, status = custody.release(), stranger.poll()
        stranger.kill()

    assert (ended, status) == ({}, None)


def test_an_orphan_is_ended_after_its_parent_has_gone(custody):
    script = "import os, time\nif not os.fork(): print(os.getpid(), flush=True); time.sleep(600)"
    with launch(custody, sys.executable, "-c", script) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.wait()

    assert custody.release() == {"web": [orphan.pid]}
    assert not alive([orphan])


def test_a_process_that_hides_its_tag_and_ignores_the_signal_is_killed(custody, monkeypatch):
    monkeypatch.setattr(module, "GRACE_SECONDS", 0.5)
    script = "trap '' TERM; echo; exec /bin/sleep 600"
    with launch(custody, "env", "-i", "/bin/sh", "-c", script) as process:
        process.stdout.readline()

        assert custody.release() == {"web": [process.pid]}
    assert process.returncode == -9


def test_a_program_that_could_not_be_written_down_never_runs(custody):
    journal = custody.folder / "processes.jsonl"
    journal.mkdir()
    before = set(psutil.Process().children())

    with pytest.raises(IsADirectoryError):
        launch(custody, "touch", "ran")

    psutil.wait_procs(set(psutil.Process().children()) - before, timeout=30)
    journal.rmdir()
    assert not (custody.folder.parent / "ran").exists()
