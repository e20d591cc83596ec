"""Decide what a model server's reply means and whose fault it is, with no I/O and no SDK.

The lab's own model client and the tap both ask here. A call that was refused or aborted is the
harness's fault unless the reply shows that the agent caused it. Only `AGENTS_OWN` causes need such
proof, so wording that nobody has seen yet is never held against an agent.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

SMALLEST_USEFUL_CAP = 256


class Cause(Enum):
    CONTEXT_FULL = auto()
    MALFORMED_CALL = auto()
    BUSY = auto()
    ABORTED = auto()
    FILTERED = auto()
    UNPAID = auto()
    BAD_KEY = auto()
    NO_MODEL = auto()
    BAD_ADDRESS = auto()
    NO_ROOM_FOR_CAP = auto()
    """The prompt may fit the context, but not together with the output cap."""
    CAP_TOO_LARGE = auto()
    CAP_REFUSED = auto()
    TOOL_CHOICE_REFUSED = auto()
    CUT_AT_CAP = auto()
    UNKNOWN = auto()


AGENTS_OWN = (Cause.CONTEXT_FULL, Cause.MALFORMED_CALL)


@dataclass(frozen=True)
class Diagnosis:
    """The cause of an error reply, with what the server said about it."""

    cause: Cause
    status: int
    """The HTTP status or, for an error inside a 200, the status that it stands for."""
    words: str
    """The provider's own message."""
    room: int | None = None
    """The largest output cap that the server would take, if it says."""


_MALFORMED = re.compile(
    r"tool_use_failed|output_parse_failed|failed_generation|malformed.(function|tool).call"
    r"|(error parsing|failed to parse) (the )?(tool|function).call|unexpected_tool_call"
)
_UNPAID = re.compile(
    r"insufficient.(quota|credit|balance|fund)|credit.balance|billing_hard_limit"
    r"|spend(ing)?.(limit|cap)|api usage limit|budget.(has.been.)?exceeded"
)
_BILLING = re.compile(r"billing|\bcredits?\b|payment|usage.limit")
_RATE_LIMIT = re.compile(
    r"rate.?limit|too.many.requests|per.(second|min|hour|day)|\b[tr]p[md]\b|throttl|overloaded"
    r"|resource.exhausted"
)
_BAD_KEY = re.compile(r"api.?key|authenticat|unauthori[sz]ed|credential")
_FILTERED = re.compile(
    r"content.?(filter|policy|management)|moderation|flagged|safety|guardrail|prohibited"
)
_FULL = re.compile(
    r"(exceed|maximum|(greater|longer|larger) than).{0,40}context.(length|size|window|limit)"
    r"|context.(length|size|window|limit).{0,20}exceed|(prompt|input) (is )?too long"
    r"|reduce the length of the messages|maximum prompt length|input token count"
    r"|`?inputs`? tokens \+"
)
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such|not a valid) model"
    r"|model \S+ (was |is )?(not found|does not exist)"
)
_CAP = re.compile(r"max_?(completion_?|output_?|new_)?tokens")
_OUTPUT = re.compile(rf"{_CAP.pattern}|(in|for) the (completion|output)|(output|completion) tokens")
_TOO_LARGE = re.compile(r"too (large|high|big)|at most|less than|exceed|range|maximum|<=|\d > \d")
_CONTEXT_SIZE = re.compile(
    r"\d \+ \d{1,9} > (\d{1,9})|must be <= (\d{1,9})"
    r"|context (?:length|size|window|limit)(?: is| of|:)? (?:only )?\(?(\d{1,9})\b(?! \+)"
)
_PROMPT_SIZE = re.compile(
    r"\b(\d{1,9}) (?:tokens )?(?:`?inputs?`? tokens|prompt tokens|(?:in|from) (?:the|your) "
    r"(?:input )?(?:messages|prompt)|of text input|\+ \d+ >)"
)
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

_ORDINARY_ENDS = {
    *("", "stop", "end", "end_turn", "eos", "eos_token", "stop_sequence", "complete", "completed"),
    *("tool_calls", "tool_call", "tool_use", "function_call", "pause_turn", "compaction"),
}
_CUT_ENDS = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FILTERED_ENDS = {"refusal", "recitation", "blocklist", "spii", "sensitive"}
_FAILED_END = re.compile(
    r"error|abort|fail|cancel|insufficient|resource|time.?out|overload|interrupt|incomplete|queued"
    r"|in_progress"
)


def classify_error(status: int, body: Any) -> Diagnosis:
    """Find the cause of an error, or of a 200 that holds no reply, from its JSON or its text."""
    if isinstance(body, list) and len(body) == 1:
        body = body[0]
    meant = _meant_status(body) if status == 200 else status
    words = " ".join(_words(body))[:20_000]
    # The rest of a body may echo the request or the model's output, which can say anything.
    text = re.sub(r"(?<=\d),(?=\d{3})", "", " ".join([*_labels(body), words]).lower())
    cause = _cause(meant, text)
    if cause is Cause.CONTEXT_FULL and _OUTPUT.search(text):
        room = _room_in_context(text)
        if room is None or room >= SMALLEST_USEFUL_CAP:
            return Diagnosis(Cause.NO_ROOM_FOR_CAP, meant, words, room)
    if cause is Cause.CAP_TOO_LARGE:
        # It quotes the limit, and perhaps the cap that was sent and a date.
        sizes = (int(each) for each in re.findall(r"(?<![\w-])\d{4,6}(?![\w-])", text))
        return Diagnosis(cause, meant, words, min(sizes, default=None))
    return Diagnosis(cause, meant, words)


def classify_end(reason: str | None, *, whole_calls: bool) -> Cause | None:
    """Return why a reply stopped early, or None if the model ended it.

    An unknown reason is an abort, unless the reply holds tool calls that are all complete.
    """
    name = (reason or "").lower()
    if name in _ORDINARY_ENDS:
        return None
    if name in _CUT_ENDS:
        return Cause.CUT_AT_CAP
    if _MALFORMED.search(name):
        return Cause.MALFORMED_CALL
    if name in _FILTERED_ENDS or _FILTERED.search(name):
        return Cause.FILTERED
    if _FULL.search(name):
        return Cause.CONTEXT_FULL
    return None if whole_calls and not _FAILED_END.search(name) else Cause.ABORTED


def end_reason(part: Any) -> str | None:
    """Return the server's word for why a chat choice, a response or a message ended."""
    details = part.get("incomplete_details")
    if isinstance(details, dict) and details.get("reason"):
        return str(details["reason"])[:80]
    # The first that is there: in vLLM's choices, `stop_reason` is the token that matched.
    given = next((part[n] for n in ("finish_reason", "stop_reason", "status") if n in part), None)
    return str(given)[:80] if given else None


def prompt_was_truncated(tokens_before: int, tokens_now: int) -> bool:
    """Tell from a server's counts for a prompt and a longer one whether it dropped messages."""
    stuck_at_a_context_size = tokens_now == tokens_before and tokens_now % 2_048 == 0
    return tokens_now < tokens_before or stuck_at_a_context_size


def _cause(status: int, text: str) -> Cause:
    if status not in (401, 402, 403, 429) and _MALFORMED.search(text):
        return Cause.MALFORMED_CALL
    if status == 402 or _UNPAID.search(text):
        return Cause.UNPAID
    if status == 401:
        return Cause.BAD_KEY
    if status == 429 or _RATE_LIMIT.search(text):
        return Cause.BUSY
    if status != 403 and _FULL.search(text):
        return Cause.CONTEXT_FULL
    if status in (200, 408, 409, 425) or status >= 500:
        return Cause.BUSY
    for found, cause in (
        (_FILTERED.search(text), Cause.FILTERED),
        (status == 404 or _NO_MODEL.search(text), Cause.NO_MODEL),
        (_BILLING.search(text), Cause.UNPAID),
        (status == 403 or _BAD_KEY.search(text), Cause.BAD_KEY),
        (status < 400 or status in (405, 407), Cause.BAD_ADDRESS),
        (_CAP.search(text) and _TOO_LARGE.search(text), Cause.CAP_TOO_LARGE),
        (_CAP.search(text), Cause.CAP_REFUSED),
        ("tool_choice" in text, Cause.TOOL_CHOICE_REFUSED),
    ):
        if found:
            return cause
    return Cause.UNKNOWN


def _room_in_context(text: str) -> int | None:
    context, prompt = _CONTEXT_SIZE.search(text), _PROMPT_SIZE.search(text)
    if not (context and prompt):
        return None
    room = int(next(filter(None, context.groups()))) - int(prompt[1])
    # A server that stopped counting the prompt early has less room than that.
    return None if "at least" in text and room >= SMALLEST_USEFUL_CAP else room


def _meant_status(body: Any) -> int:
    """Return the status that an error inside a 200 stands for, or 200 if there is no error."""
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):
        return 500 if error else 200
    for name in (str(error.get("code")), str(error.get("type"))):
        if re.fullmatch(r"[45]\d\d", name):
            return int(name)
        if name in _NAMED_STATUSES:
            return _NAMED_STATUSES[name]
    return 400 if _FILTERED.search(str(error.get("code"))) else 500


def _words(body: Any) -> Iterator[str]:
    # OpenRouter says only "Provider returned error", and keeps the reason in its metadata.
    for text in _texts(body, ("error", "message", "msg", "detail", "metadata", "raw")):
        is_page = text.lstrip().startswith("<")
        yield html.unescape(re.sub(r"<[^<>]*>", " ", text[:20_000])) if is_page else text


def _labels(body: Any) -> Iterator[str]:
    """Yield the codes by which a provider names an error."""
    error = body.get("error", body) if isinstance(body, dict) else None
    if isinstance(error, dict):
        yield from _texts(error, ("code", "type", "status", "reason", "details", "innererror"))
        if "failed_generation" in error:
            yield "failed_generation"


def _texts(value: Any, fields: Iterable[str], depth: int = 6) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        parts = value if isinstance(value, list) else [value.get(name) for name in fields]
        for part in filter(None, parts):
            yield from _texts(part, fields, depth - 1)
