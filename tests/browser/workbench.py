"""A real `agentlab serve` and `agentlab-worker`, and ways to give them something to show."""

import shutil
from contextlib import ExitStack, chdir
from functools import cached_property
from urllib.parse import urlsplit

import psycopg

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import find_agent
from agentlab.core.settings import Settings
from agentlab.runner.execute import enqueue_run
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.lab import connect
from tests.support.browser import Person, serve
from tests.support.captures import write_capture
from tests.support.commands import Commands, eventually

REVIEW_MAX_BYTES = 20_000

_ACTIVE = "status IN ('queued', 'running')"


class Workbench(ExitStack):
    def __init__(self, folder, databases):
        super().__init__()
        database_url = self.enter_context(databases.lend())
        self.sql = self.enter_context(psycopg.connect(database_url, autocommit=True))
        self.lab = connect(Settings(home=folder / "home", database_url=database_url))
        self.callback(self.lab.database.close)
        self.url = ""
        self.folder = folder
        self._server = self._worker = None

    @cached_property
    def _commands(self):
        """Made inside a test, where the environment has been cleared of the user's settings."""
        return self.enter_context(Commands(self.lab.settings, cold=False))

    def serve(self):
        """On the same port as before, if it has been stopped."""
        if self._server is None:
            with chdir(self.folder):
                self._server, self.url = serve(
                    self._commands,
                    self.lab.settings,
                    port=urlsplit(self.url).port or 0,
                    AGENTLAB_REVIEW_MAX_BYTES=str(REVIEW_MAX_BYTES),
                )

    def stop_serving(self):
        self._server.terminate()
        self._commands.finish(self._server)
        self._server = None

    def with_worker(self):
        if self._worker is None:
            with chdir(self.folder):
                self._worker = self._commands.start(program="agentlab-worker")
            eventually(self._workers)

    def without_worker(self):
        """By SIGKILL, so that it can save nothing."""
        if self._worker:
            self._worker.kill()
            self._commands.finish(self._worker)
            self._worker = None
            eventually(lambda: not self._workers())

    def empty(self):
        self.sql.execute(f"UPDATE jobs SET cancel_requested = true WHERE {_ACTIVE}")
        eventually(lambda: not self._delete_idle_jobs())
        with self.sql.transaction():
            self.sql.execute("SET LOCAL session_replication_role = replica")
            self.sql.execute("DELETE FROM repair_entries; DELETE FROM repairs")
        self.sql.execute("DELETE FROM experiments")
        self.sql.execute("DELETE FROM trials")
        for folder in (self.folder / "agents", self.lab.settings.captures):
            shutil.rmtree(folder, ignore_errors=True)

    def jobs(self, kind):
        """Their statuses, oldest first."""
        query = "SELECT status FROM jobs WHERE kind = %s ORDER BY created_at"
        return [status for (status,) in self.sql.execute(query, [kind])]

    def add_agent(self, name, model_server, *, priced=True):
        (self.folder / "agents").mkdir(exist_ok=True)
        price = "[price]\ninput = 1\noutput = 2" if priced else ""
        file = self.folder / f"agents/{name}.toml"
        file.write_text(
            f'name = "{name}"\nmodel = "openai-chat:scripted"\n'
            f'base_url = "{model_server.url}"\n{price}'
        )
        return str(file)

    def queue(self, case, agent):
        """The address of the run that a worker will make."""
        return f"/runs/{enqueue_run(self.lab, load_case(case), find_agent(agent)).run_id}"

    def person(self, records=None):
        """An open trial on a synthetic capture of these records."""
        capture = write_capture(self.lab.settings.captures, records)
        case = case_for_capture(capture.name, self.lab.settings)
        return self.enter_context(Person(self.lab, self.url, case))

    def damage(self, statement, *values):
        """As an administrator can, with the triggers off."""
        with self.sql.transaction():
            self.sql.execute("SET LOCAL session_replication_role = replica")
            assert self.sql.execute(statement, values or None).rowcount, statement

    def _workers(self):
        with self.lab.database.reading() as connection:
            return shared_workers(connection)

    def _delete_idle_jobs(self):
        """How many are left."""
        self.sql.execute("DELETE FROM jobs WHERE status <> 'running'")
        return self.sql.execute("SELECT count(*) FROM jobs").fetchone()[0]
