"""A conversation's messages as pydantic-ai takes them, with a running estimate of its size."""

import dataclasses
from collections.abc import Sequence

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from agentlab.agents.model.mending import map_text, sendable
from agentlab.agents.model.messages import Message, Prompt, ToolResult
from agentlab.contracts.events import ModelReplied

# JSON full of IDs and timestamps is denser than prose, which has about four.
CHARACTERS_PER_TOKEN = 3
TOKENS_PER_PICTURE = 1_600


class History:
    def __init__(self, tools_characters: int) -> None:
        self._unsent: list[ModelMessage] = []
        self.estimated_tokens = tools_characters // CHARACTERS_PER_TOKEN
        self._open_calls: dict[str, ToolCallPart] = {}
        self.holds_reasoning = False

    def take_unsent(self) -> list[ModelMessage]:
        unsent, self._unsent = self._unsent, []
        return unsent

    def add_request(self, new: Sequence[Message]) -> None:
        # Some chat templates pair results with calls by position, so they go in the calls' order.
        results = {item.call_id: item for item in new if isinstance(item, ToolResult)}
        parts: list[ModelRequestPart] = [
            ToolReturnPart(part.tool_name, _content(results[call_id]), part.tool_call_id)
            for call_id, part in self._open_calls.items()
        ]
        for item in new:
            if isinstance(item, Prompt):
                kind = SystemPromptPart if item.role == "system" else UserPromptPart
                parts.append(kind(sendable(item.content)))
        self._unsent.append(ModelRequest(parts))
        self._open_calls = {}
        self.estimated_tokens += sum(len(item.content) for item in new) // CHARACTERS_PER_TOKEN
        self.estimated_tokens += TOKENS_PER_PICTURE * sum(len(r.pictures) for r in results.values())

    def add_reply(self, response: ModelResponse, reply: ModelReplied) -> None:
        parts = [
            dataclasses.replace(
                part,
                **{
                    field.name: map_text(getattr(part, field.name), sendable)
                    for field in dataclasses.fields(part)
                },
            )
            for part in response.parts
        ]
        self._unsent.append(dataclasses.replace(response, parts=parts))
        self.holds_reasoning |= any(isinstance(part, ThinkingPart) for part in parts)
        ids = [call.id for call in reply.tool_calls]
        self._open_calls = dict(zip(ids, response.tool_calls, strict=True))
        if reply.usage:
            self.estimated_tokens = reply.usage.input_tokens + reply.usage.output_tokens
        else:
            written = len(reply.text) + sum(len(call.arguments) for call in reply.tool_calls)
            self.estimated_tokens += written // CHARACTERS_PER_TOKEN


def _content(result: ToolResult) -> str | list[str | BinaryContent]:
    text = sendable(result.content)
    pictures = [BinaryContent(p.content, media_type=p.media_type) for p in result.pictures]
    return [text, *pictures] if pictures else text
