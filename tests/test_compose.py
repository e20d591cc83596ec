"""The checkout's compose.yaml and .dockerignore. `benchmarks.hosts` builds and runs them."""

import os
import shutil
import subprocess
import tarfile
import tomllib
import uuid
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.support.bakery import need_docker
from tests.support.images import compose_program, docker
from tests.support.programs import missing

ROOT = Path(__file__).parents[1]


def services(**variables):
    program = compose_program() or missing("Docker Compose is not installed.")
    shutil.copy(ROOT / "compose.yaml", ".")
    told = {"PATH": os.environ["PATH"], "AGENTLAB_POSTGRES_PASSWORD": "chosen", **variables}
    printed = subprocess.run([*program, "config"], env=told, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    return yaml.safe_load(printed.stdout)["services"]


def test_postgresql_alone_needs_only_its_password():
    assert [name for name, each in services().items() if "profiles" not in each] == ["postgres"]


def test_workers_get_the_database_and_the_key_but_not_the_operators_token():
    found = services(COMPOSE_PROFILES="lab", AGENTLAB_OPERATOR_TOKEN="the-operators-own")

    worker, workbench = (found[name]["environment"] for name in ("worker", "workbench"))
    assert worker["AGENTLAB_DATABASE_URL"] == "postgresql://agentlab:chosen@postgres/agentlab"
    assert worker["AGENTLAB_SIGNING_KEY_FILE"] == workbench["AGENTLAB_SIGNING_KEY_FILE"]
    assert workbench["AGENTLAB_OPERATOR_TOKEN"] == "the-operators-own"
    assert "the-operators-own" not in worker.values()


def sent_to_a_build(folder):
    """Build an image of the folder under the checkout's .dockerignore, and list its files."""
    need_docker()
    name = f"agentlab-test-{uuid.uuid4().hex}"
    shutil.copy(ROOT / ".dockerignore", folder)
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")
    with ExitStack() as undo:
        docker("build", f"--tag={name}", folder)
        undo.callback(docker, "image", "rm", name)
        docker("create", f"--name={name}", name, "nothing")
        undo.callback(docker, "rm", name)
        docker("export", f"--output={folder / 'image.tar'}", name)
    with tarfile.open(folder / "image.tar") as archive:
        return set(archive.getnames())


def test_a_build_is_sent_all_that_the_wheel_takes_and_no_secret(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    needed = [*(f"{each}/file" for each in folders), "README.md", "requirements/run.txt"]
    private = [".env", "scenarios/mine/.env", "keys/signing.key", "agents/mine.toml"]
    for name in needed + private:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()

    sent = sent_to_a_build(tmp_path)

    assert sent.issuperset(needed)
    assert sent.isdisjoint(private)
