"""An endpoint as pydantic-ai's model object."""

from dataclasses import dataclass
from typing import Any, cast

import httpx2
from pydantic_ai.models import Model

from agentlab.llm.providers import Endpoint, Provider
from agentlab.llm.shortcut import Shortcut
from agentlab.llm.tuning import CapField

# The transport adds the real key. Given none, the SDKs would go looking for one.
_NO_KEY = "unused"


@dataclass(frozen=True)
class Kind:
    """As much of an endpoint as its model object depends on."""

    provider: Provider
    name: str
    url: str
    cap_field: CapField
    samples: bool

    @classmethod
    def of(cls, endpoint: Endpoint) -> "Kind":
        samples = endpoint.tuning.temperature is not None or endpoint.tuning.top_p is not None
        return cls(endpoint.provider, endpoint.name, endpoint.url, endpoint.cap_field, samples)


def build_model(kind: Kind) -> Model:
    # An SDK sends nothing itself: whatever does not take the shortcut fails here.
    nowhere = httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport(), trust_env=False)
    options = {"api_key": _NO_KEY, "base_url": kind.url, "http_client": nowhere, "max_retries": 0}
    build = _anthropic if kind.provider.wire == "anthropic" else _openai
    return build(kind, options)


def _anthropic(kind: Kind, options: dict[str, Any]) -> Model:
    from anthropic import AsyncAnthropic, NotGiven, Omit
    from anthropic.types.beta import BetaMessage
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if kind.samples:
        # Later versions of the API take no sampling settings, and pydantic-ai would drop them.
        options = {**options, "default_headers": {"anthropic-version": "2023-06-01"}}
    client = AsyncAnthropic(**options)
    vars(client.beta.messages)["create"] = Shortcut(
        "anthropic", "/v1/messages", BetaMessage, client.default_headers, (NotGiven, Omit)
    )
    return AnthropicModel(kind.name, provider=AnthropicProvider(anthropic_client=client))


def _openai(kind: Kind, options: dict[str, Any]) -> Model:
    from openai import AsyncOpenAI, NotGiven, Omit
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers import infer_provider_class

    client, vendor = AsyncOpenAI(**options), kind.provider.vendor
    provider = cast(Any, infer_provider_class(vendor))(openai_client=client)
    headers, blanks = client.default_headers, (NotGiven, Omit)
    if kind.provider.wire == "responses":
        shortcut = Shortcut("responses", "/responses", Response, headers, blanks)
        vars(client.responses)["create"] = shortcut
        return OpenAIResponsesModel(kind.name, provider=provider)
    shortcut = Shortcut("chat", "/chat/completions", ChatCompletion, headers, blanks)
    vars(client.chat.completions)["create"] = shortcut
    kinds: dict[str, type[OpenAIChatModel]] = {"openrouter": OpenRouterModel, "ollama": OllamaModel}
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=kind.cap_field == "max_completion_tokens"
    )
    return kinds.get(vendor, OpenAIChatModel)(kind.name, provider=provider, profile=profile)
