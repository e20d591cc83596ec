"""What a run's calls cost, in three layers that measure different things and are never summed."""

import json
from collections.abc import Sequence
from typing import Any

from agentlab.core.canonical import canonical, compact
from agentlab.core.events import Event, Faulted, Intervention, Receipt, Verified
from agentlab.core.models import Model
from agentlab.core.replies import Reply
from agentlab.core.results import Traffic

_SERVICE_FAILURES = (408, 429, 500, 502, 503, 504)


class ToolCalls(Model):
    """Counts of a run's tool calls.

    Each is a read, a write or a check. The other fields count those again, by their result.
    """

    total: int
    reads: int
    writes: int
    checks: int
    failures: int
    retries_after_rejection: int
    revision_conflicts: int
    exact_replays: int
    seconds: float | None


class VisibleBytes(Model):
    input_bytes: int
    output_bytes: int


class Costs(Model):
    tool_calls: ToolCalls
    visible: VisibleBytes
    http: Traffic | None
    """None for a run whose receipts do not say how its calls travelled."""


class Excluded(Model):
    """Counts of what happened in the trial and is in none of the agent's costs."""

    setup: int
    other_actors: int | None
    """None where it is withheld."""
    verifications: int
    verification_seconds: float


def costs_of(calls: Sequence[Receipt], unreceipted: Traffic | None) -> Costs:
    return Costs(
        tool_calls=_tool_calls(calls),
        visible=VisibleBytes(
            input_bytes=sum(_utf8(call.input) for call in calls if call.input is not None),
            output_bytes=sum(map(_reply_bytes, calls)),
        ),
        http=_http(calls, unreceipted),
    )


def excluded_from(events: Sequence[Event], *, set_up: bool) -> Excluded:
    checked = [event.ms for event in events if isinstance(event, Verified)]
    planned = [e for e in events if isinstance(e, Faulted) and e.fault == "stale_observation"]
    return Excluded(
        setup=int(set_up),
        other_actors=len(planned) + sum(isinstance(event, Intervention) for event in events),
        verifications=len(checked),
        verification_seconds=round(sum(checked) / 1000, 3),
    )


def _tool_calls(calls: Sequence[Receipt]) -> ToolCalls:
    writes = [call for call in calls if call.effect == "write" and not call.checks]
    checks = sum(call.checks for call in calls)
    keyed = [canonical([call.tool, call.input]) for call in calls if _has_key(call)]
    retries, rejected = 0, set[str]()
    for call in writes:
        retries += call.tool in rejected
        refused = _failed(call) and call.status not in _SERVICE_FAILURES and not call.lab_fault
        rejected = rejected | {call.tool} if refused else rejected - {call.tool}
    times = [call.wire.ms for call in calls if call.wire]
    return ToolCalls(
        total=len(calls),
        reads=len(calls) - len(writes) - checks,
        writes=len(writes),
        checks=checks,
        failures=sum(map(_failed, calls)),
        retries_after_rejection=retries,
        revision_conflicts=sum(call.error.get("code") == "stale_revision" for call in calls),
        exact_replays=len(keyed) - len(set(keyed)),
        seconds=round(sum(times) / 1000, 3) if len(times) == len(calls) else None,
    )


def _http(calls: Sequence[Receipt], unreceipted: Traffic | None) -> Traffic | None:
    if unreceipted is None or not all(call.wire for call in calls):
        return None
    sized = [
        (c.wire.request_bytes, c.body) for c in calls if c.wire and c.wire.request_bytes is not None
    ]
    return Traffic(
        round_trips=unreceipted.round_trips + len(sized),
        request_bytes=unreceipted.request_bytes + sum(sent for sent, _ in sized),
        response_bytes=unreceipted.response_bytes + sum(len(compact(body)) for _, body in sized),
    )


def _reply_bytes(call: Receipt) -> int:
    """Measure a reply as its caller got it: from `agentlab tool`, as MCP's text, or as a body."""
    document, via = (
        Reply(call.status, call.body, call.lab_fault).document,
        call.wire and call.wire.via,
    )
    if via == "cli":
        return len(json.dumps(document, indent=2)) + len("\n")
    return _utf8(document) if via == "mcp" else len(compact(call.body))


def _utf8(value: Any) -> int:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="backslashreplace"))


def _failed(call: Receipt) -> bool:
    return Reply(call.status, call.body).is_error


def _has_key(call: Receipt) -> bool:
    given = call.input if isinstance(call.input, dict) else {}
    return bool(given.get("idempotencyKey") or given.get("idempotency_key"))
