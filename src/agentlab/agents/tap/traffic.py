"""What the tap can tell from the bytes that pass it. Whatever it cannot tell is unknown."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Wire
from agentlab.agents.model.usage import read_usage
from agentlab.agents.tap.framing import Events

_CHARACTERS_PER_TOKEN = 4
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_FREE = ("/count_tokens", "/input_tokens", "/cancel", "/api/show")
_WIRES: dict[str, Wire] = {"completions": "chat", "responses": "responses", "messages": "anthropic"}
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_ODD = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Asked:
    billed: bool
    wire: Wire | None
    """None for any other route, such as embeddings."""
    model: str
    input_tokens: int
    """An estimate."""
    output_tokens: int | None
    """The most that it allows, if it says."""
    fingerprint: int
    """The same for a request that is sent again."""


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
    whole: bool = False


def read_request(method: str, path: str, content: bytes) -> Asked:
    body, billed = _object(content), method == "POST" and not path.endswith(_FREE)
    caps = [body[name] for name in _CAPS if _is_count(body.get(name))]
    choices = body["n"] if _is_count(body.get("n")) else 1
    return Asked(
        billed=billed,
        wire=_WIRES.get(path.rpartition("/")[2]) if billed else None,
        model=str(body.get("model") or "an unnamed model")[:200],
        input_tokens=len(content) // _CHARACTERS_PER_TOKEN + 1,
        output_tokens=max(caps) * choices if caps else None,
        fingerprint=hash((path, content)),
    )


class Reading:
    """One reply, read as it passes."""

    def __init__(self, wire: Wire | None, *, streamed: bool) -> None:
        self.streamed = streamed
        self.ended = False
        """Whether the event has come after which a client stops reading."""
        self._wire = wire or "chat"
        self._events = Events()
        self._content = bytearray()
        self._said = Said()
        self._usage: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> None:
        if not self.streamed:
            self._content += chunk
            return
        for data in self._events.feed(chunk):
            if not self.ended:
                part = _object(data)
                self._take(part)
                failed = self._said.error and self._wire != "responses"
                self.ended = data == b"[DONE]" or part.get("type") in _LAST_EVENTS or bool(failed)

    @property
    def body(self) -> object:
        """Of a reply that is no stream: its JSON, or else its text."""
        with suppress(ValueError, RecursionError):
            return json.loads(self._content)
        return self._content.decode(errors="replace")

    def finish(self) -> Said:
        said, usage = self._said, self._usage
        if self.streamed:
            self.feed(b"\n\n")
            # A stream may count as it goes, so only one that got to its end knows its total.
            said.whole = bool(said.finish_reason) or (self.ended and not said.error)
        elif part := _object(bytes(self._content)):
            self._take(part)
            said.whole = True
        if "prompt_tokens" in usage and usage.get("total_tokens"):
            usage.setdefault("completion_tokens", 0)  # An embedding has none.
        said.tokens = read_usage(self._wire, {"usage": usage}) if said.whole else None
        return said

    def _take(self, part: dict[str, Any]) -> None:
        said, wrapper = self._said, "message" if self._wire == "anthropic" else "response"
        whole = part[wrapper] if isinstance(part.get(wrapper), dict) else part
        said.error = said.error or whole.get("error") or (part.get("type") == "error" and part)
        with suppress(*_ODD):
            said.model = str(whole["model"])[:200] if whole.get("model") else said.model
            self._usage |= {k: v for k, v in (whole.get("usage") or {}).items() if v is not None}
            _READERS[self._wire](said, whole)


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
    if "output" not in part or part.get("status") in ("queued", "in_progress"):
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


def _object(content: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 0 < value < 10**9
