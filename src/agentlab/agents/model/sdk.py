"""An endpoint as pydantic-ai's model object and settings."""

from typing import Any, cast

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from agentlab.agents.model.providers import Endpoint
from agentlab.agents.model.transport import MendingTransport

# The transport adds the real key. Given none, the SDKs would go looking for one.
_NO_KEY = "unused"


def load(endpoint: Endpoint) -> None:
    """Do the slow first-time work, which is the same for every conversation with this model."""
    _ = endpoint.priced
    build_model(endpoint, httpx2.AsyncClient(transport=MendingTransport(endpoint), trust_env=False))


def build_model(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    options = {
        "api_key": _NO_KEY,
        "base_url": endpoint.url,
        "http_client": http,
        "max_retries": 0,
        # Anthropic's SDK insists on streaming large replies under its default timeout.
        "timeout": endpoint.tuning.timeout,
    }
    build = _anthropic if endpoint.provider.wire == "anthropic" else _openai
    return build(endpoint, options)


def model_settings(endpoint: Endpoint, cap: int) -> ModelSettings:
    ours = {"max_tokens_field", "timeout", "tool_choice"}
    settings = endpoint.tuning.model_dump(exclude_none=True, exclude=ours) | {"max_tokens": cap}
    if effort := settings.pop("reasoning_effort", None):
        anthropic = endpoint.provider.wire == "anthropic"
        settings["anthropic_effort" if anthropic else "openai_reasoning_effort"] = effort
    return cast(ModelSettings, settings)


def _anthropic(endpoint: Endpoint, options: dict[str, Any]) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if endpoint.tuning.temperature is not None or endpoint.tuning.top_p is not None:
        # Later versions of the API take no sampling settings, and pydantic-ai would drop them.
        options = {**options, "default_headers": {"anthropic-version": "2023-06-01"}}
    client = AsyncAnthropic(**options)
    _ = client.beta.messages  # The SDKs import each resource when it is first touched.
    provider = AnthropicProvider(anthropic_client=client)
    return AnthropicModel(endpoint.name, provider=provider)


def _openai(endpoint: Endpoint, options: dict[str, Any]) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers import infer_provider_class

    client, vendor = AsyncOpenAI(**options), endpoint.provider.vendor
    _ = client.chat.completions, client.responses
    provider = cast(Any, infer_provider_class(vendor))(openai_client=client)
    if endpoint.provider.wire == "responses":
        return OpenAIResponsesModel(endpoint.name, provider=provider)
    kinds: dict[str, type[OpenAIChatModel]] = {"openrouter": OpenRouterModel, "ollama": OllamaModel}
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=endpoint.cap_field == "max_completion_tokens"
    )
    return kinds.get(vendor, OpenAIChatModel)(endpoint.name, provider=provider, profile=profile)
