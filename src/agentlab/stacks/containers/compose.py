"""Run Compose, whichever kind is installed, under a project name of the lab's own.

It reads only the file that the stack names, and so no `compose.override.yaml`.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Event

import yaml

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.files import replace_file
from agentlab.core.models import Json
from agentlab.core.settings import environment
from agentlab.process.services import after_printing, wait_for_status
from agentlab.stacks.owned_resources import OwnedResources

_PROGRAMS = (("docker", "compose"), ("docker-compose",))
_QUICK_SECONDS = 120
_UNSET = re.compile(r"The \W*(\w+)\W* variable is not set")


# Compose and PyYAML disagree on which bare words are text: 08901 and 1e3 are numbers only to
# Compose, and = is special only to PyYAML.
class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


class Compose:
    """Compose for one project. Its process is on record, so a clean-up ends it first."""

    def __init__(
        self,
        project: str,
        file: Path,
        variables: Mapping[str, str],
        owned: OwnedResources,
        cancel: Event,
    ) -> None:
        self._project, self._file, self._variables = project, file, variables
        self._owned, self._cancel = owned, cancel
        self._scratch = owned.make_scratch()
        self._program, self.version = self._find()

    def resolve(self, progress: Callable[[str], None]) -> Json:
        """Return the file as Compose reads it: variables filled, paths absolute, files merged."""
        code, text, printed = self._on(self._file, ["config"], _QUICK_SECONDS)
        if code != 0:
            raise BadInput(
                "invalid_stack",
                after_printing(f"Compose could not read {self._file.name}", printed),
                f"Correct {self._file}.",
            )
        for name in dict.fromkeys(_UNSET.findall(printed)):
            progress(
                f"  warning: ${{{name}}} in {self._file.name} is empty. Set it in `docker.env`."
            )
        return read_config(text)

    def up(self, confined: Json, seconds: float) -> None:
        file = self._scratch / "compose.yaml"
        replace_file(file, write_config(confined), mode=0o600)
        # Left to `up`, a build that fails keeps its last container, which has no label.
        builds = any("build" in service for service in confined["services"].values())
        for step in [["build", "--force-rm"]] * builds + [["up", "--detach"]]:
            code, _, printed = self._on(file, step, seconds)
            if code != 0:
                how = f"was not done after {seconds:g} s" if code is None else "failed"
                raise HarnessFault(
                    "stack_failed",
                    after_printing(f"`compose {step[0]}` {how}", printed),
                    f"Check that the images in {self._file} can be pulled or built, and start.",
                )

    def _find(self) -> tuple[Sequence[str], str]:
        for program in _PROGRAMS:
            if shutil.which(program[0]):
                code, version, _ = self._run([*program, "version", "--short"], _QUICK_SECONDS)
                if code == 0:
                    return program, version.strip()
        raise HarnessFault(
            "docker_failed",
            "Neither `docker compose` nor `docker-compose` works here.",
            "Install Docker's Compose plugin.",
        )

    def _on(
        self, file: Path, arguments: Sequence[str], seconds: float
    ) -> tuple[int | None, str, str]:
        where = ["--project-name", self._project, "--file", str(file)]
        return self._run([*self._program, *where, *arguments], seconds)

    def _run(self, command: Sequence[str], seconds: float) -> tuple[int | None, str, str]:
        settings = {
            name: value for name, value in environment().items() if name.startswith("AGENTLAB_")
        }
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout,
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stderr,
        ):
            process: subprocess.Popen[bytes] = self._owned.launch(
                "compose",
                command,
                stop_signal="SIGTERM",
                cwd=self._scratch,
                env={**os.environ, **settings, **self._variables},
                stdout=stdout.fileno(),
                stderr=stderr.fileno(),
            )
            try:
                code = wait_for_status(process, time.monotonic() + seconds, self._cancel)
            finally:
                if process.returncode is None:
                    self._owned.end("compose")
                    process.wait()
            stdout.seek(0)
            stderr.seek(0)
            return code, stdout.read(), stderr.read()


def read_config(text: str) -> Json:
    config: Json = yaml.load(text, _Loader)
    return config


def write_config(config: Json) -> bytes:
    return yaml.dump(config, Dumper=_Dumper).encode()
