"""Find the results of functions in a request to a model, for the lab to read or replace."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from agentlab.core.matching import as_text
from agentlab.core.models import Json
from agentlab.core.replies import Reply
from agentlab.llm.tap.traffic import TappedReply, TappedRequest

_AN_ERROR = re.compile(r"(?i)\W*(an )?(\w*error|exception|traceback)\b")


@dataclass(frozen=True)
class Intercepted:
    """What planned faults make of one request."""

    content: bytes | None = None
    """The request to send on, if it is not the agent's own."""
    refusal: Reply | None = None
    cut: bool = False


class Interceptor(Protocol):
    async def intercept(self, asked: TappedRequest, path: str, content: bytes) -> Intercepted: ...

    def replied(self, said: TappedReply) -> None: ...


@dataclass(frozen=True, eq=False)
class FunctionResult:
    call_id: str
    text: str
    is_error: bool
    _holder: Json
    _field: str

    def replace(self, text: str) -> None:
        """Change the result in the request that it was found in."""
        self._holder[self._field] = text


def results_in(wire: str | None, body: Any) -> list[FunctionResult] | None:
    """List a request's results in order. Return None if it cannot be read."""
    if wire in ("chat", "responses", "anthropic"):
        with suppress(AttributeError, LookupError, TypeError):
            given = body["input" if wire == "responses" else "messages"]
            return [] if isinstance(given, str) else list(_results(given))
    return None


def _results(items: list[Any]) -> Iterator[FunctionResult]:
    for item in items:
        if item.get("role") == "tool":
            yield _result(item, item.get("tool_call_id"), "content")
        elif item.get("type") == "function_call_output":
            yield _result(item, item["call_id"], "output")
        elif item.get("type") == "tool_result":
            yield _result(item, item["tool_use_id"], "content")
        elif isinstance(item.get("content"), list):
            yield from _results(item["content"])


def _result(holder: Json, call_id: object, field: str) -> FunctionResult:
    given = holder.get(field) or ""
    parts = given if isinstance(given, list) else [{"text": given}]
    text = "\n".join(as_text(part["text"]) for part in parts if "text" in part)
    is_error = holder.get("is_error") is True or bool(_AN_ERROR.match(text))
    return FunctionResult(str(call_id or ""), text, is_error, holder, field)
