"""The spans of a run's model calls and tool calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agentlab.contracts.canonical import parse_json
from agentlab.contracts.events import (
    Answered,
    Event,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Receipt,
)
from agentlab.contracts.instants import nanoseconds, stamp
from agentlab.contracts.models import Json
from agentlab.contracts.tools import SUBMIT_ANSWER
from agentlab.runs.narration import delivery_of
from agentlab.runs.otlp.spans import Span, as_json, pathless, shown


def tool_spans(events: Sequence[Event]) -> Iterator[Span]:
    call_ids = {position: call_id for call_id, position in _receipts_by_call(events).items()}
    for position, event in enumerate(events):
        if isinstance(event, Receipt):
            tool, given, got = event.tool, event.input, event.body
            failed = not event.ok or bool(got.get("isError"))
            error = delivery_of(event) if failed else None
            more = {
                "error.type": event.error.get("code", "tool_error") if failed else None,
                "agentlab.tool.status": event.status,
                "agentlab.tool.effect": event.effect,
            }
        elif isinstance(event, Answered):
            tool, given, got, error, more = SUBMIT_ANSWER, event.answer, None, None, {}
        else:
            continue
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_ids.get(position),
            "gen_ai.tool.call.arguments": None if given is None else as_json(given),
            "gen_ai.tool.call.result": None if got is None else as_json(got),
            **shown("TOOL", given, got),
            **more,
        }
        name = f"execute_tool {tool}"
        ms = event.wire.ms if isinstance(event, Receipt) and event.wire else 0
        began = stamp(nanoseconds(event.at) - round(ms * 1e6))
        yield Span(f"tool {position}", name, began, event.at, attributes, error=error)


def model_spans(events: Sequence[Event], provider: str | None, ended: str) -> Iterator[Span]:
    """One for each attempt in one conversation. `ended` closes any that was never answered."""
    receipts = _receipts_by_call(events)
    history: list[Json] = []
    waiting: dict[int, Span] = {}
    for event in events:
        if isinstance(event, ModelRequested):
            # A retry repeats its messages, and a tapped program's are not saved at all.
            if event.attempt == 1:
                history += [_message(each, events, receipts) for each in event.messages]
            if earlier := waiting.pop(event.call, None):
                yield earlier
            waiting[event.call] = _asked(event, history, provider, ended)
        elif isinstance(event, ModelFailed) and event.call in waiting:
            span = waiting.pop(event.call)
            attributes = {**span.attributes, "error.type": str(event.status or "no_reply")}
            yield replace(span, end=event.at, attributes=attributes, error=pathless(event.message))
        elif isinstance(event, ModelReplied) and event.call in waiting:
            said = {"role": "assistant", "parts": list(_parts(event))}
            history += [said] if history else []
            yield _replied(waiting.pop(event.call), event, said)
    yield from waiting.values()


def _asked(request: ModelRequested, history: list[Json], provider: str | None, ended: str) -> Span:
    model = request.model.removeprefix(f"{provider}:")
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider and provider.partition("-")[0],
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": request.max_output_tokens,
        "gen_ai.input.messages": as_json(history) if history else None,
        "error.type": "unanswered",
        "agentlab.model.call": request.call,
        "agentlab.model.attempt": request.attempt,
        **shown("LLM"),
    }
    key, error = f"model {request.call} {request.attempt} {request.at}", "The run ended first."
    return Span(key, f"chat {model}", request.at, ended, attributes, error=error, remote=True)


def _replied(asked: Span, reply: ModelReplied, said: Json) -> Span:
    used, reason = reply.usage, reply.finish_reason
    attributes = {
        **asked.attributes,
        "error.type": None,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [reason] if reason else None,
        "gen_ai.output.messages": as_json([{**said, "finish_reason": reason or "unknown"}]),
    }
    if used:
        attributes |= {
            "gen_ai.usage.input_tokens": used.input_tokens,
            "gen_ai.usage.output_tokens": used.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": used.cached_input_tokens,
            "agentlab.usage.cost_usd": used.cost_usd,
        }
    return replace(asked, end=reply.at, attributes=attributes, error=None)


def _receipts_by_call(events: Sequence[Event]) -> dict[str, int]:
    """A request names the results that receipts hold, in the order in which the calls ran."""
    found: dict[str, int] = {}
    since: list[int] = []
    for position, event in enumerate(events):
        if isinstance(event, Receipt):
            since.append(position)
        elif isinstance(event, ModelRequested):
            named = [each["callId"] for each in event.messages if "content" not in each]
            if len(named) == len(since):
                found.update(zip(named, since, strict=True))
            since = []
    return found


def _message(saved: Json, events: Sequence[Event], receipts: dict[str, int]) -> Json:
    if saved["role"] != "tool":
        return {"role": saved["role"], "parts": [{"type": "text", "content": saved["content"]}]}
    call_id, response = saved["callId"], saved.get("content")
    if call_id in receipts and isinstance(receipt := events[receipts[call_id]], Receipt):
        response = as_json(receipt.body)
    part = {"type": "tool_call_response", "id": call_id, "response": response}
    return {"role": "tool", "parts": [part]}


def _parts(reply: ModelReplied) -> Iterator[Json]:
    for kind, content in (("reasoning", reply.thinking), ("text", reply.text)):
        if content:
            yield {"type": kind, "content": content}
    for call in reply.tool_calls:
        arguments = _parsed(call.arguments)
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}


def _parsed(arguments: str) -> Any:
    try:
        return parse_json(arguments)
    except ValueError:
        return arguments
