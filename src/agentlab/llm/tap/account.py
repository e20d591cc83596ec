"""Account for a tap's calls: reserve each before it is sent, and settle it when it ends.

The most that a call could cost is estimated from the request's size and its `max_tokens`, which the
tap never lowers. A parallel call waits while those in flight could cross a limit. Token limits
count only the tokens that replies report.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import AgentFailure, HarnessFault, LabError
from agentlab.core.events import ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.core.redaction import Redactor
from agentlab.core.settings import environment
from agentlab.llm import failures
from agentlab.llm.classify import Cause, classify_end, prompt_was_truncated
from agentlab.llm.meter import TapMeter
from agentlab.llm.normalize import are_whole
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Endpoint, tapped_endpoint
from agentlab.llm.replay import Tape
from agentlab.llm.tap.results import Interceptor
from agentlab.llm.tap.traffic import ReplyReader, TappedReply, TappedRequest, TappedWire

_MOST_REMEMBERED = 64


class FaultTracker:
    """Tracks the failures of a program's model calls that no later reply has resolved."""

    def __init__(self) -> None:
        self._unresolved: list[tuple[TappedRequest, LabError]] = []
        self._counted: list[tuple[TappedRequest, str, int]] = []
        self.truncation: HarnessFault | None = None
        """The fault of a server that dropped messages, which no later call resolves."""

    @property
    def harness_fault(self) -> HarnessFault | None:
        """The last failure of a provider that is still unresolved."""
        faults = (
            error for _, error in reversed(self._unresolved) if isinstance(error, HarnessFault)
        )
        return next(faults, None)

    @property
    def agent_failure(self) -> AgentFailure | None:
        """The last refusal that the program caused, unless a call was served since."""
        errors = (
            error for _, error in reversed(self._unresolved) if isinstance(error, AgentFailure)
        )
        return next(errors, None)

    def failed(self, asked: TappedRequest, error: LabError) -> None:
        self._unresolved = [each for each in self._unresolved if not asked.continues(each[0])]
        self._unresolved.append((asked, error))

    def served(self, asked: TappedRequest) -> None:
        """Resolve the earlier failures of a conversation that has now had a reply."""
        self._unresolved = [
            (earlier, error)
            for earlier, error in self._unresolved
            if not asked.continues(earlier)
            and not (asked.billed and (isinstance(error, AgentFailure) or not earlier.billed))
        ]

    def count_before_truncation(
        self, asked: TappedRequest, served_by: str, tokens: int
    ) -> int | None:
        """Return the count of an earlier, shorter prompt if this count shows dropped messages."""
        earlier = [
            count for other, by, count in self._counted if by == served_by and asked.extends(other)
        ]
        self._counted = [*self._counted[-_MOST_REMEMBERED:], (asked, served_by, tokens)]
        return earlier[-1] if earlier and prompt_was_truncated(earlier[-1], tokens) else None


_FREE_ATTEMPTS = 10
"""How many times a request may be sent before sending it again counts as a new call."""
_UNCAPPED_OUTPUT_TOKENS = 20_000
"""The output assumed for a request with no cap, unless the agent's limits give one."""
_CHECK_THE_AGENT = "Check the address, key, model and request that the agent uses."
_ADVICE_FITS_A_PROGRAM = (
    *(Cause.BUSY, Cause.ABORTED, Cause.FILTERED, Cause.UNPAID, Cause.CUT_AT_CAP),
    *(Cause.NO_ROOM_FOR_CAP, Cause.CONTEXT_FULL, Cause.MALFORMED_CALL),
)


@dataclass
class TappedCall:
    """One request in flight. Its endpoint holds the agent's key only to keep it out of messages."""

    asked: TappedRequest
    endpoint: Endpoint
    call: ModelRequested | None
    """The reserved call, or None for a request that costs nothing, such as a list of models."""
    settled: bool = False
    replayed: bool = False


class Account:
    """The model calls of one run, across all the providers that it is tapped for."""

    def __init__(
        self,
        definition: AgentDefinition,
        meter: TapMeter,
        secrets: list[str],
        interceptor: Interceptor | None = None,
    ) -> None:
        self.interceptor = interceptor
        self._definition = definition
        self._meter = meter
        self._secrets = secrets
        self._environment = environment()
        self._calls = 0
        self._failed: defaultdict[int, list[ModelRequested]] = defaultdict(list)
        self.faults = FaultTracker()
        self.served = 0

    @property
    def tape(self) -> Tape | None:
        return self._meter.tape

    def endpoint(self, upstream: str, wire: TappedWire = "chat", model: str = "") -> Endpoint:
        return tapped_endpoint(self._definition, upstream, wire, model, self._environment)

    async def open(self, upstream: str, asked: TappedRequest, key: str | None) -> TappedCall:
        """Reserve a request. Raise a LabError if a limit or the budget forbids it."""
        found = self.endpoint(upstream, asked.wire or "chat", asked.model)
        # Messages name only the server. The whole address came by `env`, so it would be redacted.
        endpoint = replace(found, key=key, url=urlsplit(upstream).netloc)
        call = await self._reserve(asked, endpoint) if asked.billed else None
        return TappedCall(asked, endpoint, call)

    async def settle(
        self, entry: TappedCall, status: int, headers: Mapping[str, str], reading: ReplyReader
    ) -> None:
        """Record how a request ended, unless that is already recorded."""
        if entry.settled:
            return
        endpoint, said, is_chat = entry.endpoint, reading.finish(), entry.asked.wire is not None
        whole_calls = are_whole([arguments for _, arguments in said.calls.values()])
        reason = str(said.finish_reason or "")[:80]
        cause = classify_end(reason, whole_calls=whole_calls) if is_chat else None
        if not 200 <= status < 300:
            await self.failed(entry, failures.refusal(endpoint, status, headers, reading.body))
        elif said.error and entry.call:
            failure = failures.refusal(endpoint, 200, headers, {"error": said.error})
            begun = failure.maybe_billed or reading.streamed
            await self.failed(entry, replace(failure, maybe_billed=begun, tokens=said.tokens))
        elif is_chat and reading.streamed and not said.whole:
            await self.failed(entry, failures.lost(endpoint, EOFError("the stream has no end")))
        elif is_chat and (said.empty or not said.whole):
            await self.failed(entry, failures.refusal(endpoint, 200, headers, reading.body))
        elif cause not in (None, Cause.CUT_AT_CAP):
            await self.failed(entry, failures.ended_early(endpoint, cause, reason, said.tokens))
        else:
            await self.replied(entry, said)
            if cause and entry.asked.output_tokens is None:
                self._blame(entry, failures.ended_early(endpoint, cause, reason, said.tokens))

    async def failed(self, entry: TappedCall, failure: failures.Failure) -> None:
        if entry.settled:
            return
        entry.settled = True
        self._blame(entry, failure)
        if call := entry.call:
            self._failed[entry.asked.fingerprint].append(call)
            if failure.retry_after and failure.wait_after(call.attempt) is not None:
                self._meter.allow_wait(failure.retry_after)
            await self._meter.settle(
                ModelFailed(
                    call=call.call,
                    attempt=call.attempt,
                    status=failure.status,
                    message=self._redactor(entry.endpoint).text(failure.message),
                    maybe_billed=failure.maybe_billed,
                    retry_in_seconds=None,
                    usage=failure.tokens and entry.endpoint.tariff.usage(failure.tokens),
                )
            )

    async def _reserve(self, asked: TappedRequest, endpoint: Endpoint) -> ModelRequested:
        uncapped = self._definition.limits.output_tokens or _UNCAPPED_OUTPUT_TOKENS
        most = Tokens(asked.input_tokens, asked.output_tokens or uncapped)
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

    async def replied(self, entry: TappedCall, said: TappedReply) -> None:
        entry.settled = True
        self.faults.served(entry.asked)
        if not entry.call:
            return
        self.served += 1
        if self.interceptor:
            self.interceptor.replied(said)
        self._check_for_truncation(entry, said)
        clean, number = self._redactor(entry.endpoint).text, entry.call.call
        reply = ModelReplied(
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
        await self._meter.settle(reply.as_replayed() if entry.replayed else reply)

    def _check_for_truncation(self, entry: TappedCall, said: TappedReply) -> None:
        if not (said.tokens and entry.asked.wire):
            return
        served_by, tokens = f"{entry.endpoint.url} {said.provider} {said.model}", said.tokens.input
        if before := self.faults.count_before_truncation(entry.asked, served_by, tokens):
            failure = failures.truncated(entry.endpoint, before, tokens)
            message = self._redactor(entry.endpoint).text(failure.message)
            self.faults.truncation = HarnessFault(failure.code, message, failure.next_step)

    def _blame(self, entry: TappedCall, failure: failures.Failure) -> None:
        if not entry.call and failure.status in (404, 405, 501):
            return  # Clients probe for routes that many servers lack.
        message = self._redactor(entry.endpoint).text(failure.message)
        advice = failure.next_step if failure.cause in _ADVICE_FITS_A_PROGRAM else _CHECK_THE_AGENT
        error = replace(failure, message=message, next_step=advice).as_error()
        self.faults.failed(entry.asked, error)

    def _redactor(self, endpoint: Endpoint) -> Redactor:
        key = endpoint.key or ""
        hidden = [*self._secrets, key if len(key) >= failures.SHORTEST_SECRET else ""]
        return Redactor(hidden)
