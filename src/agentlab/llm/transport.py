"""The HTTP transport under the SDKs: it adjusts each request, and normalises each reply.

It adds the key, fits the thinking budget to the cap, and sends reasoning back.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import httpx2

from agentlab.core.canonical import compact
from agentlab.core.models import Json
from agentlab.llm import failures, replay
from agentlab.llm.classify import Cause, classify_end
from agentlab.llm.network import CONNECT_SECONDS, http_transport
from agentlab.llm.normalize import (
    NoReply,
    RawToolCall,
    are_whole,
    escape_surrogates,
    map_text,
    normalize_reply,
    read_usage,
    reason_for_end,
)
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Endpoint

_SMALLEST_BUDGET = 1_024
# For each `thinking` setting: Claude's budget, and the most that it takes of a smaller cap.
_BUDGETS: dict[bool | str | None, tuple[int, float]] = {
    "minimal": (1_024, 0.1),
    "low": (2_048, 0.3),
    "medium": (10_000, 0.5),
    True: (10_000, 0.5),
    "high": (16_384, 0.65),
    "xhigh": (24_576, 0.75),
    "max": (32_768, 0.85),
}
_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


def thinking_budget(setting: bool | str | None) -> int:
    """Return the tokens that Claude may think for if the cap leaves room, or 0 without thinking."""
    return _BUDGETS.get(setting, (0, 0))[0]


def with_thinking_budget(body: Json, setting: bool | str | None) -> Json:
    """Fit an Anthropic request's thinking budget under its cap, so that it rises with `setting`."""
    thinking = body.get("thinking")
    if setting not in _BUDGETS or not (isinstance(thinking, dict) and "budget_tokens" in thinking):
        return body
    most, share = _BUDGETS[setting]
    budget = max(_SMALLEST_BUDGET, min(most, int(body["max_tokens"] * share)))
    return {**body, "thinking": {**thinking, "budget_tokens": budget}}


class ChatReasoning:
    """Keeps the reasoning of a chat's replies, since servers refuse a history without it."""

    def __init__(self) -> None:
        self._of_messages: defaultdict[str, list[Json]] = defaultdict(list)
        self._of_calls: dict[str, Json] = {}

    def keep(self, message: Json) -> None:
        self._of_messages[_identity(message)].append(_reasoning_in(message))
        # Gemini signs its thoughts in the calls themselves.
        calls = message.get("tool_calls") or ()
        self._of_calls |= {c["id"]: c["extra_content"] for c in calls if c.get("extra_content")}

    @property
    def any_kept(self) -> bool:
        return bool(self._of_calls) or any(map(any, self._of_messages.values()))

    def restore(self, body: Json) -> Json:
        waiting = {identity: iter(kept) for identity, kept in self._of_messages.items()}

        def restored(message: Json) -> Json:
            if message["role"] != "assistant":
                return message
            for call in message.get("tool_calls") or ():
                if call["id"] in self._of_calls:
                    call["extra_content"] = self._of_calls[call["id"]]
            return {**next(waiting.get(_identity(message), iter(())), {}), **message}

        return {**body, "messages": [restored(message) for message in body["messages"]]}


def _identity(message: Json) -> str:
    calls: Any = message.get("tool_calls")
    return str(calls[0]["id"] if calls else message.get("content") or "")


def _reasoning_in(part: Json) -> Json:
    return {name: part[name] for name in _FIELDS if part.get(name) is not None}


MAX_REPLY_BYTES = 4 * 2**20

# The SDKs add headers from the process's own variables, and those may hold other credentials.
_SENT_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta")


@dataclass(frozen=True)
class Received:
    """The facts that the trace needs from a reply, read before it is normalised."""

    calls: list[RawToolCall]
    tokens: Tokens | None
    served_by: str
    """The provider and model that answered. Each behind a gateway counts tokens in its own way."""
    replayed: bool


class ModelTransport(httpx2.AsyncBaseTransport):
    """Sends the requests of one conversation. The SDK sees neither the key nor an error reply."""

    def __init__(self, endpoint: Endpoint, tape: replay.Tape | None = None) -> None:
        self._endpoint, self._tape = endpoint, tape
        self._network = http_transport(endpoint.proxy)
        self._call_ids: set[str] = set()
        self._reasoning = ChatReasoning()
        self.outcome: Received | failures.Failure | None = None
        """How the last request ended, whatever the SDK then made of it."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        outgoing = httpx2.Request(
            request.method,
            request.url,
            headers=self._headers(request.headers),
            content=self._adjusted(await request.aread()),
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        )
        try:
            body, self.outcome = self._read(*await self._exchange(outgoing))
        except failures.Failure as failure:
            self.outcome = failure
            raise
        # httpx2's `json=` refuses the lone surrogates and NaN that a reply may hold.
        headers = {"content-type": "application/json"}
        return httpx2.Response(200, headers=headers, content=json.dumps(body))

    async def aclose(self) -> None:
        await self._network.aclose()

    def _headers(self, offered: httpx2.Headers) -> dict[str, str]:
        headers = {name: offered[name] for name in _SENT_HEADERS if name in offered}
        if (key := self._endpoint.key) is None:
            return headers
        if self._endpoint.provider.wire == "anthropic":
            return {**headers, "x-api-key": key}
        return {**headers, "authorization": f"Bearer {key}"}

    def _adjusted(self, content: bytes) -> bytes:
        """Add to a request what servers need and pydantic-ai leaves out."""
        wire, tuning = self._endpoint.provider.wire, self._endpoint.tuning
        if wire == "chat" and self._reasoning.any_kept:
            return compact(self._reasoning.restore(json.loads(content)))
        if wire == "responses":
            # OpenAI takes a message without its `type`, and llama.cpp does not.
            body = json.loads(content)
            return compact({**body, "input": [{"type": "message", **i} for i in body["input"]]})
        if wire == "anthropic" and tuning.thinking and "thinking" not in (tuning.extra_body or {}):
            return compact(with_thinking_budget(json.loads(content), tuning.thinking))
        return content

    async def _exchange(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        try:
            async with (
                asyncio.timeout(self._endpoint.tuning.timeout),
                aclosing(await replay.send(request, self._network, self._tape)) as response,
            ):
                return response, await self._content(response)
        except (httpx2.HTTPError, OSError) as error:
            raise failures.from_network_error(self._endpoint, error) from None

    async def _content(self, response: httpx2.Response) -> bytes:
        if "content-length" in response.headers and "transfer-encoding" in response.headers:
            problem = "it has both a Content-Length and a Transfer-Encoding"
            raise failures.unreadable(self._endpoint, problem)
        content = bytearray()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                problem = f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB"
                raise failures.unreadable(self._endpoint, problem)
        return bytes(content)

    def _read(self, response: httpx2.Response, content: bytes) -> tuple[Json, Received]:
        """Return the normalised body and its facts. Raise Failure if it holds no usable reply."""
        endpoint, status = self._endpoint, response.status_code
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
            calls = normalize_reply(endpoint.provider.wire, body, endpoint.name, self._call_ids)
        except NoReply as missing:
            if cause := classify_end(reason, whole_calls=False):
                raise failures.ended_early(endpoint, cause, reason, tokens) from None
            raise failures.refusal(endpoint, status, response.headers, missing.args[0]) from None
        cause = classify_end(reason, whole_calls=are_whole([call.arguments for call in calls]))
        if cause not in (None, Cause.CUT_AT_CAP):
            raise failures.ended_early(endpoint, cause, reason, tokens)
        if endpoint.provider.wire == "chat":
            self._reasoning.keep(map_text(body["choices"][0]["message"], escape_surrogates))
        served_by = f"{body.get('provider')} {body['model']}"
        return body, Received(calls, tokens, served_by, replay.was_replayed(response))

    def _without_key(self, text: str) -> str:
        key = self._endpoint.key or ""
        return (
            text.replace(key, failures.REDACTED) if len(key) >= failures.SHORTEST_SECRET else text
        )
