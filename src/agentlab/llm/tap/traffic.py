"""Read the requests and replies that pass the tap. Whatever cannot be read is unknown."""

import json
import re
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import httpx2

from agentlab.llm.classify import end_reason
from agentlab.llm.normalize import are_whole, read_usage, text_of
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Wire

TappedWire = Wire | Literal["gemini", "bedrock"]

MAX_BODY_BYTES = 64 << 20

_COMPRESSED = ("gzip", "x-gzip", "deflate")
_EITHER_HEADER = zlib.MAX_WBITS | 32
_END_OF_EVENT = b"\n\n"
"""The blank line that is added to a stream, since some servers leave it off their last event."""


class Unreadable(Exception):
    """A body that is too large or wrongly compressed."""


def readable_codings(accepted: bytes) -> bytes:
    """Remove from an Accept-Encoding the codings that the tap cannot decompress."""
    offers = accepted.decode("latin-1").split(",")
    known = (*_COMPRESSED, "identity")
    kept = [each for each in offers if each.partition(";")[0].strip().lower() in known]
    return ",".join(kept).strip().encode("latin-1") or b"identity"


class Decompressor:
    """Decompresses a body piece by piece, and refuses one that is too large."""

    def __init__(self, coding: str) -> None:
        compressed = coding.strip().lower() in _COMPRESSED
        self._zlib = zlib.decompressobj(_EITHER_HEADER) if compressed else None
        self._room = MAX_BODY_BYTES

    def feed(self, chunk: bytes) -> bytes:
        try:
            plain = self._zlib.decompress(chunk, self._room + 1) if self._zlib else chunk
        except zlib.error:
            raise Unreadable("it is not compressed as its header says") from None
        self._room -= max(len(plain), len(chunk))
        if self._room < 0:
            raise Unreadable(f"it is over {MAX_BODY_BYTES >> 20} MiB")
        return plain


async def event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[str]:
    """Yield the data of each server-sent event. A chunk is read only once the last is used up."""

    async def ended() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            yield chunk
        yield _END_OF_EVENT

    async for event in _event_source(ended()):
        yield event.data


def is_only_usage(event: bytes) -> bool:
    """Return whether one event of a chat stream holds usage, and no choice or error."""
    parts = (_object(each.data) for each in _event_source(event + _END_OF_EVENT))
    return any(p.get("usage") and not (p.get("choices") or p.get("error")) for p in parts)


def _event_source(content: bytes | AsyncIterator[bytes]) -> httpx2.EventSource:
    """Return httpx2's parser for these bytes, whose size `Decompressor` has already limited."""
    headers, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "/")
    response = httpx2.Response(200, headers=headers, content=content, request=request)
    return httpx2.EventSource(response, max_event_size=None)


_CHARACTERS_PER_TOKEN = 4
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_FREE = ("/count_tokens", "/input_tokens", "/cancel", "/api/show", ":countTokens", "/count-tokens")
_WIRES: dict[str, TappedWire] = {
    "completions": "chat",
    "responses": "responses",
    "messages": "anthropic",
    **dict.fromkeys(("generateContent", "streamGenerateContent"), "gemini"),
    "converse": "bedrock",
}
_MODEL_IN_PATH = re.compile(r"/(?:models/([^/:]+):|deployments/([^/]+)/|model/(.+)/[\w-]+$)")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_SIGNS_OF_A_REPLY = ("choices", "output", "content", "background", "candidates")
_SEARCHES = "web_search_requests"
_BILLED_TOOLS = (
    *("web_search_call", "file_search_call"),
    *("code_interpreter_call", "image_generation_call"),
)
_OWN_TOOLS = (None, "function", "custom")
_CHANGES_THE_PROMPT = (
    *("previous_response_id", "conversation", "context_management", "truncation"),
    *("web_search_options", "plugins", "transforms", "mcp_servers", "data_sources"),
)
_REASONING = re.compile(rb'"(reasoning\w*|(redacted_)?thinking)"|<think>')
_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class TappedRequest:
    """The facts that the tap reads from a request."""

    billed: bool
    wire: TappedWire | None
    """The chat protocol, or None for any other route, such as embeddings."""
    model: str
    input_tokens: int
    """An estimate from the request's size."""
    output_tokens: int | None
    """The most output that the request allows, if it says."""
    fingerprint: int
    """A hash that is the same when the request is sent again."""
    turns: tuple[int, ...] = ()
    """A hash of each message of its conversation."""
    setup: int | None = None
    """A hash of all else in its prompt. None if the server adds to the prompt, or may trim it."""
    reasoning_from: int = 0
    """The turn before which a server may rightly leave out the model's reasoning."""

    def continues(self, earlier: "TappedRequest") -> bool:
        """Return whether this repeats `earlier`, perhaps with other settings or more messages."""
        shared = bool(earlier.turns) and self.turns[: len(earlier.turns)] == earlier.turns
        return shared or self.fingerprint == earlier.fingerprint

    def extends(self, earlier: "TappedRequest") -> bool:
        """Return whether this prompt holds all of `earlier` and more, and so has more tokens."""
        alike = self.setup is not None and self.setup == earlier.setup
        longer = len(self.turns) > len(earlier.turns) > self.reasoning_from - 1
        return alike and longer and bool(earlier.turns) and self.continues(earlier)


@dataclass
class TappedReply:
    """The facts that the tap reads from a reply."""

    model: str | None = None
    text: str = ""
    calls: dict[object, list[str]] = field(default_factory=dict)
    """The name and the arguments of each tool call."""
    call_ids: dict[object, str] = field(default_factory=dict)
    """The provider's ID of each of those."""
    finish_reason: str | None = None
    tokens: Tokens | None = None
    error: Any = None
    """The error that a stream or a 200 held in place of a reply."""
    whole: bool = False
    billed_tools: bool = False
    """Whether the provider ran a tool of its own that it charges for."""
    empty: bool = False
    """Whether a 200 came with no message in it."""
    provider: str = ""
    """The provider that a gateway passed the call to."""


def read_request(method: str, path: str, content: bytes) -> TappedRequest:
    body, billed = _object(content), method == "POST" and not path.endswith(_FREE)
    nested = body.get("generationConfig") or body.get("inferenceConfig")
    settings = nested if isinstance(nested, dict) else body
    caps = [settings[name] for name in _CAPS if _is_count(settings.get(name))]
    in_path = found[found.lastindex or 0] if (found := _MODEL_IN_PATH.search(path)) else None
    choices = body["n"] if _is_count(body.get("n")) else 1
    return TappedRequest(
        billed=billed,
        wire=_WIRES.get(re.split("[/:]", path)[-1]) if billed else None,
        model=str(body.get("model") or in_path or "an unnamed model")[:200],
        input_tokens=len(content) // _CHARACTERS_PER_TOKEN + 1,
        output_tokens=max(caps) * choices if caps else None,
        fingerprint=hash((path, content)),
        **_conversation(body, content),
    )


def _conversation(body: dict[str, Any], content: bytes) -> dict[str, Any]:
    with suppress(*_SHAPE_ERRORS):
        given = body.get("messages") or body.get("contents") or body["input"]
        turns = given if isinstance(given, list) else [given]
        found: dict[str, Any] = {"turns": tuple(hash(repr(turn)) for turn in turns)}
        own_tools = all(tool.get("type") in _OWN_TOOLS for tool in body.get("tools") or ())
        if own_tools and not any(body.get(name) for name in _CHANGES_THE_PROMPT):
            rest = {k: v for k, v in body.items() if v is not given and k not in _CAPS}
            found["setup"] = hash(repr(rest))
        if _REASONING.search(content):
            users = (n for n, turn in enumerate(turns, 1) if _is_from_the_user(turn))
            found["reasoning_from"] = max(users, default=0)
        return found
    return {}


def _is_from_the_user(turn: Any) -> bool:
    is_user = isinstance(turn, dict) and turn.get("role") == "user"
    return is_user and "'tool_result'" not in repr(turn)


class ReplyReader:
    """Reads one reply as it passes."""

    def __init__(self, wire: TappedWire | None, *, streamed: bool) -> None:
        self.streamed = streamed
        self.ended = False
        """Whether the last event that a client reads has arrived."""
        self._wire = wire or "chat"
        self._content = bytearray()
        self._said = TappedReply()
        self._usage: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> None:
        """Add a piece of a reply that is not a stream of events."""
        self._content += chunk

    def feed_event(self, data: str) -> None:
        if not self.ended:
            part = _object(data)
            self._take(part)
            failed = bool(self._said.error) and self._wire != "responses"
            self.ended = data.strip() == "[DONE]" or part.get("type") in _LAST_EVENTS or failed

    @property
    def body(self) -> object:
        """The JSON, or else the text, of a reply that is not a stream."""
        with suppress(ValueError, RecursionError):
            return json.loads(self._content)
        return self._content.decode(errors="replace")

    def finish(self) -> TappedReply:
        said, usage = self._said, self._usage
        if self.streamed:
            # A stream may count as it goes, so only one that got to its end knows its total.
            said.whole = bool(said.finish_reason) or (self.ended and not said.error)
        elif part := _object(bytes(self._content)):
            self._take(part)
            said.whole = True
            said.empty = not any(part.get(name) for name in _SIGNS_OF_A_REPLY) and not (
                said.finish_reason and said.finish_reason != "completed"
            )
        if "prompt_tokens" in usage and usage.get("total_tokens"):
            usage.setdefault("completion_tokens", 0)  # An embedding has none.
        counted_as: Wire = "anthropic" if self._wire in ("anthropic", "bedrock") else "chat"
        said.tokens = read_usage(counted_as, {"usage": usage}) if said.whole else None
        ran = usage.get("server_tool_use")
        if said.tokens and (said.billed_tools or (isinstance(ran, dict) and ran.get(_SEARCHES))):
            said.tokens = replace(said.tokens, other_charges=True)
        return said

    def _take(self, part: dict[str, Any]) -> None:
        said, wrapper = self._said, "message" if self._wire == "anthropic" else "response"
        whole = part[wrapper] if isinstance(part.get(wrapper), dict) else part
        said.error = said.error or whole.get("error") or (part.get("type") == "error" and part)
        with suppress(*_SHAPE_ERRORS):
            said.model = str(whole["model"])[:200] if whole.get("model") else said.model
            said.provider = str(whole.get("provider") or said.provider)[:200]
            self._usage |= {k: v for k, v in _usage_in(self._wire, whole).items() if v is not None}
            _READERS[self._wire](said, whole)


def _chat(said: TappedReply, part: Any) -> None:
    choice = part["choices"][0]
    said.error = said.error or choice.get("error")
    said.finish_reason = choice.get("finish_reason") or said.finish_reason
    message = choice.get("message") or choice.get("delta") or {}
    content = message.get("content") or choice.get("text") or ""
    said.text += text_of(content) if isinstance(content, list) else content
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        key = _key_of_piece(said, call, function) if "delta" in choice else len(said.calls)
        _add_call(said, key, call.get("id"), function.get("name"), function.get("arguments"))


def _key_of_piece(said: TappedReply, call: Any, function: Any) -> object:
    """Find the call that a streamed piece belongs to. Servers omit `index`, or always send 0."""
    index, wire_id, name = call.get("index"), call.get("id"), function.get("name")
    begun = [key for key in said.calls if isinstance(key, tuple) and index in (None, key[0])]
    if wire_id and any(key[1] == wire_id for key in begun):
        begun = [key for key in begun if key[1] == wire_id]
    elif wire_id and name:
        begun = []
    if begun:
        begun_as, so_far = said.calls[begun[-1]]
        # Some servers repeat the name in every piece, so a name alone begins nothing.
        repeats = name == begun_as and not (so_far and are_whole([so_far]))
        if not (name and begun_as) or repeats or (wire_id and not function.get("arguments")):
            return begun[-1]
    return index, wire_id, len(said.calls)


def _responses(said: TappedReply, part: Any) -> None:
    """Read a Responses reply. A stream repeats it whole at the end, so pieces are skipped."""
    if part.get("status") in ("queued", "in_progress") or not {"output", "status"} & set(part):
        return
    said.text, said.calls, said.finish_reason = "", {}, end_reason(part)
    for position, item in enumerate(part.get("output") or ()):
        said.billed_tools |= item["type"] in _BILLED_TOOLS
        if item["type"] == "function_call":
            _add_call(said, position, item.get("call_id"), item["name"], item["arguments"])
        elif item["type"] == "message":
            said.text += "".join(piece.get("text", "") for piece in item["content"])


def _anthropic(said: TappedReply, part: Any) -> None:
    delta = part.get("delta") or {}
    said.finish_reason = part.get("stop_reason") or delta.get("stop_reason") or said.finish_reason
    blocks = dict(enumerate(part.get("content") or ()))
    if "index" in part:
        blocks = {part["index"]: part.get("content_block") or delta}
    for index, block in blocks.items():
        said.text += block.get("text") or ""
        if block.get("type") in ("tool_use", "input_json_delta"):
            _add_call(
                said,
                index,
                block.get("id"),
                block.get("name"),
                block.get("input") or block.get("partial_json"),
            )


def _gemini(said: TappedReply, part: Any) -> None:
    said.model = part.get("modelVersion") or said.model
    candidate = part["candidates"][0]
    said.billed_tools |= bool(candidate.get("groundingMetadata"))
    said.finish_reason = str(candidate.get("finishReason") or "").lower() or said.finish_reason
    for piece in (candidate.get("content") or {}).get("parts") or ():
        said.text += "" if piece.get("thought") else piece.get("text", "")
        if call := piece.get("functionCall"):
            _add_call(said, len(said.calls), call.get("id"), call["name"], call.get("args"))


def _bedrock(said: TappedReply, part: Any) -> None:
    said.finish_reason = part["stopReason"]
    for block in part["output"]["message"]["content"]:
        said.text += block.get("text", "")
        if call := block.get("toolUse"):
            _add_call(said, len(said.calls), call["toolUseId"], call["name"], call["input"])


def _usage_in(wire: TappedWire, part: Any) -> dict[str, Any]:
    """Read a reply's usage. Gemini's is put in OpenAI's terms, and Bedrock's in Anthropic's."""
    if wire == "gemini" and (used := part.get("usageMetadata")):
        return {
            "prompt_tokens": used.get("promptTokenCount"),
            "completion_tokens": used.get("candidatesTokenCount"),
            "total_tokens": used.get("totalTokenCount"),  # Only this counts its thoughts.
            "prompt_tokens_details": {"cached_tokens": used.get("cachedContentTokenCount")},
        }
    used = part.get("usage") or {}
    if wire == "bedrock":
        return {
            "input_tokens": used.get("inputTokens"),
            "output_tokens": used.get("outputTokens"),
            "cache_read_input_tokens": used.get("cacheReadInputTokens"),
            "cache_creation_input_tokens": used.get("cacheWriteInputTokens"),
        }
    return dict(used)


_READERS = {
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}


def _add_call(said: TappedReply, key: object, call_id: Any, name: Any, arguments: Any) -> None:
    if call_id:
        said.call_ids.setdefault(key, str(call_id))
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
