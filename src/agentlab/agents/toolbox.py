"""A trial's tools as any agent reaches them: over HTTP, with a bearer token."""

import functools
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import httpx

from agentlab.contracts.canonical import compact, parse_json
from agentlab.contracts.errors import AgentFailure, HarnessFault
from agentlab.contracts.models import Json
from agentlab.contracts.tools import LAB_FAULT_HEADER, TOOLS_PREFIX, Briefing, ToolListing

DEADLINE_SECONDS = 60
MAX_QUERY_BYTES = 16_000


@dataclass(frozen=True)
class ToolReply:
    status: int
    body: Json
    retry_after: int | None = None

    @property
    def ok(self) -> bool:
        return self.status == 200


class Toolbox:
    def __init__(self, http: httpx.AsyncClient, briefing: Briefing) -> None:
        self._http = http
        self.task = briefing.task
        self.tools: dict[str, ToolListing] = {tool.name: tool for tool in briefing.tools}

    async def call(self, name: str, arguments: Json) -> ToolReply:
        """Call an offered tool. A refusal is a reply; only what ends the run is raised."""
        tool = self.tools[name]
        if tool.method == "POST":
            return await _send(self._http, "POST", tool.path, compact(arguments))
        given = {key: _as_text(value) for key, value in arguments.items() if value is not None}
        query = urlencode(given, errors="replace")
        if len(query) > MAX_QUERY_BYTES:
            message = f"A read's arguments may take at most {MAX_QUERY_BYTES:,} bytes."
            return ToolReply(413, {"error": {"code": "too_large", "message": message}})
        return await _send(self._http, "GET", f"{tool.path}?{query}" if query else tool.path)


@asynccontextmanager
async def open_toolbox(url: str, token: str) -> AsyncIterator[Toolbox]:
    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        timeout=DEADLINE_SECONDS,
        trust_env=False,
        verify=_tls(),
    ) as http:
        listing = await _send(http, "GET", TOOLS_PREFIX)
        yield Toolbox(http, Briefing.model_validate(listing.body))


async def _send(http: httpx.AsyncClient, method: str, url: str, body: bytes = b"") -> ToolReply:
    try:
        response = await http.request(method, url, content=body or None)
        wait = response.headers.get("Retry-After")
        parsed = parse_json(response.content, max_depth=200)
        reply = ToolReply(response.status_code, parsed, int(wait) if wait else None)
    except (httpx.HTTPError, ValueError) as error:
        raise HarnessFault(
            "tools_unreachable", f"The lab's tools did not answer ({type(error).__name__})."
        ) from None
    refusal = reply.body.get("error", {})
    if LAB_FAULT_HEADER in response.headers or reply.status == 401:
        raise HarnessFault(refusal["code"], refusal["message"])
    if refusal.get("code") == "limit_reached":
        raise AgentFailure(refusal["code"], refusal["message"])
    return reply


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else compact(value).decode()


@functools.cache
def _tls() -> ssl.SSLContext:
    """Loading the trust store costs more than a run's tool calls, so every client shares one."""
    return httpx.create_ssl_context()
