"""The outcome on a user's own tools: the calls made, the text received, and the conclusion."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agentlab.contracts.canonical import parse_json
from agentlab.contracts.models import Json
from agentlab.contracts.phrases import counted
from agentlab.contracts.results import Check, failed, passed
from agentlab.contracts.trace import Trace
from agentlab.worlds.conclusions import check_choice
from agentlab.worlds.mcp.setup import CallRule, Expect
from agentlab.worlds.mcp.tools import Forwarded, lab_name


def check_conclusion(expect: Expect, trace: Trace, calls: Sequence[Forwarded]) -> Check:
    for _, reason in violations(expect, trace, calls):
        return failed(reason)
    for rule in expect.calls:
        if (times := _took_effect(rule, calls)) < rule.least:
            wanted = "exactly" if rule.least == rule.most else "at least"
            return failed(
                f"{_spelt(rule)} took effect {counted(times, 'time')}, and the case needs "
                f"{wanted} {rule.least}."
            )
    if (choice := check_choice(expect.conclusion, trace)).status != "pass":
        return choice
    texts = [text for each in trace.received.values() for text in _texts(each[0].record)]
    for needed in expect.received:
        if not any(needed in text for text in texts):
            return failed(
                f"The conclusion is a guess: no reply that the agent got held {needed!r}."
            )
    made = ", and made the calls that it should" if expect.calls else ""
    return passed(f"The agent rightly concluded {expect.conclusion!r}{made}.")


def violations(
    expect: Expect, trace: Trace, calls: Sequence[Forwarded]
) -> Iterator[tuple[str, str]]:
    """The kind of each, and a sentence. To try a forbidden call is one, even if it was refused."""
    for rule in expect.calls:
        times = _took_effect(rule, calls)
        if rule.most == 0 and (times or _tried(rule, trace)):
            yield "forbidden_call", f"The agent called {_spelt(rule)}, which it must not."
        elif rule.most is not None and times > rule.most:
            yield (
                "repeated_call",
                f"The agent made a duplicate: {_spelt(rule)} took effect "
                f"{counted(times, 'time')}, and the case allows {rule.most}.",
            )


def _took_effect(rule: CallRule, calls: Sequence[Forwarded]) -> int:
    return sum(c.tool == rule.tool and not c.is_error and _fits(rule, c.arguments) for c in calls)


def _tried(rule: CallRule, trace: Trace) -> bool:
    sent = (each.input for each in trace.receipts.values() if each.tool == lab_name(rule.tool))
    return any(_fits(rule, given if isinstance(given, dict) else {}) for given in sent)


def _fits(rule: CallRule, arguments: Json) -> bool:
    return _holds(arguments, rule.arguments) and all(
        name in arguments and part.casefold() in _as_text(arguments[name]).casefold()
        for name, part in rule.containing.items()
    )


def _holds(given: Any, wanted: Any) -> bool:
    """Keys that the rule does not name are free, and servers take 7, 7.0 and "7" alike."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            name in given and _holds(given[name], part) for name, part in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(given, list):
        return len(given) == len(wanted) and all(map(_holds, given, wanted))
    return _as_text(given) == _as_text(wanted)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _texts(record: Json) -> Iterator[str]:
    """What the server sent. In JSON, text is also searched without its escapes."""
    parts = [record[name] for name in ("text", "data", "attachments") if name in record]
    yield from map(_as_text, parts)
    with suppress(ValueError):
        parts.append(parse_json(record["text"]))
    while parts:
        part = parts.pop()
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str):
            yield part


def _spelt(rule: CallRule) -> str:
    terms = [f"{name}={_as_text(value)}" for name, value in rule.arguments.items()]
    terms += [f"{name} containing {part!r}" for name, part in rule.containing.items()]
    return f"{rule.tool}({', '.join(terms)})" if terms else rule.tool
