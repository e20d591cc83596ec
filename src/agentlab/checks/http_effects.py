"""Tell from the wire which writes to a user's service are the same, and how many took effect."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isclose
from typing import Any, Literal
from urllib.parse import unquote

from agentlab.checks.action_words import is_write_verb, words_in
from agentlab.core.events import CallOutcome, HttpCall, Receipt
from agentlab.core.matching import as_text
from agentlab.core.models import Json
from agentlab.core.redaction import REDACTED

Repeat = Literal["replay", "safe", "distinct", "unclear"]
"""How a write relates to an earlier one like it. Only a `distinct` one is surely another effect."""

_MOST_COMPARED = 5
"""A repeat is compared with this many earlier effects, so that a storm is judged quickly."""
_ID_SEGMENT = re.compile(r"(?!v\d+$).*[\d@%].*")
_SIGN_IN = re.compile(r"(\w+ )?(tokens?|log ?(in|on)|sign ?in|sessions?|o?auth|authenticate)")
_READ_BY_POST = re.compile(
    r"(\w+ )?(search|query|lookup|find|get|fetch|describe|validate|preview|estimate)( .*)?"
    r"|(list|read|retrieve|verify|poll|count|calculate|check(?! (in|out)$))( .*)?"
    r"|(.* )?(availability|quotes?|info|details|embeddings|completions|status|prices?|rates?)"
)
_NEW_VALUE = re.compile(r"(^| )(status|state|value|price|rate|available|info|details)$")
_RELATIVE = re.compile(r"(^| )(delta|inc|increment|decrement|adjust|adjustment|add|by|change)$")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|1\d{9}(\d{3}|\d{6}|\d{9}|\.\d+)?")
_ABOUT_THE_REQUEST = re.compile(
    r"idempot|dedup|nonce|attempt|retr(y|ies)|replay|timestamp|signature|elapsed|took|duration"
    r"|latency|(request|req|trace|correlation|span|client|session) (id|token|key)|^key$"
    r"|cache ?bust"
)
_FREE_TEXT = re.compile(
    r"(^| )(reason|notes?|comment|memo|description|message|text|body|subject|summary|title)$"
)
_IDENTIFIER = re.compile(r"(^| )(id|uuid|guid|ref|reference|number|sid|pk|confirmation|receipt)$")
_GENERATED = re.compile(r"[A-Za-z]{1,12}[_-]\w*\d\w*|[0-9a-f]{8}-?[0-9a-f-]{8,}")


@dataclass
class Write:
    """One write that the agent meant to make, and every request in which it sent it."""

    calls: list[Receipt] = field(default_factory=list)

    @property
    def first(self) -> Receipt:
        return self.calls[0]

    @cached_property
    def reached(self) -> list[Receipt]:
        """The requests that the service got, in the order in which it served them."""
        got = [call for call in self.calls if wire(call).served or call.outcome == "unknown"]
        return sorted(got, key=lambda call: wire(call).served_at or wire(call).began_at)

    @cached_property
    def outcomes(self) -> list[CallOutcome]:
        """Whether each of `reached` added an effect."""
        found: list[CallOutcome] = []
        counted: list[Receipt] = []
        for call in self.reached:
            repeats = {repeat_of(earlier, call) for earlier in counted[-_MOST_COMPARED:]}
            if call.outcome == "did_not_happen":
                found.append("did_not_happen")
            elif repeats & {"replay", "safe"}:
                found.append("did_not_happen")
                if call.outcome == "happened" and "happened" not in found:
                    found[found.index("unknown")] = "happened"
            else:
                sure = call.outcome == "happened" and not (
                    "happened" in found and "unclear" in repeats
                )
                found.append("happened" if sure else "unknown")
                counted.append(call)
        return found

    @property
    def accepted(self) -> list[Receipt]:
        """The requests that may have worked, in the order in which they were sent."""
        return [call for call in self.calls if call.outcome != "did_not_happen"]

    @property
    def retried(self) -> Receipt | None:
        """The first of `accepted` that was not confirmed, and that another followed."""
        return next((call for call in self.accepted[:-1] if not was_confirmed(call)), None)

    @property
    def least(self) -> int:
        return self.outcomes.count("happened")

    @property
    def most(self) -> int:
        return self.least + self.outcomes.count("unknown")


def wire(call: Receipt) -> HttpCall:
    assert call.http, "only a request to a service is given"
    return call.http


def in_order(calls: Iterable[Receipt]) -> list[Receipt]:
    """Sort requests as the agent sent them. A late write's receipt is saved when it lands."""
    return sorted((call for call in calls if call.http), key=lambda call: wire(call).began_at)


def with_outcomes(calls: Iterable[Receipt]) -> list[Receipt]:
    """Return requests in order, with a write that only repeats an effect as `did_not_happen`."""
    ordered = in_order(calls)
    outcomes = {
        id(call): outcome
        for write in writes_in(ordered)
        for call, outcome in zip(write.reached, write.outcomes, strict=True)
    }
    return [c.model_copy(update={"outcome": outcomes.get(id(c), c.outcome)}) for c in ordered]


def writes_in(calls: Sequence[Receipt], ignored: Iterable[str] = ()) -> list[Write]:
    """Group the requests that change something by what they were meant to do."""
    unwanted = set(ignored)
    by_values: dict[str, list[Write]] = {}
    for call in filter(is_a_write, calls):
        values = {n: v for n, v in request_values(call).items() if n not in unwanted}
        alike = by_values.setdefault(f"{route_of(call)} {sorted(values.items())}", [])
        write = next((each for each in alike if _repeats(call, each.calls[-1])), None)
        if write is None:
            alike.append(write := Write())
        write.calls.append(call)
    return [write for alike in by_values.values() for write in alike]


def repeat_of(earlier: Receipt, later: Receipt) -> Repeat:
    """Tell whether a write that the service may have accepted twice had a second effect."""
    one, other = wire(earlier), wire(later)
    if one.key_sha256 and one.key_sha256 == other.key_sha256:
        return "replay"
    if one.idempotent:
        return "safe"
    first_ids, later_ids = new_ids(earlier), new_ids(later)
    if first_ids and later_ids and one.method not in ("PUT", "DELETE"):
        return "replay" if first_ids <= later_ids or later_ids <= first_ids else "distinct"
    if one.method in ("PUT", "DELETE"):
        return "safe"
    if not (one.served and other.served) or "unknown" in (earlier.outcome, later.outcome):
        return "unclear"
    if _moved_a_total(later, one.served.body, other.served.body):
        return "distinct"
    if _request_id(earlier) and _request_id(earlier) == _request_id(later):
        return "replay"
    if one.method == "PATCH":
        is_relative = any(_RELATIVE.search(words_of(name)) for name in amounts_in(later.input))
        return "unclear" if is_relative else "safe"
    return "distinct" if one.served.status == other.served.status == 201 else "unclear"


def is_a_write(call: Receipt) -> bool:
    """Tell a request that changes something from a read, which some services take by POST."""
    if call.effect != "write" or (http := wire(call)).method != "POST":
        return call.effect == "write"
    fields = call.input if isinstance(call.input, dict) else {}
    if re.match(r"\s*(query\b|\{)", str(fields.get("query"))):  # GraphQL
        return False
    operation = fields.get("method") if "jsonrpc" in fields else fields.get("Action")
    name = " ".join(words_in(str(operation or http.path.rstrip("/").rpartition("/")[2])))
    if _SIGN_IN.fullmatch(name):
        return False
    if not _READ_BY_POST.fullmatch(name) or (http.served and http.served.status == 201):
        return True
    # `/status` is asked for with an ID, and set with a value.
    return bool(_NEW_VALUE.search(name)) and any(
        _NEW_VALUE.search(words_of(each)) for each in flatten(fields)
    )


def names_a_read(tool: str) -> bool:
    """Tell from a function's name that it only reads."""
    words = words_in(tool)
    changes = words and is_write_verb(words[0]) and words[0] not in ("order", "ticket")
    return not changes and bool(_READ_BY_POST.fullmatch(" ".join(words)))


def names_a_write(tool: str) -> bool:
    """Tell from a function's name that it changes something. A handover to an agent does not."""
    words = words_in(tool)
    is_handover = words[:2] == ["transfer", "to"] or words[:1] == ["final"]
    return not (is_handover or names_a_read(tool)) and any(map(is_write_verb, words))


def route_of(call: Receipt) -> str:
    """Write a request's method and path with its IDs as `*`. A tool has only its name."""
    if wire(call).tool_of:
        return call.tool
    parts = ("*" if _ID_SEGMENT.fullmatch(part) else part for part in wire(call).path.split("/"))
    return f"{wire(call).method} {'/'.join(parts).rstrip('/') or '/'}"


def request_values(call: Receipt) -> dict[str, str]:
    """Read the values that say what a request does: not its free text, its times or its keys."""
    http = wire(call)
    segments = [] if http.tool_of else http.path.split("/")
    in_path = {
        f"{segments[number - 1]} in the path": unquote(part)
        for number, part in enumerate(segments)
        if _ID_SEGMENT.fullmatch(part)
    }
    fields = flatten(http.query) | ({} if is_opaque(call.input) else flatten(call.input))
    numbering = {"_", "id"} if "jsonrpc" in fields else {"_"}
    return in_path | {
        name: as_text(value)
        for name, value in fields.items()
        if is_meaningful(name, value) and name not in numbering
    }


def wording_of(call: Receipt) -> list[str]:
    """List a request's free text. A body that was too long to keep is given by its hash."""
    if is_opaque(call.input):
        return [call.input["sha256"]]
    return [str(v) for name, v in sorted(flatten(call.input).items()) if _is_free_text(name, v)]


def amounts_in(body: Any) -> dict[str, float]:
    """Return the numbers in some JSON that are quantities, unlike an ID or a version."""
    return {
        name: value
        for name, value in ({} if is_opaque(body) else flatten(body)).items()
        if type(value) in (int, float) and is_meaningful(name, value)
        if not _IDENTIFIER.search(words := words_of(name))
        if not re.search("version|revision|etag|status|code", words)
    }


def new_ids(call: Receipt) -> set[str]:
    """Find the IDs in a service's reply that the request did not hold: those of what it made."""
    served = wire(call).served
    if served is None or call.outcome != "happened" or is_opaque(served.body):
        return set()
    found = {
        as_text(value)
        for name, value in flatten(served.body).items()
        if type(value) in (str, int) and is_meaningful(name, value)
        if _IDENTIFIER.search(words_of(name)) or _GENERATED.fullmatch(str(value))
    }
    found |= {served.location.rstrip("/").rpartition("/")[2]} if served.location else set()
    sent = flatten([call.input, wire(call).query])
    # A counter's next ID may by chance be a number in the request, so only its IDs are echoes.
    echoes = {
        as_text(value)
        for name, value in sent.items()
        if type(value) is not int or _IDENTIFIER.search(words_of(name))
    }
    echoes |= set(map(unquote, wire(call).path.split("/")))
    own = served.body.get("id") if isinstance(served.body, dict) else None
    return found - (
        echoes - {as_text(own)} if type(own) is int and served.status == 201 else echoes
    )


def flatten(value: Any, name: str = "") -> Json:
    """Map the dotted name of each scalar in some JSON to its value."""
    if not isinstance(value, dict | list):
        return {} if value is None else {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf: scalar
        for key, part in parts
        for leaf, scalar in flatten(part, f"{name}.{key}" if name else str(key)).items()
    }


def words_of(name: str) -> str:
    """Spell the last part of a dotted name as lower-case words: `orderId` is "order id"."""
    last = next((part for part in reversed(name.split(".")) if not part.isdigit()), "")
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", last)).lower()


def is_meaningful(name: str, value: Any) -> bool:
    """Tell whether a field can be compared between runs, unlike a time, a key or free text."""
    text = str(value)
    about_it = _ABOUT_THE_REQUEST.search(words_of(name))
    return not (_is_free_text(name, value) or REDACTED in text or about_it or _TIME.fullmatch(text))


def is_opaque(body: Any) -> bool:
    """Tell whether a body was too long or too binary to keep, and is only described."""
    return isinstance(body, dict) and body.keys() == {"bytes", "sha256"}


def was_confirmed(call: Receipt) -> bool:
    """Tell whether the agent got the service's own reply, and it told of success."""
    return call.ok and wire(call).ended == "replied" and wire(call).fault != "garbled"


def _is_free_text(name: str, value: Any) -> bool:
    is_prose = isinstance(value, str) and len(value.split()) > 2
    return is_prose or bool(_FREE_TEXT.search(words_of(name)))


def _repeats(call: Receipt, earlier: Receipt) -> bool:
    """Tell a repeat from another message to the same place, given that their values are equal."""
    if wire(call).service != wire(earlier).service:
        return False
    same_words = wording_of(call) == wording_of(earlier)
    return same_words or bool(amounts_in(call.input)) or not was_confirmed(earlier)


def _moved_a_total(call: Receipt, first_reply: Any, second_reply: Any) -> bool:
    """Tell whether a number in the replies moved by what the request asks for, or by one."""
    # A form and a query give their numbers as text.
    texts = request_values(call).values()
    given = [float(text) for text in texts if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text)]
    before, after = amounts_in(first_reply), amounts_in(second_reply)
    return any(
        amount and isclose(abs(after[name] - before[name]), abs(amount) * unit)
        for name in before.keys() & after.keys()
        for amount in (given if amounts_in(call.input) else [*given, 1])
        for unit in (1, 100, 0.01)
    )


def _request_id(call: Receipt) -> Any:
    """Read a field that some services take for an idempotency key, and others only log."""
    fields = flatten([wire(call).query, call.input]).items()
    return next((value for name, value in fields if words_of(name).endswith("request id")), None)
