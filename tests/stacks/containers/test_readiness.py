"""What is said of containers that do not come up, on a real Docker engine and with no network."""

import uuid
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from agentlab.core.errors import HarnessFault
from agentlab.stacks.containers.engine import OWNER, asking, connect, remove_project
from agentlab.stacks.containers.ownership import Containers
from agentlab.stacks.containers.readiness import Readiness
from agentlab.stacks.spec import load_stack
from tests.support.bakery import EXAMPLE
from tests.support.commands import eventually


@pytest.fixture
def started(built_image):
    project = f"agentlab-test-{uuid.uuid4().hex}"

    def start(code, **options):
        labels = {OWNER: project, "com.docker.compose.service": "it"}
        command = ["python3", "-S", "-u", "-c", code]
        client.containers.run(
            built_image, command, labels=labels, network_mode="none", detach=True, **options
        )
        containers = Containers(client, project)
        containers.adopt()
        return Readiness(containers, load_stack(EXAMPLE / "stack.toml").spec, Path("compose.yaml"))

    with closing(connect()) as client:
        yield start
        remove_project(project, client.info()["ID"], print)


def test_a_finished_job_is_no_trouble_unless_it_was_taken_for_a_service(started):
    readiness = started("pass")
    readiness.await_job("it", 600, Event())

    assert readiness.troubles() == []
    with pytest.raises(HarnessFault, match="exited with status 0") as failed:
        readiness.await_service("it", Event())
    assert "`docker.jobs`" in failed.value.next_step
    with pytest.raises(HarnessFault, match="is not running") as refused, asking("pause it"):
        readiness.containers.api.pause(readiness.containers.made["it"]["Id"])
    assert "Start Docker" not in refused.value.next_step


def test_a_job_that_fails_is_quoted(started):
    with pytest.raises(HarnessFault, match='status 1, after printing "bad sql"'):
        started("raise SystemExit('bad sql')").await_job("it", 600, Event())


def test_a_crash_loop_is_called_one(started):
    readiness = started("raise SystemExit('no key')", restart_policy={"Name": "always"})

    [trouble] = eventually(readiness.troubles)

    assert 'keeps exiting and being started again, after printing "no key"' in trouble.message


def test_a_failing_health_check_is_quoted(started):
    check = {"test": ["CMD", "no-such-program"], "interval": 100_000_000, "retries": 1}
    readiness = started("import time; time.sleep(600)", healthcheck=check)

    [trouble] = eventually(readiness.troubles)

    assert "its health check failed" in trouble.message and "no-such-program" in trouble.message
