"""Make what servers really send into what each protocol promises, keeping what the model wrote.

Each mender changes a parsed reply in place, and raises NoReply if it holds none.
"""

import dataclasses
import json
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from agentlab.core.canonical import parse_json
from agentlab.core.models import Json
from agentlab.llm.classify import Cause, classify_end, end_reason
from agentlab.llm.providers import Wire

# Leaves room for the receipt and the export that come to hold the arguments.
MAX_ARGUMENT_DEPTH = 32


class NoReply(Exception):
    """The body holds no message. The argument is the part of it that may say why."""


@dataclasses.dataclass(frozen=True)
class RawToolCall:
    """A tool call exactly as the model wrote it."""

    name: str
    arguments: str


def normalize_reply(wire: Wire, body: Any, model: str, used_ids: set[str]) -> list[RawToolCall]:
    """Mend `body`, and return its tool calls as they were. New call IDs join `used_ids`."""
    if not isinstance(body, dict) or body.get("error"):
        raise NoReply(body)
    _default(body, id="", model=model)
    return _NORMALIZERS[wire](body, used_ids)


def read_arguments(text: str) -> Json:
    """A call's arguments. Raises ValueError unless they are a JSON object, or nothing at all."""
    value = parse_json(text, max_depth=MAX_ARGUMENT_DEPTH) if text.strip() else None
    if isinstance(value, str) and value.lstrip().startswith("{"):  # Some servers encode twice.
        value = parse_json(value, max_depth=MAX_ARGUMENT_DEPTH)
    if not isinstance(value, dict | None):
        raise ValueError("not an object")
    return value or {}


def are_whole(arguments: Sequence[str]) -> bool:
    """Whether there are tool calls, and each one's arguments are a complete JSON object."""
    try:
        return bool([read_arguments(each) for each in arguments])
    except ValueError:
        return False


def reason_for_end(wire: Wire, body: Any) -> str | None:
    """The server's own word for why a reply ended. Read it before mending, which replaces it."""
    if not isinstance(body, dict) or body.get("error"):
        return None
    part = next(iter(_objects(body.get("choices"))), {}) if wire == "chat" else body
    return None if part.get("error") else end_reason(part)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    return value


def text_of(parts: list[Any]) -> str:
    """The text of a chat message whose content is a list, as Mistral's reasoning models send."""
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def escape_surrogates(text: str) -> str:
    """UTF-8 cannot carry a lone surrogate, so it goes as the escape that JSON would use."""
    return text.encode(errors="backslashreplace").decode()


def _chat(body: Json, used_ids: set[str]) -> list[RawToolCall]:
    choice = next(iter(_objects(body.get("choices"))), {})
    if choice.get("error"):
        raise NoReply(choice)
    if not isinstance(message := choice.get("message"), dict):
        raise NoReply(body)
    cut = classify_end(end_reason(choice), whole_calls=False) is Cause.CUT_AT_CAP
    finish = "tool_calls" if choice.get("finish_reason") == "tool_calls" else "stop"
    choice.update(index=0, finish_reason="length" if cut else finish, logprobs=None)
    body.update(object="chat.completion", created=0, choices=[choice], usage=None)
    _default(body, provider="")

    refused, legacy = message.pop("refusal", None), message.pop("function_call", None)
    calls = _objects(message.get("tool_calls")) or _objects([legacy and {"function": legacy}])
    written = []
    for call in calls:
        function = next(iter(_objects([call.get("function")])), {})
        call.update(type="function", id=_wire_id(call.get("id"), used_ids), function=function)
        written.append(_normalize_call(function, "arguments", json.dumps))
    content = message.get("content")
    if isinstance(content, list):
        content = text_of(content)
    message.update(role="assistant", content=content or refused, tool_calls=calls)
    return written


def _responses(body: Json, used_ids: set[str]) -> list[RawToolCall]:
    output = _objects(body.get("output"))
    # A model that reasons up to the cap leaves an incomplete reply with nothing in it.
    status = body.get("status") or "completed"
    if status != "incomplete" and not (status == "completed" and output):
        raise NoReply(body)
    body.update(object="response", created_at=0, output=output, usage=None, error=None)
    written = []
    for item in output:
        if item.get("type") == "function_call":
            item["call_id"] = _wire_id(item.get("call_id"), used_ids)
            written.append(_normalize_call(item, "arguments", json.dumps))
        for part in _objects(item.get("content")):
            if part.get("type") == "refusal":
                part.update(type="output_text", text=part.pop("refusal", ""), annotations=[])
    return written


def _anthropic(body: Json, used_ids: set[str]) -> list[RawToolCall]:
    content = _objects(body.get("content"))
    if not (content or body.get("stop_reason")):
        raise NoReply(body)
    usage = {"input_tokens": 0, "output_tokens": 0}
    body.update(type="message", role="assistant", content=content, usage=usage)
    written = []
    for block in content:
        if block.get("type") == "tool_use":
            block["id"] = _wire_id(block.get("id"), used_ids)
            written.append(_normalize_call(block, "input", dict))
    return written


_NORMALIZERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}


def _normalize_call(call: Json, field: str, serialise: Callable[[Json], object]) -> RawToolCall:
    """Leave a name and arguments that any server takes back in the history."""
    written = RawToolCall(_as_text(call.get("name")), _as_text(call.get(field)))
    try:
        arguments = read_arguments(written.arguments)
    except ValueError:
        arguments = {}
    call["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", written.name[:64]) or "unnamed"
    call[field] = serialise(map_text(arguments, escape_surrogates))
    return written


def _wire_id(given: object, used_ids: set[str]) -> str:
    usable = isinstance(given, str) and re.fullmatch(r"[!-~]+", given) and given not in used_ids
    # Nine letters and digits is the one form that every server accepts; Mistral takes no other.
    chosen = str(given) if usable else f"c{secrets.token_hex(4)}"
    used_ids.add(chosen)
    return chosen


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _default(body: Json, **texts: str) -> None:
    body.update({name: text for name, text in texts.items() if not isinstance(body.get(name), str)})
