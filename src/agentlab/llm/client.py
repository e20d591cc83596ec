"""Call a model, reserving each attempt with the meter first and retrying where that can help."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from pydantic_ai.messages import (
    ModelResponse,
)

from agentlab.core.errors import AgentFailure
from agentlab.core.events import ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.core.tools import ToolDescription
from agentlab.llm import failures
from agentlab.llm.classify import SMALLEST_USEFUL_CAP, Cause, prompt_was_truncated
from agentlab.llm.conversation import Conversation
from agentlab.llm.failures import Failure
from agentlab.llm.messages import Message, Prompt
from agentlab.llm.meter import Meter
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Endpoint
from agentlab.llm.transport import ModelTransport, Received, thinking_budget

FIRST_CAP = 16_384
LARGEST_CAP = 65_536
MAX_CUTS = 3
"""How many replies in a row the lab's own cap may cut off before it gives up."""
_SMALLEST_CAP_FOR_A_RATE_LIMIT = 2_048


class OutputCap:
    """The most tokens that a reply may have, which adapts unless the agent set it."""

    def __init__(self, endpoint: Endpoint) -> None:
        tuning = endpoint.tuning
        thinking = thinking_budget(tuning.thinking) if endpoint.provider.wire == "anthropic" else 0
        self._chosen = tuning.max_tokens is not None
        self.tokens = tuning.max_tokens or FIRST_CAP + thinking
        self._largest = tuning.max_tokens or LARGEST_CAP

    def raise_after_a_cut(self) -> None:
        self.tokens = min(2 * self.tokens, self._largest)

    def lower_after(self, failure: Failure, sent: int) -> bool:
        """Lower the cap if the refusal says that a smaller one may pass, and say whether it did."""
        smallest = SMALLEST_USEFUL_CAP
        if failure.cause is Cause.BUSY and failure.status == 413 and not self._chosen:
            smallest = _SMALLEST_CAP_FOR_A_RATE_LIMIT  # Tokens per minute can include the cap.
        elif failure.cause is not Cause.NO_ROOM_FOR_CAP and (
            failure.cause is not Cause.CAP_TOO_LARGE or self._chosen
        ):
            return False
        room = failure.room or 0
        # A refusal that gives no figure, or one that has not helped, is met by halving.
        lower = room if smallest <= room < sent else sent // 2
        if lower < smallest:
            return False
        self.tokens = self._largest = lower
        return True


class ModelClient:
    """One metered conversation with a model."""

    def __init__(
        self,
        endpoint: Endpoint,
        meter: Meter,
        tools: Sequence[ToolDescription],
        transport: ModelTransport,
    ) -> None:
        self._endpoint = endpoint
        self._meter = meter
        self._conversation = Conversation(endpoint, tools, transport)
        self._transport = transport
        self._call = 0
        self._cap = OutputCap(endpoint)
        self._counted: tuple[str, int] | None = None
        """The server of the last call, and how many prompt tokens it counted."""
        self._cuts = 0
        self.cut_by_the_lab: Failure | None = None
        """The failure to report if the last reply was cut at a cap that the agent did not set."""

    async def ask(self, messages: Sequence[Message], *, retry: bool = True) -> ModelReplied:
        """Make one call. `messages` are the new ones, with a result for each open tool call.

        Raises the meter's refusal, AgentFailure when the context is full or the server refused the
        model's own tool call, or HarnessFault.
        """
        if self.cut_by_the_lab and self._cuts >= MAX_CUTS:
            raise self.cut_by_the_lab.as_error()
        self._call += 1
        if self._conversation.holds_reasoning and any(
            isinstance(each, Prompt) for each in messages
        ):
            self._counted = None  # Servers drop the reasoning of earlier turns, as they should.
        self._conversation.add_request(messages)
        attempt, lowered, earlier = 1, 0, self.cut_by_the_lab
        while True:
            try:
                cap = await self._reserve(attempt, messages if attempt == 1 else [])
            except AgentFailure:
                if earlier:  # What went over the limit was wasted by the provider or the lab.
                    raise earlier.as_error() from None
                raise
            outcome = await self._send(cap)
            if isinstance(outcome, ModelReplied):
                await self._meter.settle(outcome)
                self._check_for_truncation()
                self._note_a_cut(outcome, cap)
                return outcome
            # After one good call, the server is known to take the cap under this name.
            if self._call > 1 and cap < self._cap.tokens:
                outcome = failures.under_lowered_cap(outcome, cap)
            wait = outcome.wait_after(attempt - lowered) if retry else None
            if self._cap.lower_after(outcome, cap) and outcome.cause is not Cause.BUSY:
                wait, lowered = 0, lowered + 1
            await self._meter.settle(self._failed(attempt, outcome, wait))
            if wait is None:
                self.cut_by_the_lab = None
                raise outcome.as_error()
            await asyncio.sleep(wait)
            attempt, earlier = attempt + 1, outcome

    def _check_for_truncation(self) -> None:
        received, before = self._transport.outcome, self._counted
        assert isinstance(received, Received)
        if received.tokens is None:
            return
        self._counted = served_by, tokens = received.served_by, received.tokens.input
        if before and before[0] == served_by and prompt_was_truncated(before[1], tokens):
            raise failures.truncated(self._endpoint, before[1], tokens).as_error()

    def _note_a_cut(self, reply: ModelReplied, cap: int) -> None:
        """Remember a reply that the lab's own cap cut off, and raise the cap for the next."""
        # A cap under the one asked for is what the run's own limit left.
        set_by_agent = cap == self._endpoint.tuning.max_tokens or cap < self._cap.tokens
        if reply.finish_reason != "length" or set_by_agent:
            self.cut_by_the_lab, self._cuts = None, 0
            return
        reason = f"length, with a cap of {cap:,} tokens"
        self.cut_by_the_lab = failures.ended_early(self._endpoint, Cause.CUT_AT_CAP, reason, None)
        self._cuts += 1
        self._cap.raise_after_a_cut()

    async def _reserve(self, attempt: int, messages: Sequence[Message]) -> int:
        most = Tokens(self._conversation.estimated_tokens, self._cap.tokens)
        request = ModelRequested(
            call=self._call,
            attempt=attempt,
            model=self._endpoint.model,
            max_output_tokens=most.output,
            estimated_input_tokens=most.input,
            most_cost_usd=self._endpoint.tariff.usage(most).cost_usd,
            messages=[message.recorded() for message in messages],
        )
        return await self._meter.reserve(request)

    async def _send(self, cap: int) -> ModelReplied | Failure:
        self._transport.outcome = None
        try:
            response = await self._conversation.send(cap)
            reply = self._replied(response)
            self._conversation.add_reply(response, reply)
        # The SDKs raise anything at all on a shape that they do not expect.
        except Exception as error:
            return self._explain(error)
        return reply

    def _explain(self, error: Exception) -> Failure:
        """Find the cause of an SDK's error from how far the transport got."""
        match self._transport.outcome:
            case Failure() as failure:
                return failure
            case Received():
                return failures.unreadable(self._endpoint, f"{type(error).__name__}: {error}")
            case None:
                return failures.unsendable(self._endpoint, error)

    def _replied(self, response: ModelResponse) -> ModelReplied:
        received = self._transport.outcome
        assert isinstance(received, Received)
        reply = ModelReplied(
            call=self._call,
            model=response.model_name,
            text=response.text or "",
            thinking=response.thinking or "",
            tool_calls=[
                RequestedCall(id=f"call-{self._call}-{n}", name=call.name, arguments=call.arguments)
                for n, call in enumerate(received.calls, 1)
            ],
            finish_reason=response.finish_reason,
            usage=received.tokens and self._endpoint.tariff.usage(received.tokens),
        )
        return reply.as_replayed() if received.replayed else reply

    def _failed(self, attempt: int, failure: Failure, wait: float | None) -> ModelFailed:
        return ModelFailed(
            call=self._call,
            attempt=attempt,
            status=failure.status,
            message=failure.message,
            maybe_billed=failure.maybe_billed,
            retry_in_seconds=wait,
            usage=failure.tokens and self._endpoint.tariff.usage(failure.tokens),
        )


@asynccontextmanager
async def open_client(
    endpoint: Endpoint, meter: Meter, tools: Sequence[ToolDescription] = ()
) -> AsyncIterator[ModelClient]:
    async with aclosing(ModelTransport(endpoint, meter.tape)) as transport:
        yield ModelClient(endpoint, meter, tools, transport)
