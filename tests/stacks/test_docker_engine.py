"""What the lab makes of the `docker` command's answers, against a script in its place."""

import pytest

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.stacks.docker_engine import engine_info


@pytest.fixture
def fake_docker(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(host, info):
        script = tmp_path / "docker"
        script.write_text(f"#!/bin/sh\n[ $1 = context ] && echo {host} || echo '{info}'\n")
        script.chmod(0o755)

    return install


@pytest.mark.parametrize("host", ["unix:///nowhere/engine.sock", "tcp://127.0.0.1:1"])
def test_an_engine_on_this_machine_is_described(fake_docker, host):
    fake_docker(host, '{"ID": "one"}')

    assert engine_info() == {"ID": "one"}


@pytest.mark.parametrize("host", ["tcp://engine.example:2376", "ssh://me@engine.example"])
def test_an_engine_on_another_machine_is_refused(fake_docker, host):
    fake_docker(host, '{"ID": "one"}')

    with pytest.raises(BadInput, match="on another machine"):
        engine_info()


def test_an_engine_that_is_down_is_reported_even_if_the_command_exits_0(fake_docker):
    fake_docker("unix:///nowhere/engine.sock", '{"ServerErrors": ["Cannot connect"]}')

    with pytest.raises(HarnessFault, match="the engine does not answer"):
        engine_info()


def test_a_missing_docker_command_is_named(fake_docker):
    with pytest.raises(HarnessFault, match="the `docker` command cannot run"):
        engine_info()
