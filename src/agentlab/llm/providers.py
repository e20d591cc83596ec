"""Resolve `provider:model` to an address, a key and a protocol, before anything is sent."""

import importlib.util
import ipaddress
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from pydantic import ValidationError

from agentlab.core.agents import AgentDefinition, Price
from agentlab.core.errors import BadInput
from agentlab.llm.prices import Tariff
from agentlab.llm.tuning import CapField, Tuning, read_tuning

Wire = Literal["chat", "responses", "anthropic"]


@dataclass(frozen=True)
class Provider:
    vendor: str
    wire: Wire
    url: str
    key_variables: tuple[str, ...]
    url_variable: str | None = None
    is_gateway: bool = False
    """Whether it names its models `maker/model`, and reports what each call cost."""


_OPENAI = ("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL")
PROVIDERS = {
    "openai": Provider("openai", "responses", *_OPENAI),
    "openai-chat": Provider("openai", "chat", *_OPENAI),
    "openai-responses": Provider("openai", "responses", *_OPENAI),
    "anthropic": Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
    ),
    "openrouter": Provider(
        "openrouter",
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        is_gateway=True,
    ),
    "vercel": Provider(
        "vercel",
        "chat",
        "https://ai-gateway.vercel.sh/v1",
        ("AI_GATEWAY_API_KEY", "VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
        is_gateway=True,
    ),
    "ollama": Provider(
        "ollama", "chat", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), "OLLAMA_BASE_URL"
    ),
    # These three are reached at the addresses where they speak OpenAI's protocol.
    "gemini": Provider(
        "google",
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "azure": Provider("azure", "responses", "", ("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT"),
    "bedrock": Provider(
        "aws", "chat", "", ("AWS_BEARER_TOKEN_BEDROCK",), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    ),
}


@dataclass(frozen=True)
class Endpoint:
    """Everything that is needed to call one model."""

    model: str
    """The model as the user wrote it: `provider:model`."""
    provider: Provider
    name: str
    url: str
    tuning: Tuning
    tariff: Tariff
    key_variable: str | None
    key: str | None = field(repr=False)
    proxy: str | None = field(repr=False)

    @property
    def priced(self) -> bool:
        """Whether the cost of a call is known, given its usage."""
        return self.tariff.known

    @property
    def free(self) -> bool:
        """Whether every call costs zero, even one whose usage is not reported."""
        return self.tariff.free

    @property
    def cap_field(self) -> CapField:
        """The request field that carries the output cap in a chat completion.

        OpenAI refuses the old name for some models, and other servers may ignore the new one.
        """
        at_openai = _host(self.url).endswith((".openai.com", ".openai.azure.com", ".amazonaws.com"))
        usual: CapField = "max_completion_tokens" if at_openai else "max_tokens"
        return self.tuning.max_tokens_field or usual


def resolve(definition: AgentDefinition, environment: Mapping[str, str]) -> Endpoint:
    """Return the endpoint of a model agent. Raise BadInput if its settings cannot work."""
    model = definition.model or ""
    provider, name = _split(model)
    _require_sdk(provider)
    tuning = read_tuning(definition.settings)
    if tuning.max_tokens_field and provider.wire != "chat":
        raise BadInput(
            "invalid_settings",
            f"`max_tokens_field` is for chat completions, which {model} does not use.",
            "Remove it from [settings], or use the provider openai-chat.",
        )
    url = _address(definition, provider, environment)
    tuning = _with_loopback_timeout(tuning, url, definition)
    variable, key = _key(definition, provider, url, environment)
    price = definition.price or _ollama_price(provider, name, url)
    tariff = Tariff(provider.vendor, name, url, price, provider.is_gateway)
    proxy = proxy_for(url, environment)
    return Endpoint(model, provider, name, url, tuning, tariff, variable, key, proxy)


def tapped_endpoint(
    definition: AgentDefinition, url: str, wire: str, name: str, environment: Mapping[str, str]
) -> Endpoint:
    """Return the endpoint that a program calls through its tap. The program sends its own key."""
    url = url.rstrip("/")
    hosted = (
        each for each in PROVIDERS.values() if each.is_gateway and _host(each.url) == _host(url)
    )
    provider = next(hosted, PROVIDERS.get(wire, PROVIDERS["openai"]))
    tariff = Tariff(provider.vendor, name, url, definition.price, provider.is_gateway)
    # A program that is given a long time may spend it on one call.
    timeout_seconds = max(Tuning().timeout, definition.limits.seconds - 60)
    tuning = (
        _with_loopback_timeout(Tuning(), url, definition)
        if _is_loopback(url)
        else Tuning(timeout=timeout_seconds)
    )
    proxy = proxy_for(url, environment)
    return Endpoint(name, provider, name, url, tuning, tariff, None, None, proxy)


def _with_loopback_timeout(tuning: Tuning, url: str, definition: AgentDefinition) -> Tuning:
    """Let a local model use the run's whole time, since its slowness is the agent's own."""
    if _is_loopback(url) and "timeout" not in tuning.model_fields_set:
        return tuning.model_copy(update={"timeout": definition.limits.seconds + 1})
    return tuning


def check_model(model: str) -> None:
    """Check that a model is written as `provider:model`, whether or not its key is set yet."""
    _split(model)


def _split(model: str) -> tuple[Provider, str]:
    prefix, _, name = model.partition(":")
    choices = (
        f"The providers are {', '.join(PROVIDERS)}. For any other OpenAI-compatible server, "
        "use openai-chat:MODEL with --base-url."
    )
    if not re.fullmatch(r"\S+", name) or not name.isprintable():
        raise BadInput(
            "invalid_model",
            f"{model!r} is not of the form provider:model, such as openai:gpt-6.1-terra.",
            choices,
        )
    if prefix not in PROVIDERS:
        raise BadInput("unknown_provider", f"There is no provider {prefix!r}.", choices)
    if PROVIDERS[prefix].is_gateway and "/" not in name:
        raise BadInput(
            "invalid_model",
            f"{name!r} does not name the model's maker.",
            f"Write {prefix}:MAKER/MODEL, such as {prefix}:openai/gpt-6.1-terra.",
        )
    return PROVIDERS[prefix], name


def _require_sdk(provider: Provider) -> None:
    extra = "anthropic" if provider.wire == "anthropic" else "openai"
    if importlib.util.find_spec(extra) is None:
        raise BadInput(
            "missing_extra",
            f"The {extra} package is not installed.",
            f"Run: pip install 'pydantic-ai-slim[{extra}]'",
        )


def _address(
    definition: AgentDefinition, provider: Provider, environment: Mapping[str, str]
) -> str:
    url = definition.base_url or environment.get(provider.url_variable or "") or provider.url
    if not url:
        raise BadInput(
            "invalid_setting",
            f"{definition.model} has no usual address, and {provider.url_variable} is not set.",
            f"Export {provider.url_variable}, as the address of your resource or region.",
        )
    try:
        AgentDefinition(name="address", base_url=url)
    except ValidationError:
        raise BadInput(
            "invalid_setting",
            f"{provider.url_variable} is not a plain address such as {provider.url or _OPENAI[0]}.",
            "Correct or unset it. It may hold no credential or query.",
        ) from None
    # People paste the address with or without the part that the SDK adds.
    url = re.sub(r"/(chat/completions|responses|messages)$", "", url.rstrip("/"))
    if provider.wire == "anthropic":
        return url.removesuffix("/v1")
    usual_path = {"ollama": "/v1", "azure": "/openai/v1", "aws": "/openai/v1"}.get(
        provider.vendor, ""
    )
    return url if urlsplit(url).path else url + usual_path


def _key(
    definition: AgentDefinition, provider: Provider, url: str, environment: Mapping[str, str]
) -> tuple[str | None, str | None]:
    """Return the variable that holds the key, and the key."""
    variables = provider.key_variables
    if definition.api_key_env:
        variables = (definition.api_key_env,)
    elif not any(same_server(url, each) for each in _servers_for_key(provider, environment)):
        # A key that happens to be exported does not go to a server that it was not issued for.
        return None, None
    for variable in variables:
        if key := environment.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise BadInput(
                    "invalid_key",
                    f"{variable} holds a space, a line break or a character outside ASCII.",
                    "Copy the key again, with nothing around it.",
                )
            return variable, key
    hosted = _host(provider.url) in (_host(url), "") and not _is_loopback(url)
    if definition.api_key_env or hosted:
        raise BadInput(
            "missing_key",
            f"{definition.model} needs a key, and {variables[0]} is not set.",
            f"Export {variables[0]}, or add it to .env.",
        )
    return None, None


def _servers_for_key(provider: Provider, environment: Mapping[str, str]) -> list[str]:
    """List where a provider's usual key may go: to it, or to the address in its variable."""
    issuer = "https://ollama.com" if provider.vendor == "ollama" else provider.url
    return [issuer, environment.get(provider.url_variable or "", issuer)]


def same_server(url: str, other: str) -> bool:
    """Return whether two addresses have the same scheme, host and port."""

    def origin(address: str) -> tuple[str, str | None, int]:
        parts = urlsplit(address)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

    try:
        return origin(url) == origin(other)
    except ValueError:
        return False


def _ollama_price(provider: Provider, name: str, url: str) -> Price | None:
    in_the_cloud = name.endswith((":cloud", "-cloud")) or _host(url).endswith("ollama.com")
    return Price(input=0, output=0) if provider.vendor == "ollama" and not in_the_cloud else None


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    """Return the proxy that the environment sets for an address. Loopback never has one."""

    def variable(prefix: str) -> str:
        name = f"{prefix}_proxy"
        return environment.get(name) or environment.get(name.upper(), "")

    parts = urlsplit(url)
    proxy = variable(parts.scheme) or variable("all")
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if not proxy or _is_loopback(url) or bypass(parts.netloc, {"no": variable("no")}):
        return None
    if "://" in proxy and not proxy.startswith(("http://", "https://")):
        raise BadInput(
            "invalid_setting",
            "Models can be reached only through an http:// or https:// proxy.",
            f"Set {parts.scheme.upper()}_PROXY to one, or add {parts.hostname} to NO_PROXY.",
        )
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    import httpx2  # Only a proxy needs it here, and commands start faster without it.

    try:
        httpx2.URL(proxy)
    except httpx2.InvalidURL:  # Its message may quote a part of the password.
        raise BadInput(
            "invalid_setting",
            "The proxy's address is not a valid URL.",
            f"Correct {parts.scheme.upper()}_PROXY or ALL_PROXY. Percent-encode any password.",
        ) from None
    return proxy


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _is_loopback(url: str) -> bool:
    host = _host(url).rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
