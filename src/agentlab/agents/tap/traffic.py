"""What the tap can tell from the bytes that pass it. Whatever it cannot tell is unknown."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2

from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Wire
from agentlab.agents.model.usage import read_usage

_CHARACTERS_PER_TOKEN = 4
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_FREE = ("/count_tokens", "/input_tokens", "/cancel", "/api/show")
_LAST_EVENT = re.compile(
    rb'^(data: ?\[DONE\]|(event: ?|data: ?\{"type": ?")'
    rb"(message_stop|response\.(completed|incomplete|failed)))",
    re.MULTILINE,
)
_ODD = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Asked:
    wire: Wire
    model: str
    input_tokens: int
    """An estimate."""
    output_tokens: int | None
    """The most that it allows, if it says."""


@dataclass
class Said:
    model: str | None = None
    text: str = ""
    calls: dict[object, list[str]] = field(default_factory=dict)
    """The name and the arguments of each."""
    finish_reason: str | None = None
    tokens: Tokens | None = None
    error: Any = None
    """What a stream or a 200 held in place of a reply."""


def is_billed(method: str, path: str) -> bool:
    return method == "POST" and not path.endswith(_FREE)


def read_request(path: str, content: bytes) -> Asked:
    body = _object(content)
    wire: Wire = "responses" if path.endswith("/responses") else "chat"
    caps = [body[name] for name in _CAPS if _is_count(body.get(name))]
    choices = body["n"] if _is_count(body.get("n")) else 1
    return Asked(
        wire="anthropic" if path.endswith("/messages") else wire,
        model=str(body.get("model") or "an unnamed model")[:200],
        input_tokens=len(content) // _CHARACTERS_PER_TOKEN + 1,
        output_tokens=max(caps) * choices if caps else None,
    )


def ends_a_stream(content: bytes | bytearray, fresh: int) -> bool:
    """Whether its last `fresh` bytes complete the event after which a client stops reading."""
    if not content.endswith((b"\n\n", b"\r\n\r\n")):
        return False
    start = max(content.rfind(blank, 0, len(content) - fresh) for blank in (b"\n\n", b"\n\r\n"))
    return bool(_LAST_EVENT.search(content, max(start, 0)))


def read_reply(wire: Wire, content: bytes, *, streamed: bool) -> Said:
    said = Said()
    usage: dict[str, Any] = {}
    # Anthropic opens a stream with a count that is only final once `message_delta` has come.
    final = not (streamed and wire == "anthropic")
    for part in _events(content) if streamed else [_object(content)]:
        with suppress(*_ODD):
            final |= part.get("type") == "message_delta"
            whole = part.get("response") or (wire == "anthropic" and part.get("message")) or part
            whole = whole if isinstance(whole, dict) else part
            said.error = said.error or whole.get("error") or (part.get("type") == "error" and part)
            said.model = str(whole["model"])[:200] if whole.get("model") else said.model
            usage |= {k: v for k, v in (whole.get("usage") or {}).items() if v is not None}
            _READERS[wire](said, whole)
    if wire == "chat" and "prompt_tokens" in usage and usage.get("total_tokens"):
        usage.setdefault("completion_tokens", 0)  # An embedding has none.
    said.tokens = read_usage(wire, {"usage": usage}) if final else None
    return said


def _chat(said: Said, part: Any) -> None:
    choice = part["choices"][0]
    said.finish_reason = choice.get("finish_reason") or said.finish_reason
    message = choice.get("message") or choice.get("delta") or {}
    said.text += message.get("content") or ""
    for position, call in enumerate(message.get("tool_calls") or ()):
        function = call["function"]
        _add_call(
            said, call.get("index", position), function.get("name"), function.get("arguments")
        )


def _responses(said: Said, part: Any) -> None:
    """A stream repeats its whole reply at the end, so the pieces before it are passed over."""
    if not part["output"]:
        return
    said.text, said.calls, said.finish_reason = "", {}, part.get("status")
    for position, item in enumerate(part["output"]):
        if item["type"] == "function_call":
            _add_call(said, position, item["name"], item["arguments"])
        elif item["type"] == "message":
            said.text += "".join(piece.get("text", "") for piece in item["content"])


def _anthropic(said: Said, part: Any) -> None:
    delta = part.get("delta") or {}
    said.finish_reason = part.get("stop_reason") or delta.get("stop_reason") or said.finish_reason
    blocks = dict(enumerate(part.get("content") or ()))
    if "index" in part:
        blocks = {part["index"]: part.get("content_block") or delta}
    for index, block in blocks.items():
        said.text += block.get("text") or ""
        if block.get("type") in ("tool_use", "input_json_delta"):
            _add_call(
                said, index, block.get("name"), block.get("input") or block.get("partial_json")
            )


_READERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}


def _add_call(said: Said, key: object, name: Any, arguments: Any) -> None:
    call = said.calls.setdefault(key, ["", ""])
    call[0] = call[0] or str(name or "")
    call[1] += (
        arguments if isinstance(arguments, str) else json.dumps(arguments) if arguments else ""
    )


def _events(content: bytes) -> Iterator[dict[str, Any]]:
    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=content + b"\n\n",
        request=httpx2.Request("POST", "http://upstream"),
    )
    for event in httpx2.EventSource(response, max_event_size=None):
        yield _object(event.data)


def _object(content: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 0 < value < 10**9
