"""Why an attempt brought no reply, whether to try again, and what the user should fix."""

import contextlib
import html
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from agentlab.agents.model.providers import Endpoint
from agentlab.contracts.errors import AgentFailure, HarnessFault, LabError

MISCONFIGURED = "model_misconfigured"
"""The code of a fault that every later run would meet too, such as a wrong key or model."""
UNAVAILABLE = "model_unavailable"
REJECTED = "model_rejected"
CONTEXT_OVERFLOW = "context_overflow"
LIMIT_REACHED = "limit_reached"

ATTEMPTS = 5
ATTEMPTS_TO_CONNECT = 3
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 120
MAX_MESSAGE_CHARACTERS = 600
REDACTED = "[redacted]"
# A shorter key is a placeholder such as "ollama", and a model may well write that word.
SHORTEST_SECRET = 12

_FULL = re.compile(
    r"(exceed|maximum|(greater|longer|larger) than).{0,40}context.(length|size|window|limit)"
    r"|context.(length|size|window|limit).{0,20}exceed|(prompt|input) (is )?too long"
    r"|reduce the length of the messages|maximum prompt length|input token count"
)
_UNPAID = re.compile(r"insufficient_quota|credit.balance|billing_hard_limit|spend_limit_exceeded")
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such|not a valid) model"
    r"|model \S+ (was |is )?(not found|does not exist)"
)
_CAP = re.compile(r"max_(completion_|output_)?tokens")
_NAMED_STATUSES = {
    "invalid_api_key": 401,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
}


@dataclass
class Failure(Exception):
    code: str
    message: str
    next_step: str
    status: int | None = None
    attempts: int = 1
    """How many attempts a failure of this kind deserves in all."""
    maybe_billed: bool = False
    retry_after: float | None = None

    def wait_after(self, attempt: int) -> float | None:
        """Seconds until the next attempt, or None to give up."""
        if attempt >= self.attempts:
            return None
        if self.retry_after is not None:
            return self.retry_after if self.retry_after <= LONGEST_WAIT_SECONDS else None
        # Jitter keeps concurrent runs from coming back together.
        return round(FIRST_WAIT_SECONDS * 2.0 ** (attempt - 1) * random.uniform(0.75, 1), 3)

    def as_error(self) -> LabError:
        kind = AgentFailure if self.code in (CONTEXT_OVERFLOW, LIMIT_REACHED) else HarnessFault
        return kind(self.code, self.message, self.next_step)


def under_lowered_cap(failure: Failure, cap: int) -> Failure:
    """Providers refuse a very small cap. When it is all that the run has left, the run is spent."""
    if failure.code != MISCONFIGURED or not _CAP.search(failure.message):
        return failure
    message = f"The run has {cap:,} output tokens left, which is too few. {failure.message}"
    return Failure(LIMIT_REACHED, message, "Raise the agent's [limits].", failure.status)


def unsendable(endpoint: Endpoint, error: Exception) -> Failure:
    message = f"No request to {endpoint.model} can be made: {_shown(endpoint, _describe(error))}"
    return Failure(MISCONFIGURED, message, "Correct `model` or [settings].")


def unreachable(endpoint: Endpoint, error: Exception) -> Failure:
    route = " through the proxy" if endpoint.proxy else ""
    ollama = endpoint.provider.vendor == "ollama"
    return Failure(
        UNAVAILABLE,
        f"Could not connect to {endpoint.url}{route}: {_shown(endpoint, _describe(error))}",
        "Start it with `ollama serve`." if ollama else "Start the server, or correct `base_url`.",
        attempts=ATTEMPTS_TO_CONNECT,
    )


def lost(endpoint: Endpoint, error: Exception) -> Failure:
    """The request went out, and no whole reply came back."""
    if isinstance(error, TimeoutError):
        what, fix = f"sent no reply within {endpoint.tuning.timeout:g} s.", "raise `timeout`"
    else:
        what, fix = f"broke off: {_shown(endpoint, _describe(error))}", "read the server's log"
    message, next_step = f"{endpoint.url} {what}", f"Try again later, or {fix}."
    return Failure(UNAVAILABLE, message, next_step, attempts=ATTEMPTS, maybe_billed=True)


def unreadable(endpoint: Endpoint, problem: str) -> Failure:
    """A reply that asking again would only pay for again."""
    return Failure(
        REJECTED,
        f"The reply from {endpoint.url} cannot be used: {_shown(endpoint, problem)}",
        f"Check that this server speaks the protocol of {endpoint.model}.",
        status=200,
        maybe_billed=True,
    )


def refusal(endpoint: Endpoint, status: int, headers: Mapping[str, str], said: Any) -> Failure:
    """Read an error, or a 200 that holds no reply. `said` is its JSON or its text."""
    meant = _meant_status(said) if status == 200 else status
    words = _shown(endpoint, _words(said) or "no reply and no reason")
    code, next_step = _diagnose(endpoint, meant, str(said)[:10_000].lower())
    return Failure(
        code,
        f"{endpoint.url} answered {status} for {endpoint.model}: {words}",
        next_step,
        status,
        attempts=ATTEMPTS if code == UNAVAILABLE else 1,
        # A gateway that gave up waiting does not know what the model behind it did.
        maybe_billed=meant in (200, 504, 524),
        retry_after=_retry_after(headers),
    )


def _diagnose(endpoint: Endpoint, status: int, text: str) -> tuple[str, str]:
    if status == 402 or _UNPAID.search(text):
        return MISCONFIGURED, "Add credit to the account, or raise its spending limit."
    if status == 413 or (status not in (401, 403, 429) and _FULL.search(text)):
        return CONTEXT_OVERFLOW, "Have the agent read less, or give the model a larger context."
    if status in (200, 408, 409, 425, 429) or status >= 500:
        return UNAVAILABLE, "Try again later."
    if status == 404 or _NO_MODEL.search(text):
        if endpoint.provider.vendor == "ollama":
            return MISCONFIGURED, f"Correct `model`, or run `ollama pull {endpoint.name}`."
        return MISCONFIGURED, (
            "Correct `model` or `base_url`. Most addresses end in /v1, and a server with only "
            "chat completions needs the provider openai-chat."
        )
    if status == 403 and "flagged" in text:
        return REJECTED, "The provider's moderation refused this conversation. Try another model."
    if status in (401, 403):
        if endpoint.key_variable:
            return MISCONFIGURED, f"Check the key in {endpoint.key_variable}."
        return MISCONFIGURED, "No key was sent. Name its variable in the agent's `api_key_env`."
    if status < 400 or status in (405, 407):
        return MISCONFIGURED, "Correct `base_url` or the proxy. Redirects are not followed."
    if _CAP.search(text):
        fix = "Lower `max_tokens` in [settings]"
        if endpoint.provider.wire == "chat":
            other = "max_completion_tokens" if endpoint.cap_field == "max_tokens" else "max_tokens"
            fix = f'In [settings], set max_tokens_field = "{other}", or lower `max_tokens`'
        return MISCONFIGURED, f"{fix}."
    if "tool_choice" in text:
        return MISCONFIGURED, 'In [settings], set tool_choice = "auto".'
    return REJECTED, "Check [settings], and that the model can call tools."


def _meant_status(said: Any) -> int:
    """The status that an error inside a 200 stands for; 200 if there is no error."""
    error = said.get("error") if isinstance(said, dict) else None
    if not isinstance(error, dict):
        return 500 if error else 200
    for name in (str(error.get("code")), str(error.get("type"))):
        if re.fullmatch(r"[45]\d\d", name):
            return int(name)
        if name in _NAMED_STATUSES:
            return _NAMED_STATUSES[name]
    return 500


def _words(said: Any) -> str:
    if isinstance(said, str):
        if not said.lstrip().startswith("<"):
            return said
        return html.unescape(re.sub(r"<[^<>]*>", " ", said[:20_000]))
    if isinstance(said, dict):
        # OpenRouter says only "Provider returned error", and keeps the reason in its metadata.
        fields = ("error", "message", "detail", "metadata", "raw")
        return " ".join(filter(None, (_words(said[name]) for name in fields if said.get(name))))
    return " ".join(str(item) for item in said) if isinstance(said, list) else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None


def _describe(error: Exception) -> str:
    """Without the password in a proxy's address, which the HTTP client quotes whole."""
    return re.sub(r"://.*@", "://", str(error)[:20_000]) or type(error).__name__


def _shown(endpoint: Endpoint, text: str) -> str:
    """One printable sentence, without the key: servers echo it whole, cut short or masked."""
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
