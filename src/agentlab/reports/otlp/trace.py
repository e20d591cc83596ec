"""A sealed run as the spans of one trace: the agent, what it did, and how it was judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agentlab.core.answers import reply_in
from agentlab.core.canonical import parse_json
from agentlab.core.cases import Snapshot
from agentlab.core.errors import BadInput
from agentlab.core.events import (
    Answered,
    Event,
    Exited,
    Extracting,
    Faulted,
    Intervention,
    Launched,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Receipt,
    Tampering,
)
from agentlab.core.instants import nanoseconds, stamp
from agentlab.core.models import Json
from agentlab.core.public_errors import safe_message
from agentlab.core.results import Result, Usage
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.reports.http_calls import Call, calls_in
from agentlab.reports.narration import delivery_of, narrate
from agentlab.reports.otlp.spans import (
    ROOT,
    Attributes,
    Span,
    SpanEvent,
    as_json,
    viewer_attributes,
    without_folders,
)
from agentlab.store.saved_run import SavedRun, readable

# Only their one-line narration is sent. The rest of each holds paths, or the world's hidden state.
_NARRATED = (Faulted, Intervention, Noted, Launched, Exited, Tampering)
_SCORES = {"pass": 1.0, "fail": 0.0}


def spans_of(run: SavedRun, experiment_id: str | None = None) -> list[Span]:
    snapshot, result = sendable_parts(run)
    header, events = run.header, run.trace.events
    assert header.finished_at
    own = next((n for n, each in enumerate(events) if isinstance(each, Extracting)), len(events))
    definition = readable(run.record.files[header.agent_sha256], lambda file: file["definition"])
    provider = _provider((definition or {}).get("model"))
    evaluations = list(_evaluations(result, header.finished_at))
    verdict, error = evaluations[0], result.ending.error
    label = f" ({header.agent_kind})" if header.agent_kind in ("rule-based", "person") else ""
    root = Span(
        ROOT,
        f"invoke_agent {header.agent_name}{label}",
        header.started_at,
        header.finished_at,
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": header.agent_name,
            "gen_ai.agent.version": header.agent_sha256,
            "error.type": error.code if error else None,
            "agentlab.agent.kind": header.agent_kind,
            "agentlab.run.id": header.id,
            "agentlab.run.status": header.status,
            "agentlab.run.verdict": run.verdict,
            "agentlab.run.integrity": run.integrity.status,
            "agentlab.run.fingerprint": run.integrity.fingerprint,
            "agentlab.case.id": snapshot.case.id,
            "agentlab.case.version": snapshot.case.version,
            "agentlab.case.seed": str(snapshot.seed),  # It need not fit OTLP's signed 64 bits.
            "agentlab.experiment.id": experiment_id,
            **_totals(result.usage),
            **viewer_attributes("AGENT", snapshot.task, result.answer),
        },
        parent=None,
        error=_safe_reason(error.message, result) if error else None,
        events=[
            *_narrated_events(events),
            *(moment for each in evaluations for moment in each.events),
        ],
    )
    if run.integrity.status == "unknown_signer":
        evaluations[0] = replace(verdict, name=f"{verdict.name} (unknown signer)")
    return [
        root,
        *model_spans(events[:own], provider, header.finished_at),
        *tool_spans(events),
        *_extraction(events[own:], header.finished_at),
        *(replace(each, events=()) for each in evaluations),
    ]


def sendable_parts(run: SavedRun) -> tuple[Snapshot, Result]:
    run.require_exportable()
    if run.snapshot is None or run.result is None:
        raise BadInput(
            "conflict",
            f"Run {run.header.id[:8]} is from another lab, and this release cannot read it.",
            "Upgrade Agent Lab, or export it with --output.",
        )
    return run.snapshot, run.result


def tool_spans(events: Sequence[Event]) -> Iterator[Span]:
    call_ids = {position: call_id for call_id, position in _receipts_by_call(events).items()}
    requests = {call.seq: call for call in calls_in(events)}
    for position, event in enumerate(events):
        if isinstance(event, Receipt):
            tool, given, got = event.tool, event.input, event.body if event.status else None
            failed = not event.ok or bool(event.body.get("isError") and not event.http)
            error = delivery_of(event) if failed else None
            more: Attributes = {
                "error.type": event.error.get("code", "tool_error") if failed else None,
                "agentlab.tool.status": event.status,
                "agentlab.tool.effect": event.effect,
            }
            if call := requests.get(position + 1):
                more = {**more, **_http_attributes(call)}
        elif isinstance(event, Answered) and not reply_in(event.answer):
            tool, given, got, error, more = SUBMIT_ANSWER, event.answer, None, None, {}
        else:
            continue
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_ids.get(position),
            "gen_ai.tool.call.arguments": None if given is None else as_json(given),
            "gen_ai.tool.call.result": None if got is None else as_json(got),
            **viewer_attributes("TOOL", given, got),
            **more,
        }
        name = f"execute_tool {tool}"
        ms = event.wire.ms if isinstance(event, Receipt) and event.wire else 0
        if call := requests.get(position + 1):
            ms = (call.http.ended_at - call.http.began_at) * 1_000
        began = stamp(nanoseconds(event.at) - round(ms * 1e6))
        yield Span(f"tool {position}", name, began, event.at, attributes, error=error)


def _http_attributes(call: Call) -> Attributes:
    """Describe a request to the user's own service: what the agent got, and what it did."""
    receipt, http = call.receipt, call.http
    return {
        "error.type": None if receipt.ok else str(receipt.status or http.ended),
        "http.request.method": http.method,
        "url.path": http.path,
        "http.response.status_code": receipt.status or None,
        "agentlab.tool.status": receipt.status or None,
        "agentlab.tool.outcome": receipt.outcome,
        "agentlab.service.name": http.service,
        "agentlab.service.status": http.served.status if http.served else None,
        "agentlab.fault.kind": http.fault,
    }


def model_spans(events: Sequence[Event], provider: str | None, ended: str) -> Iterator[Span]:
    """Yield a span for each attempt at a model call. `ended` closes any with no reply."""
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
            yield replace(
                span, end=event.at, attributes=attributes, error=without_folders(event.message)
            )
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
        **viewer_attributes("LLM"),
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
    """Map each tool call's ID to the position of its receipt.

    A request names the results that receipts hold, in the order in which the calls ran.
    """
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


def _provider(model: Any) -> str | None:
    return model.partition(":")[0] if isinstance(model, str) and ":" in model else None


def _totals(usage: Usage) -> Attributes:
    """Give a run's usage outside `gen_ai.usage`, which viewers would add to the calls' own."""
    return {f"agentlab.usage.{name}": value for name, value in usage}


def _narrated_events(events: Sequence[Event]) -> Iterator[SpanEvent]:
    for event in events:
        if isinstance(event, _NARRATED):
            yield SpanEvent(
                f"agentlab.{event.kind}", event.at, {"message": without_folders(narrate(event))}
            )


def _extraction(events: Sequence[Event], ended: str) -> Iterator[Span]:
    """Yield the lab's own model calls, which read the agent's prose, under their own span."""
    if events and isinstance(first := events[0], Extracting):
        key = "extraction"
        yield Span(
            key, "the lab reads the agent's prose", first.at, ended, viewer_attributes("CHAIN")
        )
        for span in model_spans(events, _provider(first.model), ended):
            yield replace(span, parent=key)


def _evaluations(result: Result, at: str) -> Iterator[Span]:
    """Yield a span for the verdict and for each check.

    The conventions ask for an event. Viewers hide those, so each is a span as well.
    """
    judgement = result.judgement
    checks = [*judgement.evidence.checks, ("outcome", judgement.outcome)]
    taken = {"verdict", *dict(checks)}
    checks += [(each.name, each) for each in judgement.extra_checks if each.name not in taken]
    for name, label, reason in [
        ("verdict", judgement.verdict, judgement.reason),
        *((name, check.status, check.reason) for name, check in checks),
    ]:
        explanation = _safe_reason(reason, result)
        evaluation = {
            "gen_ai.evaluation.name": name,
            "gen_ai.evaluation.score.label": label,
            "gen_ai.evaluation.score.value": _SCORES.get(label),
            "gen_ai.evaluation.explanation": explanation,
        }
        yield Span(
            f"check {name}",
            f"{name}: {label}",
            at,
            at,
            {**evaluation, **viewer_attributes("EVALUATOR", got=explanation)},
            parent=ROOT if name == "verdict" else "check verdict",
            error=explanation if label == "fail" else None,
            settled=label in _SCORES,
            events=[SpanEvent("gen_ai.evaluation.result", at, evaluation)],
        )


def _safe_reason(reason: str, result: Result) -> str:
    """Make a reason safe to send. It may repeat an error meant for the operator's terminal."""
    if (error := result.ending.error) and reason == error.message:
        return without_folders(safe_message(error.code, reason))
    return without_folders(reason) if result.judgement.verdict == "tampered" else reason
