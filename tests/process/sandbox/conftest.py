"""Each kind of sandbox, as the one that the lab finds."""

import shutil

import pytest

from agentlab.core.errors import BadInput
from agentlab.process.sandbox.choice import find_sandbox
from tests.support.images import docker, python_image
from tests.support.programs import missing


@pytest.fixture(scope="session")
def image():
    if not shutil.which("docker") or docker("version", check=False).returncode:
        missing("Docker is not running.")
    with python_image() as name:
        yield name


@pytest.fixture(params=["bubblewrap", "docker"])
def sandbox(request, monkeypatch):
    monkeypatch.setenv("AGENTLAB_SANDBOX", request.param)
    if request.param == "docker":
        monkeypatch.setenv("AGENTLAB_SANDBOX_IMAGE", request.getfixturevalue("image"))
    try:
        find_sandbox()
    except BadInput as error:
        missing(error.next_step)
    return request.param
