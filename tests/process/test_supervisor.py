import asyncio
import os
import subprocess
import sys
import uuid

import pytest

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.process import supervisor
from agentlab.process.output import OutputBuffer
from agentlab.process.supervisor import Launch, running, supervised
from tests.support.commands import PATIENCE, eventually
from tests.support.own_agents import BROOD, assert_ended, brood


def shell(script, folder):
    told = {"PATH": os.environ["PATH"], "MARK": uuid.uuid4().hex}
    return Launch(["sh", "-c", script, "sh", sys.executable], folder, told, "MARK")


def test_what_a_program_leaves_behind_ends_with_it_and_a_neighbour_is_spared(tmp_path):
    # With no parent and no mark, only its session still ties the second one to the program.
    leaving = """
        sleep 600 & echo $! > pids
        env -i "$1" -ISc 'import os, time; os.setpgid(0, 0); open("moved", "w"); time.sleep(600)' &
        echo $! >> pids; read -r _ < gate; exit 3
    """
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "other").mkdir()

    async def main():
        async with running(shell(BROOD, tmp_path / "other"), OutputBuffer(), OutputBuffer()):
            neighbours = brood(tmp_path / "other")
            async with running(shell(leaving, tmp_path), OutputBuffer(), OutputBuffer()) as process:
                eventually((tmp_path / "moved").exists)
                left = brood(tmp_path, size=2)
                (tmp_path / "gate").write_text("\n")
                await process.exited.wait()
            assert_ended(left)
            assert all(each.status() != "zombie" for each in neighbours)
        assert_ended(neighbours)
        return process.status

    assert asyncio.run(main()) == 3


@pytest.mark.parametrize(("trap", "tidied"), [("touch tidied; exit", True), ("", False)])
def test_a_program_is_asked_to_end_before_it_is_killed(tmp_path, monkeypatch, trap, tidied):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 60 if tidied else 0.1)
    script = f"trap '{trap}' TERM; echo $$ > pids; while :; do sleep 1 & wait; done"

    async def main():
        async with running(shell(script, tmp_path), OutputBuffer(), OutputBuffer()) as process:
            leader = brood(tmp_path, size=1)
        assert_ended(leader)
        return process.status

    assert asyncio.run(main()) is None
    assert (tmp_path / "tidied").exists() == tidied


def test_a_program_that_the_system_will_not_run_is_bad_input(tmp_path):
    (tmp_path / "junk").write_bytes(b"\0\1\2")
    (tmp_path / "junk").chmod(0o755)

    async def main():
        async with running(
            Launch(["./junk"], tmp_path, {"M": "1"}, "M"), OutputBuffer(), OutputBuffer()
        ):
            pass

    with pytest.raises(BadInput, match="cannot start: Exec format error"):
        asyncio.run(main())


def test_output_that_its_callback_could_not_take_is_reported_as_lost(tmp_path):
    def refuse(_chunk):
        raise OSError("no room")

    with (
        pytest.raises(HarnessFault, match="Some output was not saved: no room"),
        supervised(shell("echo hello", tmp_path), refuse, refuse) as child,
    ):
        child.exited.result(PATIENCE)


_A_BUSY_LAB = """
import asyncio, os, sys, time, uuid
from agentlab.process.output import OutputBuffer
from agentlab.process.supervisor import Launch, running

async def main():
    told = {"PATH": os.environ["PATH"], "MARK": uuid.uuid4().hex}
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, time.sleep, 600)
    launch = Launch(["sh", "-c", sys.argv[1]], ".", told, "MARK")
    async with running(launch, OutputBuffer(), OutputBuffer()):
        pass

asyncio.run(main())
"""


def test_a_lab_that_is_killed_just_as_it_starts_a_program_leaves_no_process(tmp_path):
    script = "sleep 120 & echo $$ $! > pids; wait"
    with subprocess.Popen([sys.executable, "-c", _A_BUSY_LAB, script]) as lab:
        try:
            started = brood(tmp_path, size=2)
        finally:
            lab.kill()

    assert_ended(started)


def test_a_run_that_is_cancelled_just_as_it_starts_a_program_leaves_no_process(tmp_path):
    launch = shell("sleep 120 & echo $$ $! > pids; wait", tmp_path)

    async def run():
        async with running(launch, OutputBuffer(), OutputBuffer()):
            pytest.fail("it was to be cancelled before this")

    async def main():
        task = asyncio.create_task(run())
        for _ in range(2):  # Turns of the loop: enough to spawn it, and not to connect its pipes.
            await asyncio.sleep(0)
        started = brood(tmp_path, size=2)
        task.cancel()
        await asyncio.wait([task], timeout=PATIENCE)
        return started, task.cancelled()

    started, cancelled = asyncio.run(main())

    assert cancelled
    assert_ended(started)
