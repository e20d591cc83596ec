"""One conversation with a model, in which every attempt is reserved, sent and settled."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentlab.agents.model import failures
from agentlab.agents.model.history import History
from agentlab.agents.model.messages import Message
from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import Endpoint
from agentlab.agents.model.sdk import build_model, model_settings
from agentlab.agents.model.transport import MendingTransport, Received
from agentlab.contracts.canonical import compact
from agentlab.contracts.events import ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.contracts.meter import Meter
from agentlab.contracts.tools import ToolDescription


class ModelClient:
    def __init__(
        self,
        endpoint: Endpoint,
        meter: Meter,
        tools: Sequence[ToolDescription],
        model: Model,
        transport: MendingTransport,
    ) -> None:
        self._endpoint = endpoint
        self._meter = meter
        self._model = model
        self._transport = transport
        self._history = History(len(compact(list(tools))))
        self._call = 0
        self._parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.input_schema,
                    # Strict mode would rewrite the schema and make optional inputs required.
                    strict=False,
                )
                for tool in tools
            ],
            # Asked for this way, a model that cannot be forced to call a tool is left to choose.
            allow_text_output=not tools or endpoint.tuning.tool_choice == "auto",
        )

    async def ask(self, messages: Sequence[Message], *, retry: bool = True) -> ModelReplied:
        """Make one call. `messages` are the new ones, with a result for each open tool call.

        Raises the meter's refusal, AgentFailure when the context is full, or HarnessFault.
        """
        self._call += 1
        self._history.add_request(messages)
        attempt = 1
        while True:
            cap = await self._reserve(attempt, messages if attempt == 1 else [])
            outcome = await self._send(cap)
            if isinstance(outcome, ModelReplied):
                await self._meter.settle(outcome)
                return outcome
            # After one good call, the server is known to take the cap under this name.
            if self._call > 1 and cap < self._endpoint.tuning.max_tokens:
                outcome = failures.under_lowered_cap(outcome, cap)
            wait = outcome.wait_after(attempt) if retry else None
            await self._meter.settle(self._failed(attempt, outcome, wait))
            if wait is None:
                raise outcome.as_error()
            await asyncio.sleep(wait)
            attempt += 1

    async def _reserve(self, attempt: int, messages: Sequence[Message]) -> int:
        most = Tokens(self._history.estimated_tokens, self._endpoint.tuning.max_tokens)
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

    async def _send(self, cap: int) -> ModelReplied | failures.Failure:
        self._transport.outcome = None
        try:
            response = await model_request(
                self._model,
                self._history.messages,
                model_settings=model_settings(self._endpoint, cap),
                model_request_parameters=self._parameters,
                instrument=False,
            )
            reply = self._replied(response)
            self._history.add_reply(response, reply)
        # The SDKs raise anything at all on a shape that they do not expect.
        except Exception as error:
            return self._explain(error)
        return reply

    def _explain(self, error: Exception) -> failures.Failure:
        match self._transport.outcome:
            case failures.Failure() as failure:
                return failure
            case Received():
                return failures.unreadable(self._endpoint, f"{type(error).__name__}: {error}")
            case None:
                return failures.unsendable(self._endpoint, error)

    def _replied(self, response: ModelResponse) -> ModelReplied:
        received = self._transport.outcome
        assert isinstance(received, Received)
        return ModelReplied(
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

    def _failed(self, attempt: int, failure: failures.Failure, wait: float | None) -> ModelFailed:
        return ModelFailed(
            call=self._call,
            attempt=attempt,
            status=failure.status,
            message=failure.message,
            maybe_billed=failure.maybe_billed,
            retry_in_seconds=wait,
        )


@asynccontextmanager
async def open_client(
    endpoint: Endpoint, meter: Meter, tools: Sequence[ToolDescription] = ()
) -> AsyncIterator[ModelClient]:
    transport = MendingTransport(endpoint)
    async with httpx2.AsyncClient(transport=transport, trust_env=False) as http:
        yield ModelClient(endpoint, meter, tools, build_model(endpoint, http), transport)
