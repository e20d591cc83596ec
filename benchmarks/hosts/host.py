"""One worker's container, with the scripted model beside the worker."""

import io
import json
import subprocess
import tarfile
import threading

from benchmarks.chaos.provider import Heard
from benchmarks.hosts.deployment import ROOT

_MODEL_FILES = (
    "benchmarks/chaos/provider.py",
    "benchmarks/hosts/model.py",
    "tests/support/investigators.py",
    "tests/support/model_server.py",
)


class Host:
    def __init__(self, container):
        self.container, self.heard = container, []
        self.held, self.model_cpu = 0, 0.0
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name in _MODEL_FILES:
                archive.addfile(*_readable(name))
        container.unpack(packed.getvalue(), "/tmp")
        self.start_model()

    def start_model(self):
        inside = ("python3", "-m", "benchmarks.hosts.model")
        self._model = subprocess.Popen(
            ["docker", "exec", "--interactive", "--workdir=/tmp", self.container.id, *inside],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._model.stdout.readline(), "the scripted model did not start"
        threading.Thread(target=self._listen, args=[self._model], daemon=True).start()

    def order(self, word):
        print(word, file=self._model.stdin, flush=True)

    def has_said(self, words):
        return words in self.container.logs()

    def _listen(self, model):
        for news in map(json.loads, model.stdout):
            self.heard.append(Heard(**news["heard"]))
            self.held += news["held"]
            self.model_cpu = news["cpu"]


def _readable(name):
    entry, content = tarfile.TarInfo(name), (ROOT / name).read_bytes()
    entry.size = len(content)
    return entry, io.BytesIO(content)
