"""The model loop on a bench: a scripted model, a small real tool server and a recording meter."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from agentlab.agents.model_agent import run_model_agent
from agentlab.agents.toolbox import open_toolbox
from agentlab.core.agents import Agent, AgentDefinition
from agentlab.core.canonical import canonical
from agentlab.core.errors import AgentFailure, LabError, error_body
from agentlab.core.events import parse_event
from agentlab.llm.providers import resolve
from tests.support.model_server import PROTOCOLS, ModelServer, call, reply

TASK = "Why did B fail?"
INSTRUCTIONS = "Cite what you read."
TOKEN = "grant-for-the-tools"
READ = call("get_logs", {"deploymentId": "B"})
SUBMIT = call("submit_answer", {"diagnosis": "No key."})
ANSWER = reply(SUBMIT)
AT_ONCE = {"Retry-After": "0"}

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@dataclass
class RecordingMeter:
    cap: int | None = None
    most_calls: int = 20
    events: list = field(default_factory=list)
    tape = None

    async def reserve(self, request):
        if request.call > self.most_calls:
            raise AgentFailure("limit_reached", "Too many calls.")
        await self.record(request)
        return self.cap or request.max_output_tokens

    async def record(self, event):
        """Events pass through the bytes that a store would hold."""
        self.events.append(parse_event(json.loads(canonical(event))))

    settle = record

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]


@dataclass
class Run:
    of: object
    events: list
    requests: list
    ran: list
    error: BaseException | None


def endpoint_at(url, provider="openai-chat", **keys):
    return resolve(AgentDefinition(name="a", model=f"{provider}:a/b", base_url=url, **keys), {})


def run(protocol, *script, meter=None, environment=None, name="scripted", until=None, **keys):
    """Investigate to the end, or cancel once `until(meter)` is true. `keys` are the agent's."""
    meter, error = meter or RecordingMeter(), None

    async def drive(agent, tools_url):
        async with open_toolbox(tools_url, TOKEN) as toolbox:
            endpoint = resolve(agent.definition, environment or {})
            task = asyncio.create_task(run_model_agent(agent, endpoint, toolbox, meter))
            while until and not task.done():
                if until(meter):
                    task.cancel()
                await asyncio.sleep(0.01)
            await task

    with ModelServer(*script) as server, tool_server() as (tools_url, ran):
        keys = {"base_url": server.url, "instructions": "i.md"} | keys
        definition = AgentDefinition(name="test", model=f"{protocol}:{name}", **keys)
        agent = Agent(definition=definition, files={"i.md": INSTRUCTIONS})
        try:
            asyncio.run(drive(agent, tools_url))
        except (LabError, asyncio.CancelledError) as raised:
            error = raised
    return Run(meter.of, meter.events, server.requests, ran, error)


@contextmanager
def tool_server():
    """Yields its address, and the list of each call's name and arguments."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Tools) as server:
        server.ran = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.ran
        finally:
            server.shutdown()


def _listing(name, method, *inputs):
    properties = {key: {"type": "string"} for key in inputs}
    return {
        "name": name,
        "method": method,
        "path": f"/api/tools/{name}",
        "description": name.replace("_", " "),
        "inputSchema": {"type": "object", "properties": properties, "required": list(inputs)},
    }


class _Tools(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/api/tools":
            tools = [
                _listing("get_logs", "GET", "deploymentId"),
                _listing("get_state", "GET"),
                _listing("submit_answer", "POST", "diagnosis"),
            ]
            return self._send(200, {"task": TASK, "tools": tools})
        name, arguments = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        self.server.ran.append((name, arguments))
        if name == "get_state":
            return self._send(200, {"current": "B"})
        if "deploymentId" not in arguments:
            return self._send(400, error_body("invalid_input", "`deploymentId` is missing."))
        return self._send(200, {"logs": [{"id": "log-7", "message": "no key: é \x00 \ud800"}]})

    def do_POST(self):
        answer = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.ran.append(("submit_answer", answer))
        if "diagnosis" not in answer:
            return self._send(400, error_body("invalid_input", "`diagnosis` is missing."))
        return self._send(200, {"accepted": True})

    def _send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
