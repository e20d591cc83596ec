"""The processes and containers that descend from one storm, found without the lab's help."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.images import docker


@dataclass(frozen=True)
class Remains:
    """The storm made `folder`, `mark` and the name `image`, so nothing else has any of them."""

    folder: Path
    mark: str
    image: str | None

    def processes(self, spared=()):
        return [
            each
            for each in psutil.process_iter(["cwd", "cmdline"])
            if each.pid not in (os.getpid(), *spared)
            and (
                self.mark in (each.info["cmdline"] or ())
                or Path(each.info["cwd"] or "/").is_relative_to(self.folder)
            )
        ]

    def containers(self):
        if self.image is None:
            return []
        listed = docker("ps", "--all", "--format={{.Image}} {{.ID}}").stdout.splitlines()
        return [line.split()[1] for line in listed if line.split()[0] == self.image]

    def wait(self, spared, seconds):
        deadline = time.monotonic() + seconds
        while (self.processes(spared) or self.containers()) and time.monotonic() < deadline:
            time.sleep(0.2)

    def clear(self):
        for container in self.containers():
            docker("rm", "--force", container, check=False)
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
