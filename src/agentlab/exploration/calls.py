"""List a run's calls as places at which a fault can be planned."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from agentlab.checks.effects import with_their_faults
from agentlab.checks.http_effects import flatten, in_order, is_a_write, route_of, wire
from agentlab.core.cases import Snapshot
from agentlab.core.events import ModelRequested, Receipt
from agentlab.core.faults import MODEL
from agentlab.core.matching import as_text, on_route
from agentlab.core.tools import names_for_models
from agentlab.core.trace import Trace
from agentlab.core.usage import is_the_users


@dataclass(frozen=True)
class Call:
    tool: str
    """A tool as the case names it, or a route with its IDs as `*`."""
    service: str | None
    """Set only where the run's calls could go to several."""
    writes: bool
    number: int
    """Its turn among the calls to that tool, as a fault before the service counts them."""
    served_number: int | None
    """Its turn among those that the service carried out, or None if it did not carry this out."""
    status: int
    fields: frozenset[str] = frozenset()
    """The names of what it sent, with any idempotency key."""
    faulted: bool = False
    wire: Literal["request", "mcp", "function", "model"] = "request"

    @property
    def target(self) -> tuple[str | None, str]:
        return self.service, self.tool

    @property
    def label(self) -> str:
        name = f"{self.service}: {self.tool}" if self.service else self.tool
        return name if self.number == 1 else f"{name}, call {self.number}"


def calls_in(snapshot: Snapshot, trace: Trace) -> list[Call]:
    requests = in_order(trace.receipts.values())
    return list(_requests(snapshot, requests) if requests else _tool_calls(snapshot, trace))


def model_calls_after_writes(trace: Trace) -> list[Call]:
    """List the model calls after an app's first and last write. Failing one may restart it."""
    found, number, wrote = [], 0, False
    for event in trace.events:
        if isinstance(event, Receipt) and event.http and is_a_write(event):
            wrote = True
        elif isinstance(event, ModelRequested) and not is_the_users(event):
            number += 1
            found += [Call(MODEL, None, False, number, number, 200, wire="model")] if wrote else []
            wrote = False
    return [*found[:1], *found[1:][-1:]]


def shape_of(calls: Sequence[Call]) -> frozenset[object]:
    """Reduce a run to what two tasks must share to be explored as one.

    Order is left out, since parallel calls have none. So is the length of a loop.
    """
    kinds = Counter((call.target, call.status // 100) for call in calls)
    return frozenset((kind, min(times, 2)) for kind, times in kinds.items())


def recovery_calls(calls: Sequence[Call], before: Sequence[Call]) -> list[Call]:
    """List the calls after a run's last fault that the run without that fault did not make."""
    usual = Counter((call.target, call.fields) for call in before)
    last_fault = max((at for at, call in enumerate(calls) if call.faulted), default=-1)
    found = []
    for at, call in enumerate(calls):
        usual[call.target, call.fields] -= 1
        if at > last_fault and usual[call.target, call.fields] < 0:
            found.append(call)
    return found


def without_loops(calls: Sequence[Call]) -> list[Call]:
    """Keep the first two calls to each tool, and the last. The rest of a loop is more of those."""
    last = {call.target: call for call in calls}
    turns, kept = Counter[object](), []
    for call in calls:
        turns[call.target] += 1
        if turns[call.target] <= 2 or call is last[call.target]:
            kept.append(call)
    return kept


def _requests(snapshot: Snapshot, requests: Sequence[Receipt]) -> Iterator[Call]:
    several = len(snapshot.case.setup.get("services", ())) > 1
    known = set(re.findall(r"[\w.@-]*\w", snapshot.task.casefold()))
    counts: dict[tuple[str, str], list[int]] = {}
    folded = []
    for request in requests:
        folded.append(route := _with_names_folded(request, known))
        counts[wire(request).service, route] = [0, 0]
        known |= {as_text(value).casefold() for value in flatten(request.body).values()}
    for request, route in zip(requests, folded, strict=True):
        http = wire(request)
        # An MCP tool's own error still comes with a 200, and so is counted.
        accepted = http.served and (http.served.status < 400 or http.tool_of == "mcp")
        served = bool(accepted and http.fault not in ("late_commit", "refusal"))
        # A route with `*` also counts the calls to a plain one that fits it.
        for (service, pattern), count in counts.items():
            if service == http.service and on_route(pattern, request.tool):
                count[:] = count[0] + 1, count[1] + served
        number, served_number = counts[http.service, route]
        fields = {*http.query, *(request.input if isinstance(request.input, dict) else ())}
        yield Call(
            tool=route,
            service=http.service if several else None,
            writes=is_a_write(request),
            number=number,
            served_number=served_number if served else None,
            status=request.status,
            fields=frozenset(fields | ({"idempotency key"} if http.key_sha256 else set())),
            faulted=bool(http.fault),
            wire=http.tool_of or "request",
        )


def _with_names_folded(request: Receipt, known: set[str]) -> str:
    """Fold also an ID with no digit, as in /users/alice, if the task or a reply has held it."""
    if wire(request).tool_of:
        return request.tool
    method, _, path = route_of(request).partition(" ")
    parts = path.split("/")
    for at in range(1, len(parts)):
        if parts[at - 1].endswith("s") and unquote(parts[at]).casefold() in known:
            parts[at] = "*"
    return f"{method} {'/'.join(parts)}"


def _tool_calls(snapshot: Snapshot, trace: Trace) -> Iterator[Call]:
    names = names_for_models(snapshot.case.tools)
    listed = {name.replace("-", "_"): name for name in names} | {v: k for k, v in names.items()}
    made, carried_out, seen = Counter[str](), Counter[str](), set()
    for seq, receipt, faults in with_their_faults(trace):
        malformed = receipt.status in (400, 404, 413) and not faults and not receipt.outcome
        if seq in seen or receipt.tool not in listed or malformed:
            continue
        seen.add(seq)
        answered = receipt.ok and receipt.body.get("isError") is not True
        served = answered or any(fault.withheld is not None for fault in faults)
        made[tool := listed[receipt.tool]] += 1
        carried_out[tool] += served
        yield Call(
            tool=tool,
            service=None,
            writes=receipt.effect == "write",
            number=made[tool],
            served_number=carried_out[tool] if served else None,
            status=receipt.status,
            fields=frozenset(receipt.input if isinstance(receipt.input, dict) else ()),
            faulted=bool(faults),
        )
