"""Putting a user's question to a capture: finding each fact's records, or saying why none is."""

import functools
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentlab.captures.folder import Capture
from agentlab.captures.index import Filter, Index
from agentlab.captures.paging import oversized_in
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.phrases import listed
from agentlab.core.results import Found
from agentlab.worlds.recording.facts import Question, line_filter, request_filter
from agentlab.worlds.recording.setup import Expect, FactRule, parse

MAX_SPARE_CITATIONS = 10
_EXAMPLES = 20


@dataclass(frozen=True)
class Located:
    """`spare_ids` are the first records that can be sent and meet no fact."""

    found: tuple[Found, ...]
    spare_ids: list[str]
    spare_citations: int


def pose(case: Case, seed: int, capture: Capture) -> Question:
    parsed, located = parse(case), locate(case, capture)
    assert parsed.setup.conclusions and parsed.expect.conclusion

    # Authors mostly write the right one first, so the order owes nothing to the file's.
    def lot(conclusion: str) -> str:
        return sha256(canonical([case.id, seed, conclusion]))

    return Question(
        conclusions=tuple(sorted(parsed.setup.conclusions, key=lot)),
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
