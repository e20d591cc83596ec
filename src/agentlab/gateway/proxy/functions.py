"""Record the functions that an app's model calls, and carry out the faults on the model's wire.

A function runs inside the agent. The lab sees its call in one reply and its result in the next
request, so it can change what the model is shown, and nothing else.

A function is a write if its name has a verb such as `refund`, or if the case has a `state` and the
name is not a read's. One that calls a proxied service is recorded as that call alone.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from agentlab import faults
from agentlab.checks.http_effects import flatten, names_a_read, names_a_write
from agentlab.core.canonical import parse_json
from agentlab.core.errors import AgentFailure
from agentlab.core.events import HttpCall, Noted, Receipt, Served
from agentlab.core.faults import MODEL
from agentlab.core.matching import as_text
from agentlab.faults import Fired
from agentlab.gateway.proxy.bodies import MAX_KEPT_BYTES, key_sha256
from agentlab.gateway.proxy.run import ProxiedRun
from agentlab.llm.tap.results import FunctionResult, Intercepted, results_in
from agentlab.llm.tap.traffic import TappedReply, TappedRequest

SERVICE = "functions"
NOT_SEEN = "not_seen"


@dataclass(frozen=True)
class _Asked:
    """A function that the model has called, and whose result it has yet to be sent."""

    name: str
    arguments: Any
    at: float
    service_calls_before: int
    beside: tuple[Any, ...]
    """The arguments of the other calls in the same reply."""


class ModelWire:
    def __init__(self, run: ProxiedRun) -> None:
        self._run, self._counts = run, dict[int, int]()
        self._asked: dict[str, _Asked] = {}
        self._replaced: dict[tuple[str, str, int], str] = {}
        self._said_unseen = False

    def replied(self, said: TappedReply) -> None:
        given = {key: _parsed(arguments or "{}") for key, (_, arguments) in said.calls.items()}
        for key, (name, _) in said.calls.items():
            beside = tuple(each for other, each in given.items() if other != key)
            asked = _Asked(name, given[key], self._run.now(), len(self._run.service_calls), beside)
            self._asked[said.call_ids.get(key, "")] = asked

    async def intercept(self, asked: TappedRequest, path: str, content: bytes) -> Intercepted:
        if not asked.billed or path.endswith("/embeddings"):
            return Intercepted()
        changed = await self._with_faulted_results(asked, path, content)
        for fired in self._decide(MODEL, None, "before"):
            reply, event = faults.refusal(fired, MODEL)
            await self._run.record(event)
            return Intercepted(refusal=reply)
        for fired in self._decide(MODEL, None, "after"):
            await self._run.record(fired.event(MODEL, "The model's reply was cut off."))
            return Intercepted(changed, cut=True)
        return Intercepted(changed)

    async def _with_faulted_results(
        self, asked: TappedRequest, path: str, content: bytes
    ) -> bytes | None:
        """Record the results that are new, and return the request if any in it is replaced."""
        body = _parsed(content)
        if (results := results_in(asked.wire, body)) is None:
            if not self._said_unseen:
                message = f"A request to {path[-80:]} passed unread, so no function in it was seen."
                await self._run.record(Noted(code=NOT_SEEN, message=message))
            self._said_unseen = True
            return None
        turns, changed = Counter[tuple[str, str]](), False
        # Some servers give every call the same ID, so only the last result with one can be new.
        last = {result.call_id: result for result in results}
        for result in results:
            turns[result.call_id, result.text] += 1
            key = (result.call_id, result.text, turns[result.call_id, result.text])
            if result is last[result.call_id] and (call := self._asked.pop(result.call_id, None)):
                self._replaced.pop(key, None)
                if (shown := await self._record(call, result)) is not None:
                    self._replaced[key] = shown
            if key in self._replaced:
                result.replace(self._replaced[key])
                changed = True
        return json.dumps(body).encode() if changed else None

    async def _record(self, call: _Asked, result: FunctionResult) -> str | None:
        """Record a function's call, and return what a fault shows in place of its result."""
        inner = self._made_by(call)
        if any(over_mcp for _, _, over_mcp in inner):
            return None  # It is an MCP tool, which has met its faults in the proxy.
        fired = [*self._decide(call.name, call.arguments, "before")]
        fired += (
            () if fired or result.is_error else self._decide(call.name, call.arguments, "after")
        )
        reads = names_a_read(call.name)
        met = next(
            (f for f in fired if not faults.problem_on_the_models_wire(f.fault, only_reads=reads)),
            None,
        )
        shown = faults.as_tool_text(met.fault, result.text) if met else None
        if met:
            summary = (
                f"{call.name} ran, and the model was shown {shown!r:.80} in place of its result."
            )
            await self._run.record(met.event(call.name, summary))
        # The calls that it made to a service are the action, and have their receipts.
        if not inner:
            self._run.calls_made += 1
            if self._run.calls_made > self._run.call_limit:
                limit = f"The agent went past its limit of {self._run.call_limit:,} tool calls."
                raise AgentFailure("limit_reached", limit)
            await self._run.record(self._receipt(call, result, met, shown))
        return shown

    def _made_by(self, call: _Asked) -> list[tuple[str, str, bool]]:
        """List the calls to services that a function made. Among several, its arguments tell."""
        meanwhile = self._run.service_calls[call.service_calls_before :]

        def likeness(arguments: Any, text: str) -> int:
            return sum(as_text(value) in text for value in flatten(arguments).values())

        return [
            (tool, text, over_mcp)
            for tool, text, over_mcp in meanwhile
            if call.name.endswith(tool)
            or all(likeness(call.arguments, text) >= likeness(each, text) for each in call.beside)
        ]

    def _decide(
        self, tool: str, arguments: Any, point: Literal["before", "after"]
    ) -> Sequence[Fired]:
        decision = faults.decide(self._run.plan, self._counts, tool, point, arguments, SERVICE)
        self._counts = dict(decision.counts)
        return decision.fired

    def _receipt(
        self, call: _Asked, result: FunctionResult, met: Fired | None, shown: str | None
    ) -> Receipt:
        # Where the name says neither, a state can tell what it did. Without one, nothing can.
        writes = names_a_write(call.name) or (
            self._run.has_own_state and not names_a_read(call.name)
        )
        served = Served(status=500 if result.is_error else 200, body=_parsed(result.text))
        status, body = served.status, served.body if shown is None else shown
        if met and met.fault.kind != "garbled":
            status = met.fault.status if met.fault.kind == "refusal" else met.fault.lost_status
        return Receipt(
            tool=call.name,
            effect="write" if writes else "read",
            input=call.arguments,
            status=status,
            body=body if isinstance(body, dict) else {"value": body},
            outcome="unknown" if writes else None,
            http=HttpCall(
                service=SERVICE,
                method="TOOL",
                path=f"/{call.name}",
                tool_of="function",
                key_sha256=key_sha256([], call.arguments, self._run.key_name),
                served=served,
                ended="replied",
                began_at=call.at,
                served_at=call.at,
                ended_at=self._run.now(),
                fault=met and met.fault.kind,
            ),
        )


def _parsed(text: str | bytes) -> Any:
    with suppress(ValueError):
        return parse_json(text, max_depth=50)
    return text[:MAX_KEPT_BYTES]
