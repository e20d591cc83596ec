"""Read a server's reply: normalise it to what its protocol promises, and count its tokens.

Each normaliser changes a parsed reply in place, keeps what the model wrote, and raises NoReply if
there is no message.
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
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Wire

# Leaves room for the receipt and the export that come to hold the arguments.
MAX_ARGUMENT_DEPTH = 32


class NoReply(Exception):
    """A body holds no message. The argument is the part of the body that may say why."""


@dataclasses.dataclass(frozen=True)
class RawToolCall:
    """A tool call exactly as the model wrote it."""

    name: str
    arguments: str


def normalize_reply(wire: Wire, body: Any, model: str, used_ids: set[str]) -> list[RawToolCall]:
    """Normalise `body` in place, and return its tool calls as they were written.

    New call IDs are added to `used_ids`.
    """
    if not isinstance(body, dict) or body.get("error"):
        raise NoReply(body)
    _default(body, id="", model=model)
    return _NORMALIZERS[wire](body, used_ids)


def read_arguments(text: str) -> Json:
    """Parse a call's arguments. Raise ValueError unless they are a JSON object, or empty."""
    value = parse_json(text, max_depth=MAX_ARGUMENT_DEPTH) if text.strip() else None
    if isinstance(value, str) and value.lstrip().startswith("{"):  # Some servers encode twice.
        value = parse_json(value, max_depth=MAX_ARGUMENT_DEPTH)
    if not isinstance(value, dict | None):
        raise ValueError("not an object")
    return value or {}


def are_whole(arguments: Sequence[str]) -> bool:
    """Return whether there are tool calls, and the arguments of each are a whole JSON object."""
    try:
        return bool([read_arguments(each) for each in arguments])
    except ValueError:
        return False


def reason_for_end(wire: Wire, body: Any) -> str | None:
    """Return the server's word for why a reply ended. Normalising the reply replaces that word."""
    if not isinstance(body, dict) or body.get("error"):
        return None
    part = next(iter(_objects(body.get("choices"))), {}) if wire == "chat" else body
    return None if part.get("error") else end_reason(part)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of JSON with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    return value


def text_of(parts: list[Any]) -> str:
    """Join the text of a chat message whose content is a list, as Mistral's models send."""
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def escape_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot carry, with its JSON escape."""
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
    """Give a call a name and arguments that any server accepts back in the history."""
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


_MAX_AMOUNT = 10**9


def read_usage(wire: Wire, body: Any) -> Tokens | None:
    """Return the tokens that a reply says it used, or None if they are missing or impossible."""
    try:
        usage = body["usage"]
        tokens = _anthropic_usage(usage) if wire == "anthropic" else _openai_usage(usage)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    # No request is empty, so a server that reports no input is not counting.
    possible = tokens.input > 0 and tokens.cache_read + tokens.cache_write <= tokens.input
    return tokens if possible else None


def _anthropic_usage(usage: Any) -> Tokens:
    read = _count(usage.get("cache_read_input_tokens") or 0)
    written = _count(usage.get("cache_creation_input_tokens") or 0)
    fresh = _count(usage["input_tokens"])
    hour = _count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
    output = _count(usage["output_tokens"])
    return Tokens(fresh + read + written, output, read, written, cache_write_1h=min(hour, written))


def _openai_usage(usage: Any) -> Tokens:
    names = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    prompt, completion = (_count(usage[f"{name}_tokens"]) for name in names)
    details = usage.get(f"{names[0]}_tokens_details") or {}
    return Tokens(
        input=prompt,
        # Some servers count reasoning in the total alone, and bill it as output.
        output=max(completion, _count(usage.get("total_tokens") or 0) - prompt),
        cache_read=_count(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
        ),
        cache_write=_count(
            details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
        ),
        reported_usd=_reported_cost(usage),
    )


def _reported_cost(usage: Any) -> float | None:
    try:
        cost = _amount(usage["cost"])
        # With the user's own key, `cost` is the gateway's fee alone.
        if usage.get("is_byok"):
            cost += _amount(usage["cost_details"]["upstream_inference_cost"])
    except (KeyError, TypeError, ValueError):
        return None
    return cost


def _amount(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= value <= _MAX_AMOUNT:
        raise ValueError("not an amount")
    return float(value)


def _count(value: Any) -> int:
    return round(_amount(value))
