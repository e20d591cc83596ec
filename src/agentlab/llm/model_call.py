"""Make one model call outside any run, as a review and `agentlab doctor` do."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.events import (
    CallUsage,
    Event,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    RequestedCall,
)
from agentlab.core.results import Usage
from agentlab.core.settings import environment
from agentlab.core.tools import ToolDescription
from agentlab.core.usage import FREE_MODEL, usage_of
from agentlab.llm.failures import CONTEXT_OVERFLOW
from agentlab.llm.messages import Prompt
from agentlab.llm.meter import FreeEvent
from agentlab.llm.normalize import read_arguments
from agentlab.llm.providers import resolve
from agentlab.llm.replay import Tape
from agentlab.llm.warming import warm


@dataclass
class ModelCall:
    """One standalone call. It is its own meter, so its usage is known however it ends."""

    role: str
    events: list[Event] = field(default_factory=list)
    tape: Tape | None = None

    @property
    def usage(self) -> Usage:
        return usage_of(self.events, metered=True)

    async def ask(
        self, model: AgentDefinition, instructions: str, given: str, *, seconds: float
    ) -> ModelReplied:
        endpoint = resolve(model, environment())
        await warm(endpoint)
        from agentlab.llm.client import open_client

        if endpoint.free:
            await self.record(Noted(code=FREE_MODEL, message=f"{endpoint.model} is priced at $0"))
        messages = [Prompt("system", instructions), Prompt("user", given)]
        try:
            async with open_client(endpoint, self) as client, asyncio.timeout(seconds):
                return await client.ask(messages, retry=False)
        except TimeoutError:
            raise HarnessFault(
                "timeout", f"The {self.role} did not reply in {seconds} s."
            ) from None
        except AgentFailure as error:
            # The context that overflowed is this model's, and no fault of any agent.
            too_long = f"The input is too long for this {self.role}'s context."
            message = too_long if error.code == CONTEXT_OVERFLOW else error.message
            raise HarnessFault(error.code, message) from None

    async def reserve(self, request: ModelRequested) -> int:
        self.events.append(request)
        return request.max_output_tokens

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        self.events.append(result)

    async def record(self, note: FreeEvent) -> None:
        self.events.append(note)


_PROBE_TOOL = ToolDescription(
    name="report_status",
    description="Report your status.",
    input_schema={
        "type": "object",
        "properties": {"status": {"type": "string", "enum": ["ready"]}},
        "required": ["status"],
    },
)
_PROBE_PROMPT = Prompt("user", f'Call {_PROBE_TOOL.name} once, with the status "ready".')


async def probe(definition: AgentDefinition, environment: Mapping[str, str]) -> str:
    """Make one real call to see whether a model can call a tool, and describe the result."""
    endpoint = resolve(definition, environment)
    await warm(endpoint)
    from agentlab.llm.client import open_client

    async with open_client(endpoint, ModelCall("model"), [_PROBE_TOOL]) as client:
        reply = await client.ask([_PROBE_PROMPT], retry=False)
    if not any(_is_usable(call) for call in reply.tool_calls):
        raise HarnessFault(
            "no_tool_call",
            f"{endpoint.model} replied, but did not call the tool that it was asked to.",
            "Choose a model that supports tools. llama.cpp needs --jinja, and vLLM needs "
            "--enable-auto-tool-choice.",
        )
    return f"{endpoint.model} called a tool at {endpoint.url}; {_spent(reply.usage)}."


def _is_usable(call: RequestedCall) -> bool:
    try:
        read_arguments(call.arguments)
    except ValueError:
        return False
    return call.name == _PROBE_TOOL.name


def _spent(usage: CallUsage | None) -> str:
    if usage is None:
        return "it reports no usage, so tokens will be unknown"
    tokens = f"it used {usage.input_tokens + usage.output_tokens:,} tokens"
    if usage.cost_usd is None:
        return f"{tokens}, at a cost that is unknown without [price]"
    return f"{tokens}, costing ${usage.cost_usd:.4f}"
