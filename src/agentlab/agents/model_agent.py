"""Run a model agent: ask the model, run the tools that it calls, and stop once it has answered."""

import asyncio
import json
from collections.abc import Sequence
from itertools import takewhile

from agentlab.agents.toolbox import Toolbox
from agentlab.core.agents import Agent
from agentlab.core.answers import answer_from_reply
from agentlab.core.attachments import pictures_among, without_media
from agentlab.core.errors import AgentFailure, error_body
from agentlab.core.events import Answered, ModelReplied, Noted, RequestedCall
from agentlab.core.models import Json
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.llm.failures import MALFORMED_CALL
from agentlab.llm.messages import Message, Prompt, ToolResult
from agentlab.llm.meter import Meter
from agentlab.llm.normalize import read_arguments
from agentlab.llm.providers import Endpoint
from agentlab.llm.warming import warm

MAX_REMINDERS = 2
"""How many replies in a row may call no tool before the agent fails."""
REMINDER = f"Only tool calls are read. Call a tool now, or call {SUBMIT_ANSWER} with your answer."
REPLY_IN_TEXT = f"This task has no {SUBMIT_ANSWER}. Finish with your reply to the user, as text."
CUT_SHORT = "Your reply was cut off at the output limit, so be briefer."
MALFORMED = "The server could not read your last tool call, so it did not run. Write it again."


async def run_model_agent(agent: Agent, endpoint: Endpoint, toolbox: Toolbox, meter: Meter) -> None:
    """Run until an answer is accepted. Raise AgentFailure, HarnessFault or a limit's error."""
    await warm(endpoint)
    from agentlab.llm.client import open_client

    instructions = [Prompt("system", agent.instructions)] if agent.instructions else []
    text_reply = SUBMIT_ANSWER not in toolbox.tools
    if text_reply and SUBMIT_ANSWER in agent.instructions:
        instructions = [Prompt("system", f"{agent.instructions.rstrip()}\n\n{REPLY_IN_TEXT}")]
    messages: Sequence[Message] = [*instructions, Prompt("user", toolbox.task)]
    reminders = 0
    async with open_client(endpoint, meter, list(toolbox.tools.values())) as client:
        while True:
            try:
                reply = await client.ask(messages)
            except AgentFailure as error:
                if error.code != MALFORMED_CALL:
                    raise
                await meter.record(Noted(code="invalid_arguments", message=MALFORMED))
                reason = error.message.partition(f"{endpoint.model}: ")[2]
                messages = [Prompt("user", f"{MALFORMED} {reason}".strip())]
                continue
            if reply.tool_calls:
                if (results := await _run_calls(reply, toolbox, meter)) is None:
                    return
                messages, reminders = results, 0
            elif text_reply and reply.text.strip() and not _was_cut(reply):
                await meter.record(Answered(answer=answer_from_reply(reply.text.strip())))
                return
            elif client.cut_by_the_lab:
                messages = [_reminder(reply, text_reply)]
            elif reminders < MAX_REMINDERS:
                messages, reminders = [_reminder(reply, text_reply)], reminders + 1
            else:
                raise _no_answer(reply)


async def _run_calls(
    reply: ModelReplied, toolbox: Toolbox, meter: Meter
) -> list[ToolResult] | None:
    """Run a reply's tool calls and return their results, or None once an answer is accepted.

    Neighbouring reads run at once. Any other call runs alone, in the order that the model gave.
    """

    def is_read(call: RequestedCall) -> bool:
        return call.name in toolbox.tools and toolbox.tools[call.name].effect == "read"

    # An answer goes first, so that it is judged on what the model had seen when it wrote it.
    waiting = sorted(reply.tool_calls, key=lambda call: call.name != SUBMIT_ANSWER)
    results = []
    while waiting:
        batch = list(takewhile(is_read, waiting)) or waiting[:1]
        del waiting[: len(batch)]
        running = (_run_call(call, reply, toolbox, meter) for call in batch)
        for result in await asyncio.gather(*running, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            if result is None:
                if waiting:
                    await meter.record(_not_run(waiting))
                return None
            results.append(result)
    return results


async def _run_call(
    call: RequestedCall, reply: ModelReplied, toolbox: Toolbox, meter: Meter
) -> ToolResult | None:
    """Run one call and return its result, or None if it is an answer that was accepted."""
    arguments = _admit(call, reply, toolbox)
    if isinstance(arguments, Noted):
        await meter.record(arguments)
        return ToolResult(call.id, _tool_text(error_body(arguments.code, arguments.message)))
    outcome = await toolbox.call(call.name, arguments)
    if call.name == SUBMIT_ANSWER and outcome.ok:
        return None
    # The toolbox refuses an oversized read by itself, which leaves no receipt.
    body, media = without_media(outcome.body)
    return ToolResult(call.id, _tool_text(body), outcome.code != "too_large", pictures_among(media))


def _admit(call: RequestedCall, reply: ModelReplied, toolbox: Toolbox) -> Json | Noted:
    """Return the arguments to run a call with, or a note of why it is not run."""
    if call.name not in toolbox.tools:
        offered = ", ".join(toolbox.tools)
        message = f"There is no tool {call.name[:100]!r}, so nothing ran. The tools are {offered}."
        return Noted(code="unknown_tool", message=message)
    # Servers close the JSON of a call that was cut off, so it can parse and still lack an input.
    if _was_cut(reply) and call is reply.tool_calls[-1]:
        message = f"The call to {call.name} may be incomplete, so it did not run. {CUT_SHORT}"
        return Noted(code="invalid_arguments", message=message)
    try:
        return read_arguments(call.arguments)
    except ValueError as error:
        message = (
            f"The arguments of {call.name} are not a JSON object ({error}), so it did not run."
        )
        return Noted(code="invalid_arguments", message=message)


def _not_run(calls: list[RequestedCall]) -> Noted:
    names = ", ".join(f"{call.name[:100]} ({call.id})" for call in calls)
    return Noted(
        code="calls_not_run",
        message=f"Not run, because the answer in the same message could not rest on them: {names}.",
    )


def _reminder(reply: ModelReplied, text_reply: bool) -> Prompt:
    reminder = "Call a tool now, or write your reply." if text_reply else REMINDER
    return Prompt("user", f"{CUT_SHORT} {reminder}" if _was_cut(reply) else reminder)


def _no_answer(reply: ModelReplied) -> AgentFailure:
    message = f"The model called no tool in {MAX_REMINDERS + 1} replies in a row."
    if _was_cut(reply):
        message += " The last was cut off at the output cap."
        return AgentFailure("no_answer", message, "Raise `max_tokens` in [settings].")
    return AgentFailure(
        "no_answer", message, "See whether it can call tools: agentlab doctor --model MODEL"
    )


def _was_cut(reply: ModelReplied) -> bool:
    return reply.finish_reason == "length"


def _tool_text(body: Json) -> str:
    """Serialise a result for the model, unescaped: escapes multiply the tokens of other scripts."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":"))
