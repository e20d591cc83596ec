"""Keep the messages of one conversation, and send them to a model through pydantic-ai."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import httpx2
from pydantic_ai.direct import model_request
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
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentlab.core.canonical import compact
from agentlab.core.events import ModelReplied
from agentlab.core.tools import ToolDescription
from agentlab.llm.messages import Message, Prompt, ToolResult
from agentlab.llm.normalize import escape_surrogates, map_text
from agentlab.llm.providers import Endpoint

# JSON full of IDs and timestamps is denser than prose, which has about four.
CHARACTERS_PER_TOKEN = 3
TOKENS_PER_PICTURE = 1_600


class Conversation:
    """The messages so far, with an estimate of their tokens."""

    def __init__(
        self,
        endpoint: Endpoint,
        tools: Sequence[ToolDescription],
        transport: httpx2.AsyncBaseTransport,
    ) -> None:
        self._model = _build_model(endpoint, transport)
        self._settings = _settings(endpoint)
        self._parameters = ModelRequestParameters(
            function_tools=[_definition(tool) for tool in tools],
            # Unlike `tool_choice`, this lets a model choose when it cannot be forced to call.
            allow_text_output=not tools or endpoint.tuning.tool_choice == "auto",
        )
        self._messages: list[ModelMessage] = []
        self._open_calls: dict[str, ToolCallPart] = {}
        self.estimated_tokens = len(compact(list(tools))) // CHARACTERS_PER_TOKEN
        self.holds_reasoning = False

    async def send(self, cap: int) -> ModelResponse:
        """Send every message so far, and allow a reply of at most `cap` tokens."""
        return await model_request(
            self._model,
            self._messages,
            model_settings={**self._settings, "max_tokens": cap},
            model_request_parameters=self._parameters,
            instrument=False,
        )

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
                parts.append(kind(escape_surrogates(item.content)))
        self._messages.append(ModelRequest(parts))
        self._open_calls = {}
        self.estimated_tokens += sum(len(item.content) for item in new) // CHARACTERS_PER_TOKEN
        self.estimated_tokens += TOKENS_PER_PICTURE * sum(len(r.pictures) for r in results.values())

    def add_reply(self, response: ModelResponse, reply: ModelReplied) -> None:
        parts = [
            dataclasses.replace(
                part,
                **{
                    field.name: map_text(getattr(part, field.name), escape_surrogates)
                    for field in dataclasses.fields(part)
                },
            )
            for part in response.parts
        ]
        self._messages.append(dataclasses.replace(response, parts=parts))
        self.holds_reasoning |= any(isinstance(part, ThinkingPart) for part in parts)
        ids = [call.id for call in reply.tool_calls]
        self._open_calls = dict(zip(ids, response.tool_calls, strict=True))
        if reply.usage:
            self.estimated_tokens = reply.usage.input_tokens + reply.usage.output_tokens
        else:
            written = len(reply.text) + sum(len(call.arguments) for call in reply.tool_calls)
            self.estimated_tokens += written // CHARACTERS_PER_TOKEN


def load_sdk(endpoint: Endpoint) -> None:
    """Import this model's SDK and the price list, by building a model that sends nothing."""
    _ = endpoint.priced
    _build_model(endpoint, httpx2.AsyncBaseTransport())


def _content(result: ToolResult) -> str | list[str | BinaryContent]:
    text = escape_surrogates(result.content)
    pictures = [BinaryContent(p.content, media_type=p.media_type) for p in result.pictures]
    return [text, *pictures] if pictures else text


def _definition(tool: ToolDescription) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=escape_surrogates(tool.description),
        parameters_json_schema=map_text(tool.input_schema, escape_surrogates),
        strict=False,  # Strict mode would rewrite the schema and make optional inputs required.
    )


def _settings(endpoint: Endpoint) -> ModelSettings:
    applied_by_the_lab = {"max_tokens_field", "timeout", "tool_choice"}
    settings = endpoint.tuning.model_dump(exclude_none=True, exclude=applied_by_the_lab)
    if effort := settings.pop("reasoning_effort", None):
        anthropic = endpoint.provider.wire == "anthropic"
        settings["anthropic_effort" if anthropic else "openai_reasoning_effort"] = effort
    return cast(ModelSettings, settings)


def _build_model(endpoint: Endpoint, transport: httpx2.AsyncBaseTransport) -> Model:
    options = {
        "base_url": endpoint.url,
        "http_client": httpx2.AsyncClient(transport=transport, trust_env=False),
        # The transport adds the real key. Given none, an SDK looks for one in the environment.
        "api_key": "unused",
        "max_retries": 0,
        # The transport keeps the time. Under its own timeout, Anthropic's SDK refuses a large cap.
        "timeout": None,
    }
    build = _anthropic_model if endpoint.provider.wire == "anthropic" else _openai_model
    return build(endpoint, options)


def _anthropic_model(endpoint: Endpoint, options: dict[str, Any]) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if endpoint.tuning.temperature is not None or endpoint.tuning.top_p is not None:
        # Later versions of the API take no sampling settings, and pydantic-ai would drop them.
        options = {**options, "default_headers": {"anthropic-version": "2023-06-01"}}
    provider = AnthropicProvider(anthropic_client=AsyncAnthropic(**options))
    return AnthropicModel(endpoint.name, provider=provider)


def _openai_model(endpoint: Endpoint, options: dict[str, Any]) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers import infer_provider_class

    vendor = endpoint.provider.vendor
    vendor = "openai" if vendor in ("google", "azure", "aws") else vendor  # Its own needs its SDK.
    provider = cast(Any, infer_provider_class(vendor))(openai_client=AsyncOpenAI(**options))
    if endpoint.provider.wire == "responses":
        return OpenAIResponsesModel(endpoint.name, provider=provider)
    kinds: dict[str, type[OpenAIChatModel]] = {"openrouter": OpenRouterModel, "ollama": OllamaModel}
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=endpoint.cap_field == "max_completion_tokens"
    )
    return kinds.get(vendor, OpenAIChatModel)(endpoint.name, provider=provider, profile=profile)
