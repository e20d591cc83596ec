"""The tap's bookkeeping: each call is reserved before it is sent, and settled as it ended."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass, replace

from agentlab.agents.model import failures
from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Endpoint, tapped_endpoint
from agentlab.agents.tap.traffic import Asked, Reading, Said
from agentlab.contracts.agents import AgentDefinition
from agentlab.contracts.errors import AgentFailure, HarnessFault, LabError
from agentlab.contracts.events import ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.contracts.meter import Meter
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.settings import environment

_FREE_ATTEMPTS = 10
"""After so many, sending the same request again counts as a new call."""
_A_PARAMETER = re.compile(r"max_\w*tokens|tool_choice")


@dataclass
class Entry:
    """One request in flight. Its endpoint holds the agent's key only to keep it out of messages."""

    asked: Asked
    endpoint: Endpoint
    call: ModelRequested | None
    """None for a request that costs nothing, such as a list of models."""
    earlier_trouble: LabError | None
    settled: bool = False


class Account:
    def __init__(self, definition: AgentDefinition, meter: Meter, secrets: list[str]) -> None:
        self._definition = definition
        self._meter = meter
        self._secrets = secrets
        self._environment = environment()
        self._calls = 0
        self._failed: defaultdict[int, list[ModelRequested]] = defaultdict(list)
        self.upstream = tapped_endpoint(definition, "chat", "", self._environment)
        self.trouble: LabError | None = None
        """How the provider last failed, unless it has served a call that was made since."""
        self.served = 0
        self.unserved: dict[int, HarnessFault] = {}
        """By request, how the provider failed it, unless it served that same request later."""

    async def open(self, asked: Asked, key: str | None) -> Entry:
        """Raises a LabError where a limit or the budget forbids the call."""
        found = tapped_endpoint(
            self._definition, asked.wire or "chat", asked.model, self._environment
        )
        endpoint = replace(found, key=key)
        call = await self._reserve(asked, endpoint) if asked.billed else None
        return Entry(asked, endpoint, call, self.trouble)

    async def settle(self, entry: Entry, status: int, reading: Reading) -> None:
        """Only the first settlement of an entry counts."""
        if entry.settled:
            return
        endpoint, said = entry.endpoint, reading.finish()
        if not 200 <= status < 300:
            await self.failed(entry, failures.refusal(endpoint, status, {}, reading.body))
        elif said.error:
            failure = failures.refusal(endpoint, 200, {}, {"error": said.error})
            if said.tokens:
                await self._replied(entry, said)
                self._blame(entry, failure)
            else:
                begun = failure.maybe_billed or reading.streamed
                await self.failed(entry, replace(failure, maybe_billed=begun))
        elif entry.asked.wire and not said.whole:
            await self.failed(entry, failures.unreadable(endpoint, "it is no whole reply"))
        else:
            await self._replied(entry, said)

    async def failed(self, entry: Entry, failure: failures.Failure) -> None:
        if entry.settled:
            return
        entry.settled = True
        self._blame(entry, failure)
        if call := entry.call:
            self._failed[entry.asked.fingerprint].append(call)
            await self._meter.settle(
                ModelFailed(
                    call=call.call,
                    attempt=call.attempt,
                    status=failure.status,
                    message=self._redactor(entry.endpoint).text(failure.message),
                    maybe_billed=failure.maybe_billed,
                    retry_in_seconds=None,
                )
            )

    async def _reserve(self, asked: Asked, endpoint: Endpoint) -> ModelRequested:
        most = Tokens(
            asked.input_tokens, asked.output_tokens or self._definition.limits.output_tokens
        )
        cost = (await asyncio.to_thread(endpoint.tariff.usage, most)).cost_usd
        failed = self._failed.get(asked.fingerprint)
        if failed and (earlier := failed.pop()).attempt < _FREE_ATTEMPTS:
            call, attempt = earlier.call, earlier.attempt + 1
        else:
            self._calls += 1
            call, attempt = self._calls, 1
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
        return request

    async def _replied(self, entry: Entry, said: Said) -> None:
        entry.settled = True
        if not entry.call:
            return
        self.served += 1
        self.unserved.pop(entry.asked.fingerprint, None)
        if self.trouble is entry.earlier_trouble:
            self.trouble = None
        clean, number = self._redactor(entry.endpoint).text, entry.call.call
        await self._meter.settle(
            ModelReplied(
                call=number,
                model=said.model and clean(said.model),
                text=clean(said.text),
                tool_calls=[
                    RequestedCall(id=f"call-{number}-{n}", name=clean(name), arguments=clean(given))
                    for n, (name, given) in enumerate(said.calls.values(), start=1)
                ],
                finish_reason=clean(str(said.finish_reason))[:40] if said.finish_reason else None,
                usage=said.tokens and entry.endpoint.tariff.usage(said.tokens),
            )
        )

    def _blame(self, entry: Entry, failure: failures.Failure) -> None:
        message = self._redactor(entry.endpoint).text(failure.message)
        if _is_the_programs_mistake(entry, failure):
            if entry.call and self.trouble is entry.earlier_trouble:
                self.trouble = None
        elif failure.code == failures.CONTEXT_OVERFLOW:
            self.trouble = AgentFailure(failure.code, message)
        else:
            advice = "Check `upstream` in [tap], and the key and model that the agent uses."
            if failure.code == failures.UNAVAILABLE:
                advice = "Try again later, or check `upstream` in [tap]."
            self.trouble = fault = HarnessFault(failure.code, message, advice)
            if entry.call:
                self.unserved[entry.asked.fingerprint] = fault

    def _redactor(self, endpoint: Endpoint) -> Redactor:
        key = endpoint.key or ""
        hidden = [*self._secrets, key if len(key) >= failures.SHORTEST_SECRET else ""]
        return Redactor(hidden)


def _is_the_programs_mistake(entry: Entry, failure: failures.Failure) -> bool:
    """The program wrote the request, so a provider that finds it malformed has not failed."""
    if not entry.call and failure.status in (404, 405, 501):
        return True  # Clients probe for routes that many servers lack.
    if failure.code == failures.MISCONFIGURED:
        return failure.status in (400, 422) and bool(_A_PARAMETER.search(failure.message))
    return failure.status in (400, 422) and failure.code == failures.REJECTED
