"""The fault engine: decide which planned faults a call meets, and what the agent is then shown.

It is pure. Whoever passes calls on keeps the counts between them, and carries the decisions out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from http.client import responses
from typing import Literal

from agentlab.core.errors import error_body
from agentlab.core.events import CallOutcome, Faulted
from agentlab.core.faults import Fault
from agentlab.core.matching import has_arguments, on_route
from agentlab.core.models import Json
from agentlab.core.replies import Reply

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
) -> Decision:
    """Count one call to a tool or a route, and choose the faults that it meets at this point.

    Ask "before" of every well-formed call, and "after" only of one that the service carried out.
    """
    aimed = {
        i: fault
        for i, fault in enumerate(plan)
        if fault.point == point
        and on_route(fault.tool, tool)
        and fault.service in (None, service)
        and (not fault.arguments or has_arguments(arguments, fault.arguments))
    }
    counts = {**counts, **{i: counts.get(i, 0) + 1 for i in aimed}}
    fired: list[Fired] = []
    for i, fault in aimed.items():
        if fault.fires_on(counts[i]) and not any(earlier.refuses for earlier in fired):
            fired.append(Fired(i + 1, fault))
    return Decision(tuple(fired), counts)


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


def shown(
    fired: Fired, tool: str, reply: Reply, records_field: str | None = None
) -> tuple[Reply, Faulted | None]:
    """Change the reply that the agent is shown. What the service did stays in its `outcome`."""
    if not reply.ok:
        return reply, None
    if fired.fault.kind == "lost_response":
        event = fired.event(tool, f"{tool} took effect, and its response was lost.", reply.body)
        return timed_out(fired.fault.lost_status, outcome_of(reply)), event
    if fired.fault.kind == "duplicate_event" and (records := reply.body.get(records_field or "")):
        twice = replace(reply, body={**reply.body, str(records_field): [*records, records[0]]})
        return twice, fired.event(tool, f"{tool} delivered {records[0]['id']} twice.")
    return reply, None
