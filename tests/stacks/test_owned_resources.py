"""Ending exactly the processes that a stack started."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from agentlab.stacks import owned_resources
from agentlab.stacks.owned_resources import OwnedResources
from tests.support.stacks import alive


@pytest.fixture
def owned(tmp_path):
    owned = OwnedResources(tmp_path / "stack")
    owned.make_scratch()
    yield owned
    owned.release()


def launch(owned, *command):
    return owned.launch(
        "web",
        command,
        stop_signal="SIGTERM",
        cwd=owned.folder.parent,
        env={"PATH": os.environ["PATH"]},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def test_a_process_that_reuses_a_recorded_id_is_left_alone(owned):
    with launch(owned, "true"):
        pass
    journal = owned.folder / "processes.jsonl"
    with subprocess.Popen(["sleep", "600"]) as stranger:
        entry = json.loads(journal.read_text())
        reused = entry | {"pid": stranger.pid, "born": entry["born"] - 1}
        journal.write_text(json.dumps(reused) + '\n{"service":"to')

        ended, status = owned.release(), stranger.poll()
        stranger.kill()

    assert (ended, status) == ({}, None)


def test_an_orphan_is_ended_after_its_parent_has_gone(owned):
    script = "import os, time\nif not os.fork(): print(os.getpid(), flush=True); time.sleep(600)"
    with launch(owned, sys.executable, "-c", script) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.wait()

    assert owned.release() == {"web": [orphan.pid]}
    assert not alive([orphan])


def test_a_process_that_hides_its_tag_and_ignores_the_signal_is_killed(owned, monkeypatch):
    monkeypatch.setattr(owned_resources, "GRACE_SECONDS", 0.5)
    script = "trap '' TERM; echo; exec /bin/sleep 600"
    with launch(owned, "env", "-i", "/bin/sh", "-c", script) as process:
        process.stdout.readline()

        assert owned.release() == {"web": [process.pid]}
    assert process.returncode == -9


def test_a_program_that_could_not_be_written_down_never_runs(owned):
    journal = owned.folder / "processes.jsonl"
    journal.mkdir()
    before = set(psutil.Process().children())

    with pytest.raises(IsADirectoryError):
        launch(owned, "touch", "ran")

    psutil.wait_procs(set(psutil.Process().children()) - before, timeout=30)
    journal.rmdir()
    assert not (owned.folder.parent / "ran").exists()
