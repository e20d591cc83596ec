"""A workbench on a real socket, workers beside it, and scripted reviewers."""

import asyncio
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx2

from agentlab.runner.worker import open_worker
from agentlab.web.app import create_app
from tests.support.commands import PATIENCE, eventually
from tests.support.model_server import reply
from tests.support.runs import served


class Browser(httpx2.Client):
    """Asks what the pages' scripts ask."""

    def __init__(self, url):
        super().__init__(base_url=url, trust_env=False, timeout=PATIENCE)

    def order(self, kind="investigate", **fields):
        body = {"requestId": str(uuid.uuid4()), "kind": kind, **fields}
        return self.send_json("/api/jobs", json.dumps(body))

    def launch(self, kind="investigate", **fields):
        response = self.order(kind, **fields)
        assert response.status_code == 202, response.text
        return response.json()

    def cancel(self, job):
        return self.send_json(f"/api/jobs/{job['id']}/cancel", "{}")

    def send_json(self, path, text):
        return self.post(path, content=text, headers={"Content-Type": "application/json"})

    def job(self, job):
        return self.get(f"/api/jobs/{job['id']}").json()

    def ended(self, job):
        eventually(lambda: self.job(job)["status"] not in ("queued", "running"))
        return self.job(job)

    def run(self, job):
        return self.get(f"/api/runs/{job['runId']}").json()

    @contextmanager
    def events(self, path):
        """The stream's events, as (name, data)."""

        def parse(lines):
            name = None
            for line in lines:
                if line.startswith("event: "):
                    name = line.removeprefix("event: ")
                elif line.startswith("data: "):
                    yield name, json.loads(line.removeprefix("data: "))

        with self.stream("GET", path) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            yield parse(response.iter_lines())


@contextmanager
def workbench(lab, access=None):
    with served(create_app(lab, access)) as url, Browser(url) as browser:
        yield browser


@contextmanager
def working(lab):
    """A shared worker, in a thread, for as long as the block lasts."""
    done = threading.Event()

    async def main():
        stop = asyncio.Event()
        waiting = asyncio.create_task(asyncio.to_thread(done.wait))
        waiting.add_done_callback(lambda _: stop.set())
        async with open_worker(lab, shared=True) as worker:
            await worker.work(concurrency=4, stop=stop)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(asyncio.run, main())
        try:
            yield
        finally:
            done.set()
            worker.result()


def configured(lab, **settings):
    return replace(lab, settings=lab.settings.model_copy(update=settings))


def write_agent(name, server, more="", *, file=None):
    """In ./agents, where a browser can pick it."""
    path = Path("agents", file or f"{name}.toml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'name = "{name}"\nmodel = "openai-chat:scripted"\nbase_url = "{server.url}"\n{more}'
    )
    return path


def rewrite_an_event(sql, run_id):
    """As only an administrator can, with the triggers off."""
    with sql.transaction():
        sql.execute("SET LOCAL session_replication_role = replica")
        changed = "UPDATE events SET payload = payload || ' ' WHERE run_id = %s AND seq = 1"
        assert sql.execute(changed, [run_id]).rowcount == 1


def texts_sent(request):
    """A review's instructions and then its input, in whichever protocol."""
    body = request.body
    messages = body.get("messages") or body["input"]
    contents = [body.get("system"), body.get("instructions"), *(m["content"] for m in messages)]
    return [
        each if isinstance(each, str) else "".join(part["text"] for part in each)
        for each in contents
        if each
    ]


def packet_sent(request):
    return json.loads(texts_sent(request)[-1])["untrustedData"]


def review_of(answer, **changes):
    """A valid review that quotes each field whole. `changes` are made to its first claim."""
    first, second = (
        {
            "field": field,
            "quote": answer[field],
            "verdict": "supported",
            "evidenceIds": [],
            "explanation": "Scripted.",
        }
        for field in ("diagnosis", "uncertainty")
    )
    return {"claims": [first | changes, second], "missingEvidence": [], "summary": "It holds."}


def reviewing(**changes):
    """A model server's step."""
    return lambda request: reply(json.dumps(review_of(packet_sent(request)["answer"], **changes)))
