"""The example stack on a real Docker engine."""

import json
import re
import uuid
from contextlib import ExitStack
from threading import Event

import pytest

from agentlab.captures.library import Library
from agentlab.captures.recording.recorder import record
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.stacks import faults
from agentlab.stacks.containers.confinement import EDGE
from agentlab.stacks.containers.isolation import check_isolation
from agentlab.stacks.containers.runtime import DockerRuntime
from agentlab.stacks.docker_engine import OWNER
from agentlab.stacks.owned_resources import OwnedResources
from agentlab.stacks.spec import load_stack
from tests.support.bakery import bakery
from tests.support.commands import Commands
from tests.support.images import docker, left_of
from tests.support.network import changing_network
from tests.support.stacks import home_in

ONLY_COMPOSE = """
name = "bakery"
entry = "shop"
secrets = ["key"]
services = { stock = {}, shop = { evidence = true } }
docker = { compose = "compose.yaml", ports.shop = 8000, env.STOCK_KEY = "${secret.key}" }
probes = [{ path = "/loaves", watch = true }]
faults.cut = { service = "stock", action = "disconnect" }
quick_pace = { outage_seconds = 0.01, outage_rounds = 1, pause_seconds = 0.01 }
pace = { outage_seconds = 600, pause_seconds = 0.05 }
"""
SEED = """\
  seed:
    image: ${AGENTLAB_PYTHON_IMAGE}
    command: [python3, -S, -c, "open('/data/seeded', 'w'); print('y' * 40000, 'end', end='')"]
    volumes: ["ledger:/data"]
"""


@pytest.fixture(scope="module")
def _the_networks():
    """For the whole module, or each test would wait for a browser's module to end."""
    with changing_network():
        yield


@pytest.fixture
def image(built_image, _the_networks, monkeypatch):
    monkeypatch.setenv("AGENTLAB_PYTHON_IMAGE", built_image)
    monkeypatch.setenv("AGENTLAB_SANDBOX_IMAGE", built_image)
    return built_image


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack


def project_in(progress):
    return re.search(r"project (\S+)", "\n".join(progress))[1]


def unstarted(file, image, undo, progress=print):
    owned = OwnedResources(file.parent.parent / "owned")
    runtime = DockerRuntime(load_stack(file), {"stock_key": "k"}, owned, image, progress)
    undo.callback(runtime.down)
    return runtime


def test_a_stack_with_only_a_compose_file_is_recorded_and_leaves_nothing(tmp_path, image):
    settings, said = home_in(tmp_path).model_copy(update={"sandbox_image": image}), []
    file = bakery(tmp_path, ("compose.yaml", "working_dir: /data", "build: ."))
    file.write_text(ONLY_COMPOSE)
    file.with_name("Dockerfile").write_text(f"FROM {image}\nWORKDIR /data\n")
    base = docker("image", "inspect", image).stdout

    made = record(settings, quick=True, stack_file=file, progress=said.append, cancel=Event())

    assert made.ok, made.outcomes
    assert "docker runtime, disconnect stock" in said[0]
    assert not left_of(project_in(said))
    capture = Library(settings.captures).verify(made.capture_id)
    records = map(json.loads, (capture.folder / "evidence.jsonl").read_text().splitlines())
    logs = [each for each in records if each["kind"] == "log"]
    assert {(log["service"], log["stream"], log.get("level")) for log in logs} == {
        ("shop", "stdout", "info"),
        ("shop", "stderr", "error"),
    }
    assert sum(log["level"] == "info" for log in logs) == made.observations
    origin = capture.manifest.environment
    [built] = {each["image"] for each in origin["containers"].values()}
    assert built.startswith("sha256:") and built not in base
    assert docker("image", "inspect", image).stdout == base
    assert set(origin["sources"]) == {"compose.yaml", "stack.toml"}
    assert str(tmp_path) not in (capture.folder / "manifest.json").read_text()


def test_faults_reach_the_labs_own_containers_and_never_an_impostor(tmp_path, image, undo):
    said = []
    file = bakery(
        tmp_path,
        ("compose.yaml", "HOST: 0.0.0.0", "HOST: 0.0.0.0\n      PRICE: $$5 $$X${NEVER_SET}"),
        ("compose.yaml", "services:\n", f"services:\n{SEED}"),
        ("stack.toml", "ports = {", 'jobs = ["seed"]\nports = {'),
    )
    runtime = unstarted(file, image, undo, said.append)
    runtime.up((lines := []).append, Event())
    runtime.drain()
    assert [line.text for line in lines if line.service == "seed"] == ["y" * 40000 + " end"]
    project, before = project_in(said), runtime.identities()
    assert set(before) == {"stock", "shop"}
    assert sum("${NEVER_SET} in compose.yaml is empty" in line for line in said) == 1
    ours = docker("ps", f"--filter=label={OWNER}={project}", "--format={{.Names}} {{.Ports}}")
    stock, shop = (line.split() for line in sorted(ours.stdout.splitlines(), reverse=True))
    assert (stock[1:], shop[1:]) == ([], [f"{runtime.url.removeprefix('http://')}->8000/tcp"])

    def run(code, seconds=60):
        return runtime.run("stock", ["${python}", "-S", "-c", code], seconds)

    assert run("import os; print(os.environ['PRICE'])") == (0, "$5 $X\n")
    assert run("open('seeded')") == (0, "")
    assert "Read-only file system" in run("open('${here}/written', 'w')")[1]
    assert run("import time; time.sleep(600)", 0.1) == (None, "")
    for name in ("stock-frozen", "ledger-moved", "stock-stopped", "stock-killed"):
        fault = load_stack(file).spec.faults[name]
        faults.inject(fault, runtime)
        faults.undo(fault, runtime)
    after = runtime.identities()
    assert after["shop"] == before["shop"] and after["stock"] != before["stock"]
    assert after["stock"].split()[0] == before["stock"].split()[0]

    docker("rename", stock[0], f"{stock[0]}-aside")
    for labels, why in (([f"--label={OWNER}={project}"], "not the one"), ([], "lacks the lab's")):
        docker("rm", "--force", stock[0], check=False)
        impostor = docker("create", f"--name={stock[0]}", *labels, image, "python3").stdout.strip()
        undo.callback(docker, "rm", "--force", impostor, check=False)
        with pytest.raises(HarnessFault, match=why):
            runtime.start("stock")
    assert runtime.identities()["stock"] is None
    runtime.down()
    assert left_of(project) == [stock[0]]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("container", "working_dir: /data", "container_name: {}"),
        ("volume", "\n  ledger:", "\n  ledger:\n    name: {}"),
        ("network", "\nvolumes:", "\nnetworks:\n  default:\n    name: {}\nvolumes:"),
    ],
    ids=["container", "volume", "network"],
)
def test_a_name_that_is_taken_is_refused_and_left_alone(tmp_path, image, undo, kind, old, new):
    name = f"agentlab-test-{uuid.uuid4().hex}"
    docker(kind, "create", *(["--name", name, image, "python3"] if kind == "container" else [name]))
    undo.callback(docker, kind, "rm", name)
    before = docker(kind, "inspect", name).stdout
    runtime = unstarted(bakery(tmp_path, ("compose.yaml", old, new.format(name))), image, undo)

    with pytest.raises(BadInput, match=f"A {kind} named {name} exists already"):
        runtime.up(print, Event())
    runtime.down()

    assert docker(kind, "inspect", name).stdout == before


def test_the_isolation_check_fails_on_a_network_that_leads_out(image, undo):
    project = f"agentlab-test-{uuid.uuid4().hex}"
    for name in (EDGE, "open"):
        docker("network", "create", f"--label={OWNER}={project}", f"{project}_{name}")
        undo.callback(docker, "network", "rm", f"{project}_{name}")

    with pytest.raises(HarnessFault, match="_open reaches a listener outside it"):
        check_isolation(project, image, {}, "shop")


def test_containers_outlive_a_killed_recorder_until_it_is_recovered(tmp_path, image, undo):
    file = bakery(tmp_path)
    file.write_text(ONLY_COMPOSE)
    agentlab = undo.enter_context(Commands(home_in(tmp_path)))
    recorder = agentlab.start("capture", "record", "--stack", file)
    try:
        project = project_in([next(line for line in recorder.stderr if "project" in line)])
        assert any("GET /loaves 503" in line for line in recorder.stderr)
    finally:
        recorder.kill()
        recorder.wait()
        left = left_of("agentlab-bakery-")
        recovered = agentlab("capture", "recover", "--json")

    assert sum(project in name for name in left) == 5
    assert len(recovered.json["interrupted"]) == 1
    assert not left_of(project)
