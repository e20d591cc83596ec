"""A copy of the checkout, set up as docs/hosts.md says, under a Compose project of its own."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

from agentlab.core.settings import Settings
from agentlab.store.keys import Keyring
from agentlab.store.lab import connect
from tests.support.images import compose_program, lab_python_image, postgres_image
from tests.support.network import changing_network

ROOT = Path(__file__).parents[2]
_FOR_DOCKER = ("PATH", "HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_BUILDKIT")


# Only a shell's built-ins, which every image has. Both branches print nanoseconds.
_CPU = """
cd /sys/fs/cgroup
if [ -e cpu.stat ]; then read -r _ micro <cpu.stat; echo "${micro}000"
else read -r nano <cpuacct/cpuacct.usage; echo "$nano"; fi
"""


class Container:
    def __init__(self, id):
        self.id = id

    def docker(self, *words):
        """Run a `docker` command whose last argument is this container."""
        return _output("docker", *words, self.id)

    def inspect(self):
        return json.loads(self.docker("inspect"))[0]

    def run(self, *words):
        return _output("docker", "exec", self.id, *words).strip()

    def unpack(self, archive, folder):
        subprocess.run(["docker", "cp", "-", f"{self.id}:{folder}"], input=archive, check=True)

    def logs(self):
        command = ["docker", "logs", self.id]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)

    def cpu_seconds(self):
        return int(self.run("sh", "-c", _CPU)) / 1e9


class Deployment:
    def __init__(self, folder):
        self.folder, self.name = folder / "checkout", f"agentlab-hosts-{secrets.token_hex(4)}"
        self.program = compose_program()
        self.token, self.port = secrets.token_hex(24), _free_port()
        password, database_port = secrets.token_hex(16), _free_port()
        url = f"postgresql://agentlab:{password}@127.0.0.1:{database_port}/agentlab"
        settings = Settings(home=folder / "home", database_url=url)
        _ = Keyring(settings).signing_key
        self.key = settings.home / "keys" / "signing.key"
        self.key.chmod(0o644)
        self.lab = connect(settings)
        for name in _output("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.folder / name)
        self.set(AGENTLAB_POSTGRES_PASSWORD=password, AGENTLAB_POSTGRES_PORT=database_port)

    def set(self, **variables):
        with (self.folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def compose(self, *words):
        """With none of the user's variables, so that no key of theirs reaches a container."""
        variables = {name: os.environ[name] for name in _FOR_DOCKER if name in os.environ}
        with changing_network() if words[0] in ("up", "run", "down") else nullcontext():
            return _output(*self.program, "-p", self.name, *words, cwd=self.folder, env=variables)

    def agentlab(self, *words):
        return self.compose("exec", "-T", "workbench", "agentlab", *words)

    def compare(self, *words):
        """Only the container that queues the jobs sees the agents' files."""
        agents = f"--volume={self.folder / 'agents'}:/home/lab/project/agents:ro"
        compare = ("agentlab", "compare", "--all-runs")
        self.compose("run", "--rm", "-T", agents, "workbench", *compare, *words)

    def containers(self, service=None):
        labels = [f"com.docker.compose.project={self.name}"]
        labels += [f"com.docker.compose.service={service}"] if service else []
        found = _output("docker", "ps", "--quiet", *(f"--filter=label={each}" for each in labels))
        return sorted(map(Container, found.split()), key=lambda each: each.inspect()["Name"])

    def remove(self):
        """The images go by name, since some versions of Compose miss them in `down --rmi`."""
        self.compose("down", "--volumes", "--timeout=1")
        listing = ("docker", "images", "--format={{.Repository}}:{{.Tag}}", f"{self.name}*")
        for tag in _output(*listing).split():
            if tag.startswith(self.name):
                _output("docker", "image", "rm", tag)

    @property
    def network(self):
        return f"{self.name}_default"


@contextmanager
def deployed(folder):
    """Nothing is up yet. A base image that the environment does not name is made here."""
    with ExitStack() as held:
        deployment = Deployment(folder)
        held.enter_context(closing(deployment.lab.database))
        for kind, make in (("PYTHON", lab_python_image), ("POSTGRES", postgres_image)):
            name = f"AGENTLAB_{kind}_IMAGE"
            deployment.set(**{name: os.environ.get(name) or held.enter_context(make())})
        if "AGENTLAB_PYTHON_IMAGE" not in os.environ:
            wanted = ("--dest", "wheels", "--requirement", "requirements/run.txt", "hatchling")
            _output(sys._base_executable, "-m", "pip", "download", *wanted, cwd=deployment.folder)
            deployment.set(AGENTLAB_BUILD_OFFLINE=1, AGENTLAB_BUILD_NETWORK="none")
        held.callback(deployment.remove)
        yield deployment


def address_of(container):
    [network] = container.inspect()["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _output(*words, **options):
    words = list(map(str, words))
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout
