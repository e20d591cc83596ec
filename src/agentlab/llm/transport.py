"""The one place where a model's bytes cross the network: add the key, bound and mend the reply."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from agentlab.core.models import Json
from agentlab.llm import failures
from agentlab.llm.classify import Cause, classify_end
from agentlab.llm.network import CONNECT_SECONDS, tls
from agentlab.llm.normalize import (
    NoReply,
    Written,
    are_whole,
    map_text,
    mend,
    mend_request,
    reason_for_end,
    sendable,
)
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Endpoint
from agentlab.llm.reasoning import ChatReasoning, with_thinking_budget
from agentlab.llm.usage import read_usage

MAX_REPLY_BYTES = 4 * 2**20

# The SDKs add headers from the process's own variables, and those may hold other credentials.
_SENT_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta")
# Many servers hang up after five idle seconds, and a request that meets that has an unknown cost.
_IDLE_SECONDS = 4
_LONGEST_HEADER, _MOST_HEADERS = 64 * 1024, 1024
_LOOK_SECONDS = 0.2
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)


@dataclass(frozen=True)
class Received:
    """What mending takes out of a reply, and the trace needs."""

    calls: list[Written]
    tokens: Tokens | None
    served_by: str
    """A gateway may pass each call to another provider, which counts tokens in its own way."""


class MendingTransport:
    """Carries one conversation. The SDK above never sees the key, nor an error to retry."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        secure = endpoint.url.lower().startswith("https:")
        self._network = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=tls() if secure else True, keepalive_timeout=_IDLE_SECONDS
            ),
            proxy=endpoint.proxy,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["accept-encoding"],
            max_field_size=_LONGEST_HEADER,
            max_headers=_MOST_HEADERS,
        )
        self._call_ids: set[str] = set()
        self._reasoning = ChatReasoning()
        self.outcome: Received | failures.Failure | None = None
        """How the last request ended."""

    def prepare(self, body: Json) -> Json:
        """A request as pydantic-ai wrote it, with what servers need and it leaves out."""
        wire, tuning = self._endpoint.provider.wire, self._endpoint.tuning
        if wire == "chat":
            return self._reasoning.restore(body)
        if wire == "anthropic" and "thinking" not in (tuning.extra_body or {}):
            return with_thinking_budget(body, tuning.thinking)
        return mend_request(wire, body)

    async def post(self, path: str, headers: Mapping[str, str], content: bytes) -> Json:
        """The reply, mended. `headers` are in lower case."""
        try:
            body, self.outcome = self._read(*await self._exchange(path, headers, content))
        except failures.Failure as failure:
            self.outcome = failure
            raise
        return body

    async def aclose(self) -> None:
        await self._network.close()

    async def _exchange(
        self, path: str, headers: Mapping[str, str], content: bytes
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        endpoint = self._endpoint
        request = self._network.post(
            endpoint.url + path, headers=self._headers(headers), data=content, allow_redirects=False
        )
        try:
            async with asyncio.timeout(endpoint.tuning.timeout), request as response:
                return response, await self._content(response)
        except _NEVER_SENT as error:
            raise failures.unreachable(endpoint, error) from None
        except aiohttp.ClientHttpProxyError as error:
            refused = ConnectionError(f"it answered {error.status}")
            raise failures.unreachable(endpoint, refused) from None
        except aiohttp.ClientResponseError as error:
            raise failures.unreadable(endpoint, f"it is not HTTP: {error.message}") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise failures.lost(endpoint, error) from None

    def _headers(self, offered: Mapping[str, str]) -> dict[str, str]:
        headers = {name: offered[name] for name in _SENT_HEADERS if name in offered}
        if (key := self._endpoint.key) is None:
            return headers
        if self._endpoint.provider.wire == "anthropic":
            return {**headers, "x-api-key": key}
        return {**headers, "authorization": f"Bearer {key}"}

    async def _content(self, response: aiohttp.ClientResponse) -> bytes:
        content = bytearray()
        while chunk := await _next_chunk(response):
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                problem = f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB"
                raise failures.unreadable(self._endpoint, problem)
        return bytes(content)

    def _read(self, response: aiohttp.ClientResponse, content: bytes) -> tuple[Json, Received]:
        endpoint, status = self._endpoint, response.status
        text = content.decode("utf-8-sig", errors="replace")
        try:
            body = map_text(json.loads(text), self._without_key)
        except (ValueError, RecursionError):
            body = text
        if status != 200:
            raise failures.refusal(endpoint, status, response.headers, body)
        tokens = read_usage(endpoint.provider.wire, body)
        reason = reason_for_end(endpoint.provider.wire, body)
        try:
            calls = mend(endpoint.provider.wire, body, endpoint.name, self._call_ids)
        except NoReply as missing:
            if cause := classify_end(reason, whole_calls=False):
                raise failures.ended_early(endpoint, cause, reason, tokens) from None
            raise failures.refusal(endpoint, status, response.headers, missing.args[0]) from None
        cause = classify_end(reason, whole_calls=are_whole([call.arguments for call in calls]))
        if cause not in (None, Cause.CUT_AT_CAP):
            raise failures.ended_early(endpoint, cause, reason, tokens)
        if endpoint.provider.wire == "chat":
            self._reasoning.keep(map_text(body["choices"][0]["message"], sendable))
        return body, Received(calls, tokens, f"{body.get('provider')} {body['model']}")

    def _without_key(self, text: str) -> str:
        key = self._endpoint.key or ""
        return (
            text.replace(key, failures.REDACTED) if len(key) >= failures.SHORTEST_SECRET else text
        )


async def _next_chunk(response: aiohttp.ClientResponse) -> bytes:
    """When a body's framing breaks, aiohttp hangs up and leaves its reader waiting for ever."""
    body = response.content
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if body.is_eof() else _LOOK_SECONDS) as look:
                return await body.readany()
        open_still = response.connection and not response.connection.closed
        if not look.expired() or not (open_still or body.is_eof()):
            raise aiohttp.ClientPayloadError("the reply stops short")
