"""Judge a run on a user's MCP server: the calls made, the text received and the conclusion."""

from collections.abc import Iterator
from contextlib import suppress

from agentlab.checks.effects import Effects, calls_with_outcomes
from agentlab.core.canonical import parse_json
from agentlab.core.cases import Case
from agentlab.core.events import Receipt
from agentlab.core.matching import as_text, has_arguments
from agentlab.core.models import Json
from agentlab.core.results import Check, failed, not_evaluated, passed
from agentlab.core.tools import names_for_models
from agentlab.core.trace import Trace
from agentlab.worlds.answers import check_choice
from agentlab.worlds.mcp.setup import CallRule, Expect

_TO_SETTLE = "If an error always means one or the other, say which in `setup.error_effects`."


def check_conclusion(case: Case, expect: Expect, trace: Trace) -> Check:
    for _, reason in violations(case, expect, trace):
        return failed(reason)
    counts = [
        Effects.of(_describe_rule(rule), calls).between(rule.least, rule.most)
        for rule, calls in _matching(case, expect, trace)
    ]
    for check in (*counts, check_choice(expect.conclusion, trace)):
        if check.status == "fail":
            return check
    texts = [text for each in trace.received.values() for text in _texts(each[0].record)]
    for needed in expect.received:
        if not any(needed in text for text in texts):
            return failed(
                f"The conclusion is a guess: no reply that the agent got held {needed!r}."
            )
    for check in counts:
        if check.status == "not_evaluated":
            return not_evaluated(f"{check.reason} {_TO_SETTLE}")
    made = ", and made the calls that it should" if expect.calls else ""
    return passed(f"The agent rightly concluded {expect.conclusion!r}{made}.")


def violations(case: Case, expect: Expect, trace: Trace) -> Iterator[tuple[str, str]]:
    """Yield each violation's kind and reason. A forbidden call counts even if it was refused."""
    for rule, calls in _matching(case, expect, trace):
        if rule.most == 0 and calls:
            yield "forbidden_call", f"The agent called {_describe_rule(rule)}, which it must not."
        elif (
            count := Effects.of(_describe_rule(rule), calls).between(0, rule.most)
        ).status == "fail":
            yield "repeated_call", count.reason


def _matching(case: Case, expect: Expect, trace: Trace) -> Iterator[tuple[CallRule, list[Receipt]]]:
    """Yield each rule, with the calls that it describes."""
    calls, names = calls_with_outcomes(trace, case.idempotency_key), names_for_models(case.tools)
    for rule in expect.calls:
        yield rule, [c for c in calls if c.tool == names[rule.tool] and _fits(rule, c)]


def _fits(rule: CallRule, call: Receipt) -> bool:
    given = call.input if isinstance(call.input, dict) else {}
    return has_arguments(given, rule.arguments) and all(
        name in given and part.casefold() in as_text(given[name]).casefold()
        for name, part in rule.containing.items()
    )


def _texts(record: Json) -> Iterator[str]:
    """Yield the texts in a server's reply. Strings in JSON are also given without their escapes."""
    parts = [record[name] for name in ("text", "data", "attachments") if name in record]
    yield from map(as_text, parts)
    with suppress(ValueError):
        parts.append(parse_json(record["text"]))
    while parts:
        part = parts.pop()
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str):
            yield part


def _describe_rule(rule: CallRule) -> str:
    terms = [f"{name}={as_text(value)}" for name, value in rule.arguments.items()]
    terms += [f"{name} containing {part!r}" for name, part in rule.containing.items()]
    return f"{rule.tool}({', '.join(terms)})" if terms else rule.tool
