"""The tap's bookkeeping: each call is reserved before it is sent, and settled as it ended."""

import asyncio
import json
from dataclasses import dataclass, replace

from agentlab.agents.model import failures
from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Endpoint, tapped_endpoint
from agentlab.agents.tap.traffic import Asked, Said
from agentlab.contracts.agents import AgentDefinition
from agentlab.contracts.errors import AgentFailure, LabError
from agentlab.contracts.events import ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.contracts.meter import Meter
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.settings import environment

_FREE_ATTEMPTS = 10
"""After so many, sending the same request again counts as a new call."""


@dataclass(frozen=True)
class Entry:
    """One call in flight. Its endpoint holds the agent's key only to keep it out of messages."""

    request: ModelRequested
    endpoint: Endpoint
    fingerprint: int


class Account:
    def __init__(self, definition: AgentDefinition, meter: Meter, secrets: list[str]) -> None:
        self._definition = definition
        self._meter = meter
        self._secrets = secrets
        self._environment = environment()
        self._failed: dict[int, ModelRequested] = {}
        self.calls = 0
        self.trouble: LabError | None = None
        """Why the latest call failed, unless that was the agent's own mistake."""

    def endpoint(self, asked: Asked, key: str | None) -> Endpoint:
        found = tapped_endpoint(self._definition, asked.wire, asked.model, self._environment)
        return replace(found, key=key)

    async def open(self, asked: Asked, content: bytes, key: str | None) -> Entry:
        """Raises a LabError where a limit or the budget forbids the call."""
        endpoint, fingerprint = self.endpoint(asked, key), hash(content)
        most = Tokens(
            asked.input_tokens, asked.output_tokens or self._definition.limits.output_tokens
        )
        cost = (await asyncio.to_thread(endpoint.tariff.usage, most)).cost_usd
        earlier = self._failed.pop(fingerprint, None)
        if earlier and earlier.attempt < _FREE_ATTEMPTS:
            call, attempt = earlier.call, earlier.attempt + 1
        else:
            self.calls += 1
            call, attempt = self.calls, 1
        request = ModelRequested(
            call=call,
            attempt=attempt,
            model=self._redactor(endpoint).text(asked.model),
            max_output_tokens=most.output,
            estimated_input_tokens=most.input,
            most_cost_usd=cost,
            messages=[],
        )
        await self._meter.reserve(request)
        return Entry(request, endpoint, fingerprint)

    async def replied(self, entry: Entry, said: Said) -> None:
        clean, number = self._redactor(entry.endpoint).text, entry.request.call
        self.trouble = None
        await self._meter.settle(
            ModelReplied(
                call=number,
                model=said.model and clean(said.model),
                text=clean(said.text),
                tool_calls=[
                    RequestedCall(id=f"call-{number}-{n}", name=clean(name), arguments=clean(given))
                    for n, (name, given) in enumerate(said.calls.values(), start=1)
                ],
                finish_reason=said.finish_reason and str(said.finish_reason)[:40],
                usage=said.tokens and entry.endpoint.tariff.usage(said.tokens),
            )
        )

    async def refused(self, entry: Entry, status: int, said: bytes | object) -> None:
        if isinstance(said, bytes):
            text = said.decode(errors="replace")
            try:
                said = json.loads(text)
            except (ValueError, RecursionError):
                said = text
        await self.failed(entry, failures.refusal(entry.endpoint, status, {}, said))

    async def failed(self, entry: Entry, failure: failures.Failure) -> None:
        request, message = entry.request, self._redactor(entry.endpoint).text(failure.message)
        self._failed[entry.fingerprint] = request
        # The program wrote the request, so a provider that finds it malformed has not failed.
        malformed = failure.status in (400, 422) and failure.code == failures.REJECTED
        advice = "Check `upstream` in [tap], and the key and model that the agent uses."
        error = replace(failure, message=message, next_step=advice).as_error()
        if isinstance(error, AgentFailure):
            error = AgentFailure(error.code, message)
        self.trouble = None if malformed else error
        await self._meter.settle(
            ModelFailed(
                call=request.call,
                attempt=request.attempt,
                status=failure.status,
                message=message,
                maybe_billed=failure.maybe_billed,
                retry_in_seconds=None,
            )
        )

    def _redactor(self, endpoint: Endpoint) -> Redactor:
        key = endpoint.key or ""
        return Redactor([*self._secrets, key if len(key) >= failures.SHORTEST_SECRET else ""])
