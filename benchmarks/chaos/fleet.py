"""The processes that are killed, and started again as a supervisor would."""

import signal
import threading
from contextlib import suppress

import psutil

from agentlab.store.postgres import embedded, postmaster


class Service:
    """A worker or the workbench. `complaints` are its tracebacks, and any exit of its own."""

    def __init__(self, agentlab, *words, ready, **options):
        self._start = lambda: agentlab.start(*words, **options)
        self._ready = ready
        self.complaints = []
        self.process = None

    def tend(self):
        if self.process and self.process.poll() is None:
            return
        if self.process:
            self._listener.join()
            # One that starts while the database is down says so and exits, as any command does.
            if self.process.returncode != -signal.SIGKILL and self.up.is_set():
                self.complaints.append(f"It exited by itself, saying: {self._said[-1]}")
        self.process, self.up, self._said = self._start(), threading.Event(), []
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def kill(self, _random=None):
        self.process.kill()
        self.process.wait()
        self._listener.join()

    def _listen(self):
        for line in self.process.stderr:
            self._said.append(line)
            if self._ready in line:
                self.up.set()
        if "Traceback" in (said := "".join(self._said)):
            self.complaints.append(said)


class Postgres:
    def __init__(self, home):
        self._home = home

    def tend(self):
        embedded.start(self._home)

    def kill(self, random):
        """The server alone, all of its processes, or one of them, which makes it restart itself."""
        server = psutil.Process(postmaster.pid(self._home.resolve() / "postgres" / "data"))
        children = server.children()
        choices = [[server], [server, *children], children[-1:] or [server]]
        for process in random.choice(choices):
            with suppress(psutil.NoSuchProcess):
                process.kill()
