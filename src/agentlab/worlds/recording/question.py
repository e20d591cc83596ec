"""A user's own question about a capture: find its facts, judge an answer and derive controls."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.captures.filters import (
    NONE,
    LogGroup,
    RequestGroup,
    lines_with,
    passes,
    requests_with,
)
from agentlab.captures.folder import Capture
from agentlab.captures.index import Filter, Index
from agentlab.captures.paging import oversized_in
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted, listed
from agentlab.core.results import Check, Fact, Found, Requirement, failed, passed
from agentlab.core.scripts import Read, Rehearsal, Script
from agentlab.core.trace import Trace
from agentlab.worlds.answers import check_choice
from agentlab.worlds.recording.setup import Expect, FactRule, parse
from agentlab.worlds.recording.tools import tools


class Question(Model):
    """A snapshot's expectation. `found` says, for each fact, what the capture holds."""

    conclusions: tuple[str, ...]
    conclusion: str
    facts: tuple[FactRule, ...]
    found: tuple[Found, ...]
    spare_citations: int
    """The number of cited records that may meet no fact. It is always fewer than there are."""


def line_filter(rule: FactRule) -> Filter[LogGroup] | None:
    if rule.of_requests or not rule.matches:
        return None
    levels = _each(rule.level)
    return lines_with(service=rule.service, contains=rule.text, levels=levels, **_period(rule))


def request_filter(rule: FactRule) -> Filter[RequestGroup] | None:
    if rule.of_logs or not rule.matches:
        return None
    return requests_with(path=rule.path, statuses=_each(rule.status), **_period(rule))


def _criterion(rule: FactRule) -> Callable[[Json], bool]:
    """Return a test of whether a record meets the rule."""
    lines, requests = line_filter(rule), request_filter(rule)

    def met_by(record: Json) -> bool:
        wanted = lines if record["kind"] == "log" else requests
        return record["id"] in rule.ids or (wanted is not None and passes(wanted, record))

    return met_by


def meets(rule: FactRule, record: Json) -> bool:
    return _criterion(rule)(record)


def check_question(question: Question, trace: Trace) -> Check:
    choice = check_choice(question.conclusion, trace)
    if choice.status != "pass":
        return choice
    cited = list(filter(None, map(trace.record, trace.cited)))
    proof = []
    for rule, found in zip(question.facts, question.found, strict=True):
        shown = next((record["id"] for record in cited if meets(rule, record)), None)
        if shown is None:
            return failed(
                f"The conclusion is right, but nothing cited shows {rule.title!r}. "
                f"{_advice(rule, found, trace)}"
            )
        proof.append(shown)
    spare = sum(not any(meets(rule, record) for rule in question.facts) for record in cited)
    if spare > question.spare_citations:
        return failed(
            f"The conclusion is right, but it cites {counted(spare, 'record')} that the case does "
            f"not rest on, and {question.spare_citations} is the most allowed."
        )
    return passed(f"{choice.reason} It rests on {listed(list(dict.fromkeys(proof)))}.")


def question_facts(question: Question) -> list[Fact]:
    def needs(rule: FactRule, found: Found) -> Requirement:
        return Requirement("record that shows it", _criterion(rule), found)

    pairs = enumerate(zip(question.facts, question.found, strict=True), start=1)
    return [Fact(f"fact_{n}", rule.title, (needs(rule, found),)) for n, (rule, found) in pairs]


def _advice(rule: FactRule, found: Found, trace: Trace) -> str:
    for record_id, deliveries in trace.received.items():
        if meets(rule, deliveries[0].record):
            return f"It had read {record_id}, which does."
    return f"It never read a record that does, such as {found.first_ids[0]}."


def _each(names: str | None) -> list[str]:
    return names.split(",") if names else []


def _period(rule: FactRule) -> Json:
    given = {"since": rule.since, "until": rule.until}
    return {name: nanoseconds(instant) for name, instant in given.items() if instant}


MAX_SPARE_CITATIONS = 10
_EXAMPLES = 20


@dataclass(frozen=True)
class Located:
    """The records that meet each fact. `spare_ids` are the first sendable ones that meet none."""

    found: tuple[Found, ...]
    spare_ids: list[str]
    spare_citations: int


def build_question(case: Case, seed: int, capture: Capture) -> Question:
    parsed, located = parse(case), locate(case, capture)
    assert parsed.setup.conclusions and parsed.expect.conclusion

    # Authors mostly write the right conclusion first, so the file's order is discarded.
    def shuffle_key(conclusion: str) -> str:
        return sha256(canonical([case.id, seed, conclusion]))

    return Question(
        conclusions=tuple(sorted(parsed.setup.conclusions, key=shuffle_key)),
        conclusion=parsed.expect.conclusion,
        facts=parsed.expect.facts,
        found=located.found,
        spare_citations=located.spare_citations,
    )


def briefing(question: Question) -> str:
    choices = "".join(f"\n- {conclusion}" for conclusion in question.conclusions)
    return (
        f"Give one of these as your conclusion:{choices}\n\nCite the records that it rests on. "
        f"At most {question.spare_citations} of those that you cite may be beside the point."
    )


def locate(case: Case, capture: Capture) -> Located:
    try:
        return _located(capture, parse(case).expect, case.tools)
    except ValueError as error:
        file = os.path.relpath(case.folder / f"{case.id}.toml") if case.folder else case.id
        raise BadInput(
            "invalid_case",
            f"{file}: {error}.",
            f"The page /captures/{capture.id} of `agentlab up` searches the records.",
        ) from None


@functools.lru_cache(maxsize=16)
def _located(capture: Capture, expect: Expect, tools: tuple[str, ...]) -> Located:
    lists: dict[str, Index[Any]] = {
        "get-logs": capture.logs,
        "get-http-observations": capture.observations,
    }
    spare = {tool: bytearray(b"\1") * len(lists[tool]) for tool in lists if tool in tools}
    for tool, flags in spare.items():
        for position in oversized_in(capture, lists[tool]):
            flags[position] = 0
    found = []
    for number, rule in enumerate(expect.facts):
        key = f"`expect.facts.{number}` ({listed([rule.title])})"
        if unknown := [name for name in rule.ids if capture.record(name) is None]:
            raise ValueError(f"{key} has {listed(unknown)} in `ids`, which the capture lacks")
        count, examples, obstacle = 0, list[str](), "no record matches it. Loosen the match"
        for (tool, index), wanted in zip(
            lists.items(), (line_filter(rule), request_filter(rule)), strict=True
        ):
            if not (positions := _meeting(rule, index, wanted)):
                continue
            if tool not in tools:
                obstacle = f"its records come from {tool}. Add that to `tools`"
                continue
            obstacle = "every record of it is too large for the tools to send. Choose another"
            sendable = sorted(positions - oversized_in(capture, index))
            count += len(sendable)
            examples += [index[position].id for position in sendable[:_EXAMPLES]]
            for position in sendable:
                spare[tool][position] = 0
        if not count:
            raise ValueError(f"{key} can never be met: {obstacle}")
        found.append(Found(count=count, first_ids=examples[:_EXAMPLES]))
    if not (others := sum(flags.count(1) for flags in spare.values())):
        raise ValueError(
            "every record meets one of `expect.facts`, so citing them all would pass. Narrow a fact"
        )
    ids = (lists[tool][at].id for tool, flags in spare.items() for at in _set_in(flags))
    allowed = min(MAX_SPARE_CITATIONS, others // 2)
    return Located(tuple(found), list(itertools.islice(ids, allowed + 1)), allowed)


def _meeting(rule: FactRule, index: Index[Any], wanted: Filter[Any] | None) -> set[int]:
    named = {at for at in map(index.position_of, rule.ids) if at is not None}
    return named.union(index.select(wanted)) if wanted else named


def _set_in(flags: bytearray) -> Iterator[int]:
    return itertools.compress(itertools.count(), flags)


def rehearsal_of(case: Case, capture: Capture) -> Rehearsal:
    question, spare = build_question(case, 0, capture), locate(case, capture).spare_ids
    decisive = list(dict.fromkeys(found.first_ids[0] for found in question.found))
    records = {name: capture.record(name) or {} for name in (*decisive, *spare)}
    readers = {t.records_field: t.name for t in tools(capture.manifest.app, lambda: capture)}

    def script(
        name: str,
        description: str,
        cited: Sequence[str],
        *,
        read: Sequence[str] = decisive,
        conclusion: str = question.conclusion,
    ) -> Script:
        answer = {
            "diagnosis": description,
            "evidenceIds": list(cited),
            "uncertainty": "This answer was derived from the case, to test its check.",
            "conclusion": conclusion,
        }
        reads = [_read(records[each], readers) for each in read]
        return Script(name=name, description=description, reads=reads, answer=answer)

    others = sorted(set(question.conclusions) - {question.conclusion})
    wrong = [
        script("wrong-conclusion", "Concludes wrongly.", decisive, conclusion=others[0]),
        script("no-citations", "Cites nothing.", []),
        script("no-reading", "Cites records that it never read.", decisive, read=[]),
        script("other-records", "Cites a record that shows no fact.", spare[:1], read=spare[:1]),
        script("padded", "Cites too much besides.", list(records), read=list(records)),
    ]
    for number, rule in enumerate(question.facts, start=1):
        if rest := [name for name in decisive if not meets(rule, records[name])]:
            wrong.append(script(f"without-fact-{number}", "Leaves out one fact.", rest))
    return Rehearsal(right=script("right-answer", "Rests on every fact.", decisive), wrong=wrong)


def _read(record: Json, readers: dict[str | None, str]) -> Read:
    """Plan a read of one record. No tool takes an ID, so it filters on the other fields."""
    if record["kind"] == "log":
        tool, at = readers["logs"], record["timestamp"]
        asked = {"service": record["service"], "messageContains": record["message"][:80]}
    else:
        tool, at = readers["observations"], record["startedAt"]
        status = (record.get("response") or {}).get("status", NONE)
        asked = {"path": record["path"].partition("?")[0], "status": str(status)}
    asked |= {"since": at, "until": at}
    plain = {
        name: text
        for name, text in asked.items()
        if text and text.isprintable() and len(text) < 500
    }
    return Read(tool=tool, arguments=plain, until=record["id"])
