"""Describe a failed attempt at a model call: its message, whether to retry, and what to fix."""

import contextlib
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from agentlab.core.errors import AgentFailure, HarnessFault, LabError
from agentlab.llm.classify import AGENTS_OWN, Cause, classify_error
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Endpoint

MISCONFIGURED = "model_misconfigured"
"""The code of a fault that every later run would meet too, such as a wrong key or model."""
UNAVAILABLE = "model_unavailable"
REJECTED = "model_rejected"
FILTERED = "content_filter"
OUTPUT_CAP = "output_cap"
TRUNCATED = "context_truncated"
HARNESS_FAULTS = (MISCONFIGURED, UNAVAILABLE, REJECTED, FILTERED, OUTPUT_CAP, TRUNCATED)
CONTEXT_OVERFLOW = "context_overflow"
MALFORMED_CALL = "malformed_call"
LIMIT_REACHED = "limit_reached"

ATTEMPTS = 9
"""Attempts at a busy server. The waits add up to over a minute, as most rate limits need."""
ATTEMPTS_IF_BILLED = 5
ATTEMPTS_TO_CONNECT = 3
FIRST_WAIT_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_WAIT_SECONDS = 120
MOST_WAITED_SECONDS = 600
MAX_MESSAGE_CHARACTERS = 600
REDACTED = "[redacted]"
# A shorter key is a placeholder such as "ollama", and a model may well write that word.
SHORTEST_SECRET = 12

_CODES = {
    Cause.CONTEXT_FULL: CONTEXT_OVERFLOW,
    Cause.MALFORMED_CALL: MALFORMED_CALL,
    Cause.BUSY: UNAVAILABLE,
    Cause.ABORTED: UNAVAILABLE,
    Cause.FILTERED: FILTERED,
    Cause.CUT_AT_CAP: OUTPUT_CAP,
    Cause.NO_ROOM_FOR_CAP: REJECTED,
    Cause.UNKNOWN: REJECTED,
}
_NEXT_STEPS = {
    Cause.CONTEXT_FULL: "Have the agent read less, or give the model a larger context.",
    Cause.MALFORMED_CALL: "Choose a model that calls tools more reliably.",
    Cause.BUSY: "Try again later.",
    Cause.ABORTED: "Try again later.",
    Cause.FILTERED: "Relax the provider's content filter, or try another model.",
    Cause.UNPAID: "Add credit to the account, or raise its spending limit.",
    Cause.BAD_ADDRESS: "Correct `base_url` or the proxy. Redirects are not followed.",
    Cause.NO_ROOM_FOR_CAP: "Lower `max_tokens`, or give the model a larger context.",
    Cause.CAP_TOO_LARGE: "Lower `max_tokens` in [settings].",
    Cause.CAP_REFUSED: "Correct `max_tokens` in [settings].",
    Cause.TOOL_CHOICE_REFUSED: 'In [settings], set tool_choice = "auto".',
    Cause.CUT_AT_CAP: "Set `max_tokens`, or give the model a larger context.",
    Cause.UNKNOWN: "Check [settings], and that the model can call tools.",
}
_ENDS = {
    Cause.CONTEXT_FULL: "The context filled up during",
    Cause.MALFORMED_CALL: "The model wrote a malformed tool call in",
    Cause.FILTERED: "The provider's content filter stopped",
    Cause.CUT_AT_CAP: "An output cap that the agent did not set cut off",
    Cause.ABORTED: "The provider aborted",
}


@dataclass
class Failure(Exception):
    """One failed attempt at a model call."""

    code: str
    message: str
    next_step: str
    status: int | None = None
    attempts: int = 1
    """How many attempts a failure of this kind deserves in all."""
    maybe_billed: bool = False
    retry_after: float | None = None
    cause: Cause = Cause.UNKNOWN
    room: int | None = None
    """The largest output cap that the server would take, if it said."""
    tokens: Tokens | None = None
    """The tokens that the attempt used, if the server said."""

    def wait_after(self, attempt: int) -> float | None:
        """Return the seconds until the next attempt, or None to give up."""
        if attempt >= self.attempts:
            return None
        longest = min(FIRST_WAIT_SECONDS * 2.0 ** (attempt - 1), LONGEST_BACKOFF_SECONDS)
        # Jitter keeps concurrent runs from coming back together.
        backoff = round(longest * random.uniform(0.75, 1), 3)
        if (asked := self.retry_after) is None:
            return backoff
        if asked > LONGEST_WAIT_SECONDS or asked * attempt > MOST_WAITED_SECONDS:
            return None
        # A server that keeps asking for one second is guessing, so it gets the backoff too.
        return max(asked, backoff) if asked >= 1 and attempt > 3 else asked

    def as_error(self) -> LabError:
        by_agent = self.cause in AGENTS_OWN or self.code == LIMIT_REACHED
        return (AgentFailure if by_agent else HarnessFault)(self.code, self.message, self.next_step)


def under_lowered_cap(failure: Failure, cap: int) -> Failure:
    """Report a spent run if the server refused the very small cap that the run has left."""
    if failure.cause is not Cause.CAP_REFUSED:
        return failure
    message = f"The run has {cap:,} output tokens left, which is too few. {failure.message}"
    return Failure(LIMIT_REACHED, message, "Raise the agent's [limits].", failure.status)


def unsendable(endpoint: Endpoint, error: Exception) -> Failure:
    """Describe a request that the SDK could not build."""
    message = (
        f"No request to {endpoint.model} can be made: {_safe_sentence(endpoint, _describe(error))}"
    )
    return Failure(MISCONFIGURED, message, "Correct `model` or [settings].")


def from_network_error(endpoint: Endpoint, error: Exception) -> Failure:
    """Explain an error of the HTTP client, by whether the request may have reached the server."""
    import httpx2  # The commands that only need this module's codes start faster without it.

    if isinstance(error, httpx2.ProxyError):
        status = str(error).partition(" ")[0]
        return _unreachable(endpoint, ConnectionError(f"it answered {status}"))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return _unreachable(endpoint, error)
    if str(error).startswith("illegal status line"):
        return unreadable(endpoint, f"it is not HTTP: {error}")
    return lost(endpoint, TimeoutError() if isinstance(error, httpx2.TimeoutException) else error)


def _unreachable(endpoint: Endpoint, error: Exception) -> Failure:
    route = " through the proxy" if endpoint.proxy else ""
    ollama = endpoint.provider.vendor == "ollama"
    return Failure(
        UNAVAILABLE,
        f"Could not connect to {endpoint.url}{route}: {_safe_sentence(endpoint, _describe(error))}",
        "Start it with `ollama serve`." if ollama else "Start the server, or correct `base_url`.",
        attempts=ATTEMPTS_TO_CONNECT,
    )


def lost(endpoint: Endpoint, error: Exception) -> Failure:
    """Describe a request that was sent and got no whole reply."""
    if isinstance(error, TimeoutError):
        what, fix = f"sent no reply within {endpoint.tuning.timeout:g} s.", "raise `timeout`"
    else:
        what, fix = (
            f"broke off: {_safe_sentence(endpoint, _describe(error))}",
            "read the server's log",
        )
    message, next_step = f"{endpoint.url} {what}", f"Try again later, or {fix}."
    return Failure(UNAVAILABLE, message, next_step, attempts=ATTEMPTS_IF_BILLED, maybe_billed=True)


def unreadable(endpoint: Endpoint, problem: str) -> Failure:
    """Describe an unusable reply. It is not retried, since that would only pay for it again."""
    return Failure(
        REJECTED,
        f"The reply from {endpoint.url} cannot be used: {_safe_sentence(endpoint, problem)}",
        f"Check that this server speaks the protocol of {endpoint.model}.",
        status=200,
        maybe_billed=True,
    )


def refusal(endpoint: Endpoint, status: int, headers: Mapping[str, str], said: Any) -> Failure:
    """Describe an error, or a 200 that holds no reply. `said` is its JSON or its text."""
    found = classify_error(status, said)
    words = _safe_sentence(endpoint, found.words or "no reply and no reason")
    by = " from its content filter" if found.cause is Cause.FILTERED else ""
    return Failure(
        _CODES.get(found.cause, MISCONFIGURED),
        f"{endpoint.url} answered {status}{by} for {endpoint.model}: {words}",
        _next_step(endpoint, found.cause),
        status,
        attempts=ATTEMPTS if found.cause is Cause.BUSY else 1,
        # A gateway that gave up waiting does not know what the model behind it did.
        maybe_billed=found.status in (200, 504, 524),
        retry_after=_retry_after(headers),
        cause=found.cause,
        room=found.room,
    )


def ended_early(
    endpoint: Endpoint, cause: Cause, reason: str | None, tokens: Tokens | None
) -> Failure:
    """Describe a reply that the model did not finish. `reason` is the server's word for why."""
    where = f"the reply of {endpoint.model} at {endpoint.url}"
    return Failure(
        _CODES[cause],
        f"{_ENDS[cause]} {where}: {_safe_sentence(endpoint, reason or 'no reason')}",
        _NEXT_STEPS[cause],
        status=200,
        attempts=ATTEMPTS_IF_BILLED if cause is Cause.ABORTED else 1,
        maybe_billed=tokens is None,
        cause=cause,
        tokens=tokens,
    )


def truncated(endpoint: Endpoint, tokens_before: int, tokens_now: int) -> Failure:
    """Describe a server that silently dropped messages from the prompt."""
    return Failure(
        TRUNCATED,
        f"{endpoint.url} counted {tokens_now:,} prompt tokens for {endpoint.model}, after "
        f"{tokens_before:,} for a shorter prompt. Its context size is too small, so it dropped "
        "messages without saying so.",
        "Raise the server's context size. For Ollama: OLLAMA_CONTEXT_LENGTH=32768 ollama serve",
    )


def _next_step(endpoint: Endpoint, cause: Cause) -> str:
    if cause is Cause.NO_MODEL:
        if endpoint.provider.vendor == "ollama":
            return f"Correct `model`, or run `ollama pull {endpoint.name}`."
        return (
            "Correct `model` or `base_url`. Most addresses end in /v1, and a server with only "
            "chat completions needs the provider openai-chat."
        )
    if cause is Cause.BAD_KEY:
        if endpoint.key_variable:
            return f"Check the key in {endpoint.key_variable}."
        return "No key was sent. Name its variable in the agent's `api_key_env`."
    if cause is Cause.CAP_REFUSED and endpoint.provider.wire == "chat":
        other = "max_completion_tokens" if endpoint.cap_field == "max_tokens" else "max_tokens"
        return f'In [settings], set max_tokens_field = "{other}", or lower `max_tokens`.'
    return _NEXT_STEPS[cause]


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None


def _describe(error: Exception) -> str:
    """Return an error's text without the password of any proxy address that it quotes."""
    return re.sub(r"://.*@", "://", str(error)[:20_000]) or type(error).__name__


def _safe_sentence(endpoint: Endpoint, text: str) -> str:
    """Make text one printable sentence without the key, which servers echo whole, cut or masked."""
    key = endpoint.key or ""
    pieces = {key[start : start + 8] for start in range(len(key) - 7)}

    def hide(match: re.Match[str]) -> str:
        word = match.group()
        masked = re.search(r"\w(\*{3,}|\.{3}|…)\w", word)
        echoed = word.rstrip(".") == key or any(piece in word for piece in pieces)
        return REDACTED if key and (masked or echoed) else word

    text = text.replace(key, REDACTED) if pieces else text
    text = " ".join("".join(c if c.isprintable() else " " for c in text[:20_000]).split())
    text = re.sub(r"[\w.*%+/~…-]+", hide, text)
    if len(text) > MAX_MESSAGE_CHARACTERS:
        return f"{text[:MAX_MESSAGE_CHARACTERS]}…"
    return text if text.endswith((".", "!", "?")) else f"{text}."
