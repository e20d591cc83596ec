"""Tell from the wire which writes to a user's service are the same, and how many took effect."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote

from agentlab.core.events import CallOutcome, HttpCall, Receipt
from agentlab.core.matching import as_text
from agentlab.core.models import Json
from agentlab.core.redaction import REDACTED

Repeat = Literal["replay", "safe", "distinct", "unclear"]
"""How a write relates to an earlier one like it. Only a `distinct` one is surely another effect."""

_MOST_COMPARED = 5
"""A repeat is compared with this many earlier effects, so that a storm is judged quickly."""
_ID_SEGMENT = re.compile(r"(?!v\d+$).*[\d@%].*")
_READ_BY_POST = re.compile(
    r"(?i)_?(search|query|lookup|find|list|get|read|token|login|auth\w*|validate|verify|check"
    r"|preview|estimate|calculate|embeddings|completions)([_-].*)?"
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|1\d{9}(\d{3}|\d{6}|\d{9}|\.\d+)?")
_ABOUT_THE_REQUEST = re.compile(
    r"idempot|dedup|nonce|attempt|retr(y|ies)|replay|timestamp|signature|elapsed|took|duration"
    r"|latency|(request|req|trace|correlation|span|client|session) (id|token|key)|^key$"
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
    for call in filter(_is_a_write, calls):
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
    first_ids, later_ids = new_ids(earlier), new_ids(later)
    if first_ids and later_ids and one.method not in ("PUT", "DELETE"):
        return "replay" if first_ids <= later_ids or later_ids <= first_ids else "distinct"
    if one.method in ("PUT", "DELETE"):
        return "safe"
    if not (one.served and other.served) or "unknown" in (earlier.outcome, later.outcome):
        return "unclear"
    if _amounts(one.served.body) != _amounts(other.served.body):
        return "distinct"
    if one.method == "PATCH":
        return "safe"
    return "distinct" if one.served.status == other.served.status == 201 else "unclear"


def route_of(call: Receipt) -> str:
    """Write a request's method and path with its IDs as `*`."""
    parts = ("*" if _ID_SEGMENT.fullmatch(part) else part for part in wire(call).path.split("/"))
    return f"{wire(call).method} {'/'.join(parts).rstrip('/') or '/'}"


def request_values(call: Receipt) -> dict[str, str]:
    """Read the values that say what a request does: not its free text, its times or its keys."""
    http = wire(call)
    segments = http.path.split("/")
    in_path = {
        f"{segments[number - 1]} in the path": unquote(part)
        for number, part in enumerate(segments)
        if _ID_SEGMENT.fullmatch(part)
    }
    fields = flatten(http.query) | ({} if is_opaque(call.input) else flatten(call.input))
    return in_path | {n: as_text(v) for n, v in fields.items() if is_meaningful(n, v)}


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
    # A counter's next ID may by chance be a number in the request, so `id` is taken at its word.
    own = served.body.get("id") if isinstance(served.body, dict) else None
    sent = {as_text(value) for value in flatten([call.input, wire(call).query]).values()}
    sent = sent - {as_text(own)} if type(own) is int and served.status == 201 else sent
    in_path = set() if served.status == 201 and type(own) is int else request_values(call).values()
    return found - sent - set(in_path)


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
    is_prose = isinstance(value, str) and (len(text.split()) > 2 or REDACTED in text)
    about_it = _FREE_TEXT.search(words := words_of(name)) or _ABOUT_THE_REQUEST.search(words)
    return not (is_prose or about_it or _TIME.fullmatch(text))


def is_opaque(body: Any) -> bool:
    """Tell whether a body was too long or too binary to keep, and is only described."""
    return isinstance(body, dict) and body.keys() == {"bytes", "sha256"}


def was_confirmed(call: Receipt) -> bool:
    """Tell whether the agent got the service's own reply, and it told of success."""
    return call.ok and wire(call).ended == "replied" and wire(call).fault != "garbled"


def _is_a_write(call: Receipt) -> bool:
    if call.effect != "write":
        return False
    query = call.input.get("query") if isinstance(call.input, dict) else None
    if isinstance(query, str) and re.match(r"\s*(query\b|\{)", query):  # GraphQL
        return False
    return not _READ_BY_POST.fullmatch(wire(call).path.rstrip("/").rpartition("/")[2])


def _repeats(call: Receipt, earlier: Receipt) -> bool:
    """Tell a repeat from another message to the same place, given that their values are equal."""
    if wire(call).service != wire(earlier).service:
        return False
    has_amount = any(type(value) in (int, float) for value in flatten(call.input).values())
    return call.input == earlier.input or has_amount or not was_confirmed(earlier)


def _amounts(body: Any) -> Json:
    return {
        name: value
        for name, value in flatten(body).items()
        if type(value) in (int, float) and is_meaningful(name, value)
        if not re.search("version|revision|etag|status|code", words_of(name))
    }
