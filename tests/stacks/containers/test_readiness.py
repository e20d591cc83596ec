"""What is said of containers that do not come up, on a real Docker engine and with no network."""

import uuid
from pathlib import Path
from threading import Event

import pytest

from agentlab.core.errors import HarnessFault
from agentlab.stacks.containers.ownership import Containers
from agentlab.stacks.containers.readiness import Readiness
from agentlab.stacks.docker_engine import OWNER, docker, engine_info, execute, remove_project
from agentlab.stacks.spec import load_stack
from tests.support.bakery import EXAMPLE
from tests.support.commands import eventually


@pytest.fixture
def started(built_image):
    project = f"agentlab-test-{uuid.uuid4().hex}"

    def start(code, *options):
        labels = (f"--label={OWNER}={project}", "--label=com.docker.compose.service=it")
        command = (built_image, "python3", "-S", "-u", "-c", code)
        docker("start it", "run", "--detach", "--network=none", *labels, *options, *command)
        containers = Containers(project)
        containers.adopt()
        return Readiness(containers, load_stack(EXAMPLE / "stack.toml").spec, Path("compose.yaml"))

    yield start
    remove_project(project, engine_info()["ID"], print)


def test_a_finished_job_is_no_trouble_unless_it_was_taken_for_a_service(started):
    readiness = started("pass")
    readiness.await_job("it", 600, Event())

    assert readiness.troubles() == []
    with pytest.raises(HarnessFault, match="exited with status 0") as failed:
        readiness.await_service("it", Event())
    assert "`docker.jobs`" in failed.value.next_step
    container = readiness.containers.made["it"]["Id"]
    with pytest.raises(HarnessFault, match="is not running"):
        execute("run it", container, ["python3", "-V"], 60)
    with pytest.raises(HarnessFault, match="is not running") as refused:
        docker("pause it", "pause", container)
    assert "Start Docker" not in refused.value.next_step


def test_a_job_that_fails_is_quoted(started):
    with pytest.raises(HarnessFault, match='status 1, after printing "bad sql"'):
        started("raise SystemExit('bad sql')").await_job("it", 600, Event())


def test_a_crash_loop_is_called_one(started):
    readiness = started("raise SystemExit('no key')", "--restart=always")

    [trouble] = eventually(readiness.troubles)

    assert 'keeps exiting and being started again, after printing "no key"' in trouble.message


def test_a_failing_health_check_is_quoted(started):
    # The error names /bin/sh whether the image lacks it, or the shell lacks the program.
    check = ("--health-cmd=no-such-program", "--health-interval=100ms", "--health-retries=1")
    readiness = started("import time; time.sleep(600)", *check)

    [trouble] = eventually(readiness.troubles)

    assert "its health check failed" in trouble.message and "/bin/sh" in trouble.message
