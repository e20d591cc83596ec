import subprocess
import sys
from pathlib import Path

import pytest

from agentlab.runner.recovery import recover
from agentlab.stacks.cleanup_on_exit import release_abandoned
from tests.support.commands import eventually
from tests.support.stacks import alive, children_of

OWNER = """
import sys
from pathlib import Path
from agentlab.stacks.cleanup_on_exit import owned_until_exit

with owned_until_exit(Path(sys.argv[1]), "mine") as owned:
    scratch = owned.make_scratch()
    quiet = {"stdout": -3, "stderr": -3, "env": {"PATH": "/bin:/usr/bin"}}
    owned.launch("nap", ["sleep", "600"], stop_signal="SIGTERM", cwd=scratch, **quiet)
    print(scratch, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def owner(lab):
    home, pipes = lab.settings.home, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, home], text=True, **pipes) as process:
        process.scratch = Path(process.stdout.readline().strip())
        process.family = sorted(children_of(process.pid), key=lambda each: each.pid)
        assert len(process.family) == 2
        yield process
    release_abandoned(home)


def nothing_is_left(owner, lab):
    records = list((lab.settings.home / "tethered").iterdir())
    return not (alive(owner.family) or owner.scratch.exists() or records)


def test_a_stack_stays_while_its_owner_lives_and_goes_when_that_is_done(owner, lab):
    release_abandoned(lab.settings.home)
    assert alive(owner.family) == owner.family

    owner.communicate()

    assert nothing_is_left(owner, lab)


def test_a_stack_goes_by_itself_when_its_owner_is_killed(owner, lab):
    owner.kill()

    eventually(lambda: nothing_is_left(owner, lab))


def test_recovery_removes_a_stack_whose_watchdog_was_killed_too(owner, lab):
    next(each for each in owner.family if "watchdog" in each.cmdline()).kill()
    owner.kill()
    owner.wait()
    assert owner.scratch.exists()

    recover(lab)

    eventually(lambda: nothing_is_left(owner, lab))
