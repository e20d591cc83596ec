"""Making real runs inside the test's own process."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
from starlette.applications import Starlette

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.gateway.listener import bind, serving, url_of
from agentlab.gateway.routes import tool_routes
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import cancel
from agentlab.runner.worker import open_worker
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import gateway_for_trials, start_trial
from tests.support.commands import PATIENCE, eventually


def perform(lab, admit):
    """Admit a job for a private worker, and let that worker run until it is idle."""

    async def main():
        async with open_worker(lab, shared=False) as worker:
            job = admit(worker.number)
            await worker.work(concurrency=1, stop=asyncio.Event())
        return job

    # In a thread of its own, since a browser test's thread already runs an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, main()).result()


def run(lab, case="missing-config", agent="reference", **options):
    """The saved run. `case` and `agent` are names, or the things themselves."""
    case = load_case(case) if isinstance(case, str) else case
    agent = find_agent(agent) if isinstance(agent, str) else agent
    job = perform(lab, lambda n: enqueue_run(lab, case, agent, worker=n, **options))
    return load_run(lab, job.run_id)


@contextmanager
def served(app):
    """The address of the application on a real loopback socket."""
    done = threading.Event()

    async def main(listener):
        async with serving(app, listener):
            await asyncio.to_thread(done.wait)

    with bind("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=asyncio.run, args=[main(listener)])
        url = url_of(listener)
        thread.start()
        try:
            yield url
        finally:
            done.set()
            thread.join()


@contextmanager
def as_person(lab, case="plain-rollback"):
    """A new trial's run, and an HTTP client whose base address is that trial's tools."""
    started, _ = start_trial(lab, load_case(case) if isinstance(case, str) else case, seed=0)
    headers = {"Authorization": f"Bearer {started.token}"}
    with (
        served(Starlette(routes=tool_routes(gateway_for_trials(lab)))) as url,
        httpx2.Client(
            base_url=f"{url}/api/tools", headers=headers, trust_env=False, timeout=PATIENCE
        ) as tools,
    ):
        yield started.run, tools


def run_and_cancel(lab, agent, *, when, case="missing-config"):
    """A run, cancelled if `when()` comes true before it ends."""
    admitted = queue.SimpleQueue()

    def admit(number):
        job = enqueue_run(lab, load_case(case), agent, worker=number)
        admitted.put(job)
        return job

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(perform, lab, admit)
        eventually(lambda: working.done() or when())
        if not working.done():
            with lab.database.transaction() as connection:
                cancel(connection, admitted.get().id)
        return load_run(lab, working.result().run_id)
