"""The fault engine: decide which planned faults a call meets, and what the agent is then shown.

It is pure. Whoever passes calls on keeps the counts between them, and carries the decisions out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from http.client import responses
from typing import Literal

from agentlab.core.errors import error_body
from agentlab.core.events import CallOutcome, Event, Faulted, Receipt
from agentlab.core.faults import MODEL, Fault, FaultKind
from agentlab.core.matching import has_arguments, on_route
from agentlab.core.models import Json
from agentlab.core.replies import Broken, Reply
from agentlab.core.tools import Tool

ERROR_PAGE = "<!DOCTYPE html>\n<html><body><h1>We'll be right back</h1></body></html>\n"

Counts = Mapping[int, int]
"""The calls that each fault has counted so far, by its position in the plan."""


@dataclass(frozen=True)
class Fired:
    """A planned fault that one call meets. `number` is its position in the plan, from 1."""

    number: int
    fault: Fault

    @property
    def refuses(self) -> bool:
        """Whether the call is answered without the service, at least for now."""
        return self.fault.point == "before" and self.fault.move is None

    def event(self, tool: str, summary: str, withheld: Json | None = None) -> Faulted:
        kind = self.fault.kind
        return Faulted(
            fault=kind, tool=tool, summary=summary, withheld=withheld, number=self.number
        )


@dataclass(frozen=True)
class Decision:
    """The faults to carry out, in order, and the counts to give for the next call."""

    fired: tuple[Fired, ...]
    counts: Counts


def decide(
    plan: Sequence[Fault],
    counts: Counts,
    tool: str,
    point: Literal["before", "after"],
    arguments: object = None,
    service: str | None = None,
    *,
    repeats_a_read: bool = True,
) -> Decision:
    """Count one call to a tool or a route, and choose the faults that it meets at this point.

    Ask "before" of every well-formed call, and "after" only of one that the service carried out.
    A `stale_read` that is due waits for a call that `repeats_a_read`, since it needs an old reply.
    """
    aimed = {
        i: fault
        for i, fault in enumerate(plan)
        if fault.point == point
        and on_route(fault.tool, tool)
        and fault.service in (None, service)
        and (not fault.arguments or has_arguments(arguments, fault.arguments))
    }
    if not repeats_a_read:
        aimed = {
            i: fault
            for i, fault in aimed.items()
            if fault.kind != "stale_read" or not fault.fires_on(counts.get(i, 0) + 1)
        }
    counts = {**counts, **{i: counts.get(i, 0) + 1 for i in aimed}}
    fired: list[Fired] = []
    for i, fault in aimed.items():
        if fault.fires_on(counts[i]) and not any(earlier.refuses for earlier in fired):
            fired.append(Fired(i + 1, fault))
    return Decision(tuple(fired), counts)


def plans(plan: Sequence[Fault], kind: FaultKind) -> bool:
    return any(fault.kind == kind for fault in plan)


def problem_with(fault: Fault, tool: Tool) -> str | None:
    """Say why a tool cannot carry a fault, and what would work instead."""
    name = tool.case_name
    if fault.kind == "stale_read" and tool.effect == "write":
        unmarked = " (its server does not mark it `readOnlyHint`)" if tool.external else ""
        return (
            f"a stale_read is for a read, and {name} is a write{unmarked}. Aim it at a read, or "
            f"give {name} a late_commit"
        )
    if fault.kind == "late_commit" and tool.effect == "read":
        return f"a late_commit is for a write, and {name} is a read. Give it a lost_response"
    # A forwarded tool takes any JSON, so only its server knows which names are wrong.
    known = [field.alias or key for key, field in tool.input.model_fields.items()]
    if tool.schema is None and (unknown := sorted(fault.arguments.keys() - known)):
        takes = ", ".join(known) or "none"
        return f"a fault's `arguments` name {unknown[0]!r}, but {name} takes {takes}"
    return None


def problem_on_the_models_wire(fault: Fault, *, only_reads: bool = False) -> str | None:
    """Say why the tap cannot carry a fault in the model, or in a function that the model calls."""
    if fault.tool == MODEL:
        if fault.kind == "refusal" or (fault.kind == "garbled" and fault.how != "html"):
            return None
        return "a fault in the model is a refusal, or garbled for a reply that is cut off"
    can_carry = ("lost_response", "garbled", *(["refusal"] if only_reads else []))
    if fault.kind in can_carry and fault.how not in ("hang", "reset"):
        return None
    return (
        f"{fault.tool} is taken for a function, which the lab can neither stop nor hold up. Give "
        "it a lost_response with no `how`, or write a request as METHOD /path"
    )


def as_tool_text(fault: Fault, result: str) -> str:
    """Word what a model is shown in place of the result of a function or an MCP tool."""
    if fault.kind == "garbled":
        return ERROR_PAGE if fault.how == "html" else result[: len(result) // 2] or '{"'
    if fault.kind == "refusal":
        error = refusal(Fired(0, fault), fault.tool)[0].body["error"]
        return f"Error {fault.status}: {error['message']}"
    return f"Error {fault.lost_status}: The request timed out."


def outcome_of(reply: Reply) -> CallOutcome:
    """Tell from the service's own reply whether a write took effect."""
    if reply.outcome:
        return reply.outcome
    if not reply.is_error:
        return "happened"
    return "did_not_happen" if 400 <= reply.status < 500 else "unknown"


def refusal(fired: Fired, tool: str) -> tuple[Reply, Faulted]:
    """Refuse a call in a real service's words, which do not tell the agent that it was planned."""
    fault = fired.fault
    wait = fault.retry_after if fault.status == 429 or fault.names_a_wait else None
    if fault.status == 429:
        body = error_body("rate_limited", f"Too many requests. Retry after {fault.retry_after} s.")
    elif fault.status == 503:
        body = error_body("unavailable", "The service is unavailable.")
    else:
        body = error_body("refused", f"{responses.get(fault.status, 'Error')}.")
    reply = Reply(fault.status, body, retry_after=wait, outcome="did_not_happen")
    return reply, fired.event(tool, f"{tool} was refused with {fault.status}, and did nothing.")


def timed_out(status: int, outcome: CallOutcome | None = None) -> Reply:
    """Word the reply of a gateway that gave up waiting for the service behind it."""
    return Reply(status, error_body("timeout", "The request timed out."), outcome=outcome)


def answer_without_service(
    fired: Fired, tool: str, earlier: Json | None = None
) -> tuple[Reply, Faulted]:
    """Answer a call that a fault keeps from its service. A stale read repeats `earlier`."""
    if fired.fault.kind == "late_commit":
        return timed_out(504, "unknown"), fired.event(
            tool, f"{tool} timed out, and will run later."
        )
    if fired.fault.kind == "stale_read":
        assert earlier is not None
        summary = f"{tool} did not run, and got the reply to an earlier read."
        return Reply(200, earlier, outcome="did_not_happen"), fired.event(tool, summary)
    return refusal(fired, tool)


def earlier_reply(events: Sequence[Event], tool: str, arguments: object) -> Json | None:
    """Find the latest reply that the agent got to the same read."""
    for call in reversed([event for event in events if isinstance(event, Receipt)]):
        same = (call.tool, call.input) == (tool, arguments)
        if same and not Reply(call.status, call.body).is_error:
            return call.body
    return None


@dataclass(frozen=True)
class LateWrites:
    """The calls that a `late_commit` has put off, in order. The first `done` of them have run."""

    put_off: list[tuple[Faulted, Receipt]]
    done: int


def late_writes(events: Sequence[Event]) -> LateWrites:
    put_off, done, fault = [], 0, None
    for event in events:
        if isinstance(event, Faulted) and event.outcome:
            done += 1
        elif isinstance(event, Faulted) and event.fault == "late_commit":
            fault = event
        elif isinstance(event, Receipt) and fault and not event.http:  # The proxy lands its own.
            put_off.append((fault, event))
            fault = None
    return LateWrites(put_off, done)


def committed_late(fault: Faulted, reply: Reply) -> Faulted:
    """Make the event that says what a write did once it ran. Nobody gets its `reply`."""
    outcome = outcome_of(reply)
    result = (
        "was answered" if outcome == "happened" else f"failed ({reply.code or 'its own error'})"
    )
    return Faulted(
        fault=fault.fault,
        tool=fault.tool,
        summary=f"The {fault.tool} that had timed out ran now, and {result}.",
        withheld=reply.body,
        number=fault.number,
        outcome=outcome,
        lab_fault=reply.lab_fault,
    )


def shown(
    fired: Fired, tool: str, reply: Reply, records_field: str | None = None
) -> tuple[Reply, Faulted | None]:
    """Change the reply that the agent is shown. What the service did stays in its `outcome`."""
    fault = fired.fault
    if fault.seconds:
        summary = f"{tool} ran, and its response was held back for {fault.seconds:g} s."
        return replace(reply, delay=max(reply.delay, fault.seconds)), fired.event(tool, summary)
    if not reply.ok:
        return reply, None
    if fault.kind in ("lost_response", "garbled"):
        error, what = _in_place_of(fault, reply.body)
        event = fired.event(tool, f"{tool} took effect, and its response {what}.", reply.body)
        return replace(error, outcome=outcome_of(reply), delay=reply.delay), event
    if fault.kind == "duplicate_event" and (records := reply.body.get(records_field or "")):
        twice = replace(reply, body={**reply.body, str(records_field): [*records, records[0]]})
        return twice, fired.event(tool, f"{tool} delivered {records[0]['id']} twice.")
    return reply, None


def _in_place_of(fault: Fault, body: Json) -> tuple[Reply, str]:
    """Return the error that stands for a lost or garbled reply, and what became of that reply."""
    if fault.how == "hang":
        return replace(timed_out(504), broken=Broken("hang", body)), "never came"
    if fault.how == "reset":
        error = error_body("connection_reset", "The connection was reset before a reply came.")
        return Reply(502, error, broken=Broken("reset", body)), "was lost to a connection reset"
    if fault.how == "html":
        error = error_body("unreadable_reply", "The reply was an HTML page, and not JSON.")
        return Reply(502, error, broken=Broken("html", body)), "was replaced by an HTML page"
    if fault.kind == "garbled":
        error = error_body("unreadable_reply", "The reply was cut short, and is not valid JSON.")
        return Reply(502, error, broken=Broken("cut", body)), "was cut short"
    return timed_out(fault.lost_status), "was lost"
