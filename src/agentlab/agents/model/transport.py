"""The one place where a model's bytes cross the network: add the key, bound and mend the reply."""

import asyncio
import functools
import json
import ssl
from dataclasses import dataclass
from typing import Any

import httpx2

from agentlab.agents.model import failures
from agentlab.agents.model.mending import NoReply, Written, map_text, mend, mend_request
from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Endpoint
from agentlab.agents.model.usage import read_usage

MAX_REPLY_BYTES = 4 * 2**20
CONNECT_SECONDS = 10

# The SDKs add headers from the process's own variables, and those may hold other credentials.
_SENT_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta")
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


@dataclass(frozen=True)
class Received:
    """What mending takes out of a reply, and the trace needs."""

    calls: list[Written]
    tokens: Tokens | None


class MendingTransport(httpx2.AsyncBaseTransport):
    """Carries one conversation. The SDK above never sees the key, nor an error to retry."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._network = httpx2.AsyncHTTPTransport(verify=tls(), proxy=endpoint.proxy)
        self._call_ids: set[str] = set()
        self.outcome: Received | failures.Failure | None = None
        """How the last request ended."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            body, self.outcome = self._read(*await self._exchange(request))
        except failures.Failure as failure:
            self.outcome = failure
            raise
        headers = {"content-type": "application/json"}
        return httpx2.Response(200, headers=headers, content=json.dumps(body).encode())

    async def aclose(self) -> None:
        await self._network.aclose()

    async def _exchange(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        endpoint = self._endpoint
        outgoing = httpx2.Request(
            request.method,
            request.url,
            headers=self._headers(request),
            content=mend_request(endpoint.provider.wire, await request.aread()),
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        )
        try:
            async with asyncio.timeout(endpoint.tuning.timeout):
                response = await self._network.handle_async_request(outgoing)
                try:
                    return response, await self._content(response)
                finally:
                    await response.aclose()
        except NEVER_SENT as error:
            raise failures.unreachable(endpoint, error) from None
        except (httpx2.HTTPError, OSError) as error:
            raise failures.lost(endpoint, error) from None

    def _headers(self, request: httpx2.Request) -> dict[str, str]:
        headers = {name: request.headers[name] for name in _SENT_HEADERS if name in request.headers}
        if (key := self._endpoint.key) is None:
            return headers
        if self._endpoint.provider.wire == "anthropic":
            return {**headers, "x-api-key": key}
        return {**headers, "authorization": f"Bearer {key}"}

    async def _content(self, response: httpx2.Response) -> bytes:
        content = bytearray()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                problem = f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB"
                raise failures.unreadable(self._endpoint, problem)
        return bytes(content)

    def _read(self, response: httpx2.Response, content: bytes) -> tuple[Any, Received]:
        endpoint, status = self._endpoint, response.status_code
        text = content.decode("utf-8-sig", errors="replace")
        try:
            body = map_text(json.loads(text), self._without_key)
        except (ValueError, RecursionError):
            body = text
        if status != 200:
            raise failures.refusal(endpoint, status, response.headers, body)
        tokens = read_usage(endpoint.provider.wire, body)
        try:
            calls = mend(endpoint.provider.wire, body, endpoint.name, self._call_ids)
        except NoReply as missing:
            raise failures.refusal(endpoint, status, response.headers, missing.args[0]) from None
        return body, Received(calls, tokens)

    def _without_key(self, text: str) -> str:
        key = self._endpoint.key or ""
        return (
            text.replace(key, failures.REDACTED) if len(key) >= failures.SHORTEST_SECRET else text
        )


@functools.cache
def tls() -> ssl.SSLContext:
    """Loading the trust store costs more than many calls, so every conversation shares one."""
    return httpx2.create_ssl_context()
