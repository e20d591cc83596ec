"""One real call, which shows whether a model can be reached and can call a tool."""

from collections.abc import Mapping

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import HarnessFault
from agentlab.core.events import CallUsage, ModelFailed, ModelReplied, ModelRequested, RequestedCall
from agentlab.core.tools import ToolDescription
from agentlab.llm.messages import Prompt
from agentlab.llm.meter import Remark
from agentlab.llm.normalize import read_arguments
from agentlab.llm.providers import resolve
from agentlab.llm.warming import warm

_TOOL = ToolDescription(
    name="report_status",
    description="Report your status.",
    input_schema={
        "type": "object",
        "properties": {"status": {"type": "string", "enum": ["ready"]}},
        "required": ["status"],
    },
)
_PROMPT = Prompt("user", f'Call {_TOOL.name} once, with the status "ready".')


class _Unrecorded:
    """The meter of a call that belongs to no run."""

    async def reserve(self, request: ModelRequested) -> int:
        return request.max_output_tokens

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        pass

    async def record(self, note: Remark) -> None:
        pass


async def probe(definition: AgentDefinition, environment: Mapping[str, str]) -> str:
    endpoint = resolve(definition, environment)
    await warm(endpoint)
    from agentlab.llm.client import open_client

    async with open_client(endpoint, _Unrecorded(), [_TOOL]) as client:
        reply = await client.ask([_PROMPT], retry=False)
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
    return call.name == _TOOL.name


def _spent(usage: CallUsage | None) -> str:
    if usage is None:
        return "it reports no usage, so tokens will be unknown"
    tokens = f"it used {usage.input_tokens + usage.output_tokens:,} tokens"
    if usage.cost_usd is None:
        return f"{tokens}, at a cost that is unknown without [price]"
    return f"{tokens}, costing ${usage.cost_usd:.4f}"
