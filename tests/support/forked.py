"""A command as a real process that costs no imports, forked from one that has loaded the lab.

Imports are most of what a short command costs. The demo, the CI example, the scripts and several
others still start cold, as users' commands do.
"""

import atexit
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.support.preloaded"])

_ENTRY_POINTS = {
    "agentlab": "agentlab.cli.main:main",
    "agentlab-worker": "agentlab.cli.worker:main",
}


def start_server():
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[2])):
        forkserver.ensure_running()


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, words, variables):
        pipes = [FORKS.Pipe(duplex=False) for _ in range(2)]
        given = (words, variables, [writing for _, writing in pipes])
        self._process = FORKS.Process(target=_become, args=given)
        self._process.start()
        self.pid, self._words, self._lock = self._process.pid, words, threading.Lock()
        self.stdout, self.stderr = (os.fdopen(os.dup(reading.fileno())) for reading, _ in pipes)
        self._reading = None
        for end in (*pipes[0], *pipes[1]):
            end.close()

    @property
    def returncode(self):
        with self._lock:
            return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._words, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        if self._reading is None:
            pool = ThreadPoolExecutor(2)
            self._reading = [pool.submit(_rest_of, each) for each in (self.stdout, self.stderr)]
            pool.shutdown(wait=False)
        self.wait(timeout)
        return tuple(each.result(timeout) for each in self._reading)

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _rest_of(stream):
    if stream.closed:
        return ""
    with stream:
        return stream.read()


def _become(words, variables, pipes):
    for number, pipe in enumerate(pipes, start=1):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    sys.stdout, sys.stderr = os.fdopen(1, "w", closefd=False), os.fdopen(2, "w", 1, closefd=False)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv, tempfile.tempdir = words, None
    try:
        pkgutil.resolve_name(_ENTRY_POINTS[words[0]])()
    finally:
        threading._shutdown()  # As the interpreter would, before it runs the exit functions.
        atexit._run_exitfuncs()
