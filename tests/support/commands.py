"""Running the lab's commands as real processes."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.forked import Forked

PATIENCE = 90


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Commands:
    def __init__(self, settings, *, cold=True):
        """Unless `cold`, each is forked with its imports already made."""
        self.cold = cold
        self.environment = {**os.environ, "AGENTLAB_HOME": str(settings.home)}
        if settings.database_url:
            self.environment["AGENTLAB_DATABASE_URL"] = settings.database_url
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()

    def __call__(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def start(self, *arguments, program="agentlab", **variables):
        starter = _installed if self.cold else Forked
        process = starter([program, *map(str, arguments)], {**self.environment, **variables})
        self._started.append(process)
        return process

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        self._started.remove(process)
        assert "Traceback" not in stderr, stderr
        return Finished(process.returncode, stdout, stderr)


def _installed(words, variables):
    return subprocess.Popen(
        [Path(sys.executable).with_name(words[0]), *words[1:]],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def eventually(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def trust(one, other):
    """Each is a way to run commands in a lab."""
    Path("other.pub").write_text(other("key", "show").stdout)
    assert one("key", "trust", "other.pub").code == 0
