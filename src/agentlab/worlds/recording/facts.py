"""The facts that a user's case rests on: which records meet each, and whether an answer did."""

from collections.abc import Callable

from agentlab.captures.filters import LogGroup, RequestGroup, lines_with, passes, requests_with
from agentlab.captures.index import Filter
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted, listed
from agentlab.core.results import Check, Fact, Found, Requirement, failed, passed
from agentlab.core.trace import Trace
from agentlab.worlds.conclusions import check_choice
from agentlab.worlds.recording.setup import FactRule


class Question(Model):
    """A snapshot's expectation. `found` says, for each fact, what the capture holds."""

    conclusions: tuple[str, ...]
    conclusion: str
    facts: tuple[FactRule, ...]
    found: tuple[Found, ...]
    spare_citations: int
    """How many cited records may meet no fact. It is always fewer than there are."""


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
    """Whether a record meets the rule."""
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
                f"{_pointer(rule, found, trace)}"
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


def _pointer(rule: FactRule, found: Found, trace: Trace) -> str:
    for record_id, deliveries in trace.received.items():
        if meets(rule, deliveries[0].record):
            return f"It had read {record_id}, which does."
    return f"It never read a record that does, such as {found.first_ids[0]}."


def _each(names: str | None) -> list[str]:
    return names.split(",") if names else []


def _period(rule: FactRule) -> Json:
    given = {"since": rule.since, "until": rule.until}
    return {name: nanoseconds(instant) for name, instant in given.items() if instant}
