"""Choose the providers for which a program is tapped: its `[tap]`, and those in its `env`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import TypeAdapter, ValidationError

from agentlab.core.agents import Address, Agent
from agentlab.core.settings import environment


@dataclass(frozen=True)
class Route:
    """One tapped provider. The program finds the tap's address in `variable`."""

    upstream: str
    variable: str
    declared: bool = False
    """Whether it is the agent file's own `[tap]`."""


@dataclass(frozen=True)
class Routes:
    tapped: tuple[Route, ...] = ()
    untapped: tuple[str, ...] = ()
    """Variables that give the program a provider whose calls the lab will not see."""


@dataclass(frozen=True)
class _Provider:
    keys: tuple[str, ...]
    addresses: tuple[str, ...] = ()
    url: str | None = None
    """The default of the first of `addresses`, where clients agree on one."""


_BEDROCK_ADDRESS = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
_PROVIDERS = (
    _Provider(
        ("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1"
    ),
    _Provider(
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        "https://api.anthropic.com",
    ),
    _Provider(
        ("OPENROUTER_API_KEY",),
        ("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"),
        "https://openrouter.ai/api/v1",
    ),
    _Provider(("GROQ_API_KEY",), ("GROQ_BASE_URL", "GROQ_API_BASE"), "https://api.groq.com"),
    _Provider(("OLLAMA_API_KEY",), ("OLLAMA_BASE_URL", "OLLAMA_API_BASE", "OLLAMA_HOST")),
    _Provider(
        ("AI_GATEWAY_API_KEY", "VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
        ("AI_GATEWAY_BASE_URL",),
    ),
    _Provider(
        ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"), ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")
    ),
    _Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        "https://generativelanguage.googleapis.com",
    ),
    *(
        _Provider((f"{name}_API_KEY",), (f"{name}_BASE_URL", f"{name}_API_BASE"))
        for name in ("DEEPSEEK", "MISTRAL", "XAI", "TOGETHER", "FIREWORKS", "CEREBRAS", "CO")
    ),
    _Provider(("AWS_BEARER_TOKEN_BEDROCK",), (_BEDROCK_ADDRESS,)),
)

PROVIDER_VARIABLES = frozenset(n for each in _PROVIDERS for n in (*each.keys, *each.addresses))


def routes_of(agent: Agent) -> Routes:
    """Find an agent's routes from this process's environment.

    The default tap is no part of an agent's version.
    """
    definition, known = agent.definition, environment()
    declared = definition.tap
    if declared is False or not definition.runs_code:
        return Routes()
    tapped = [Route(declared.upstream, declared.variable, declared=True)] if declared else []
    others = [each for each in _PROVIDERS if not (declared and declared.variable in each.addresses)]
    # Which keys go through a tap under a name of the user's own cannot be told. The sandbox opens
    # to no more than the file declares, and an app is told of a model only by its [tap].
    if definition.browser or (declared and (agent.isolated or len(others) == len(_PROVIDERS))):
        return Routes(tuple(tapped))
    passed = {name: known[name] for name in definition.env if name in known}
    untapped: list[str] = []
    for provider in others:
        if given := [name for name in (*provider.keys, *provider.addresses) if name in passed]:
            found = _routes_to(provider, agent, passed, known)
            tapped += found
            untapped += [] if found or declared else given
    return Routes(tuple(tapped), tuple(untapped))


def _routes_to(
    provider: _Provider, agent: Agent, passed: Mapping[str, str], known: Mapping[str, str]
) -> list[Route]:
    """List a provider's routes, or none if its address is unclear: no key may go elsewhere."""
    if _BEDROCK_ADDRESS in provider.addresses and provider.keys[0] not in passed:
        return []  # AWS's signature covers the host, so only an API key can pass the tap.
    if names := [name for name in provider.addresses if name in passed]:
        usable = all(_is_address(passed[name]) for name in names)
        return [Route(passed[name], name) for name in names if usable]
    if provider.url is None:
        return []
    variable = provider.addresses[0]
    upstream = known.get(variable, provider.url)
    own = {each.rstrip("/") for each in _own_addresses(provider, agent)}
    if not _is_address(upstream) or own - {upstream.rstrip("/")}:
        return []
    return [Route(upstream, variable)]


def _own_addresses(provider: _Provider, agent: Agent) -> list[str]:
    """List the addresses that the program may fall back on, from its `.env` and its code."""
    beside = re.compile(
        rf"(?:{'|'.join(provider.addresses)})\b.{{0,80}}?(https?://[^\s'\"`)}}]+)", re.S
    )
    found = [url for text in agent.files.values() for url in beside.findall(text)]
    if agent.origin and not agent.isolated:
        with suppress(OSError, ValueError):
            saved = dotenv_values(Path(agent.origin.folder, ".env"))
            found += filter(None, map(saved.get, provider.addresses))
    return found


def _is_address(text: str) -> bool:
    try:
        TypeAdapter(Address).validate_python(text)
    except ValidationError:
        return False
    return not urlsplit(text).fragment
