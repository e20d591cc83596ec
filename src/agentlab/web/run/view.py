"""Everything that a run's page shows, gathered at one moment."""

import itertools
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from pydantic import ValidationError

from agentlab.captures.folder import Capture
from agentlab.captures.pinned import named_watch, pinned_capture
from agentlab.core.errors import BadInput, LabError
from agentlab.core.events import Extracting
from agentlab.core.models import Json
from agentlab.core.results import Check, Claim, ReviewAttempt, Violation
from agentlab.core.trace import Trace
from agentlab.reports.narration import CHECK_NAMES
from agentlab.reports.progress import Queue, queue_of_run
from agentlab.reports.run import RunReport, report
from agentlab.runner.job_requests import Choice, reviewer_choices
from agentlab.runner.review import packet_for
from agentlab.store.lab import Lab
from agentlab.store.runs import find_run, require_visible, run_exists
from agentlab.store.saved_run import SavedRun, read_run
from agentlab.web.repair.view import repairable_file
from agentlab.web.routing import public_message
from agentlab.web.run.activity import Step, step_numbers, step_of
from agentlab.web.run.files import ListedFile, list_files
from agentlab.web.run.selection import Selection
from agentlab.web.run.sequence import Diagram, StateChange, excerpt, sequence_of, state_changes
from agentlab.web.timeline import Timeline, timeline

_BY_SEVERITY = (None, "supported", "uncertain", "unsupported")
_CODE_OR_WORD = re.compile(r"(`[^`]+`|\w+(?:[-.:/]\w+)*)")

Named = Literal["record", "code"] | None


def stretches(text: str, claims: Sequence[Claim]) -> list[tuple[str, str | None]]:
    """Split a text by the verdicts of its quotes. Where they overlap, the worse one shows."""
    severity = [0] * len(text)
    for claim in claims:
        if (start := text.find(claim.quote)) >= 0:
            for at in range(start, start + len(claim.quote)):
                severity[at] = max(severity[at], _BY_SEVERITY.index(claim.verdict))
    runs = itertools.groupby(zip(text, severity, strict=True), key=lambda pair: pair[1])
    return [("".join(letter for letter, _ in run), _BY_SEVERITY[level]) for level, run in runs]


def mentions(sentence: str, record_ids: Container[str]) -> list[tuple[str, Named]]:
    """Split one of the lab's sentences so that its record IDs and `code` stand apart."""

    def named(piece: str) -> Named:
        if piece in record_ids:
            return "record"
        return "code" if piece[0] == "`" and _CODE_OR_WORD.fullmatch(piece) else None

    return [(piece, named(piece)) for piece in _CODE_OR_WORD.split(sentence) if piece]


_PROSE_AND_CITATIONS = ("diagnosis", "uncertainty", "evidenceIds")


@dataclass(frozen=True)
class Citation:
    id: str
    record: Json | None


@dataclass(frozen=True)
class Opened:
    """The record in the dialog. One that exists nowhere has no `record`."""

    id: str
    record: Json | None
    notes: list[str]


@dataclass(frozen=True)
class ReviewOffer:
    obstacle: str | None
    size: int = 0
    reviewers: tuple[Choice, ...] = ()


@dataclass
class _Cache:
    """What takes longest to work out of a long run, kept from one view of it for the next."""

    saved: SavedRun | None = None
    timelines: dict[str, Timeline | None] = field(default_factory=dict)
    """By the fingerprint of a verified seal."""


@lru_cache(maxsize=2)
def _cache_of(_run_id: str) -> _Cache:
    """Return a run's cache. Each view still reads and verifies the run."""
    return _Cache()


@dataclass(frozen=True)
class RunView:
    """The data of a run's page. `saved` is None for a job whose run has not started."""

    lab: Lab
    id: str
    saved: SavedRun | None
    queue: Queue
    asked: Selection
    cache: _Cache = field(default_factory=_Cache)

    @property
    def settled(self) -> bool:
        return self.queue.active is None and not (self.run and self.run.status == "running")

    @cached_property
    def run(self) -> RunReport | None:
        return report(self.saved) if self.saved else None

    @cached_property
    def trace(self) -> Trace:
        return self.saved.trace if self.saved else Trace([])

    @cached_property
    def selection(self) -> Selection:
        return self.asked.revealing(self.trace).listing(self.step_numbers)

    @cached_property
    def step_numbers(self) -> list[int]:
        return step_numbers(self.trace, running=bool(self.run and self.run.status == "running"))

    @cached_property
    def steps(self) -> list[Step]:
        """Return the steps that the panel lists."""
        listed = self.selection.stretch(len(self.step_numbers))
        return [step_of(self.trace, self.step_numbers[position]) for position in listed]

    @cached_property
    def read_by_a_model(self) -> bool:
        """Say whether a model extracted the answer.

        This is known before the seal, since a live page leaves a fold as it first drew it.
        """
        return any(isinstance(e, Extracting) and not e.claims for e in self.trace.events)

    @cached_property
    def sequence(self) -> Diagram | None:
        """Return the diagram of an `app` run's calls."""
        case = self.saved.snapshot.case if self.saved and self.saved.snapshot else None
        return sequence_of(case, self.trace) if case and case.world == "app" else None

    @property
    def shows_faults(self) -> bool:
        """Say whether the page may show what the agent was not told. A person could read it."""
        return not (self.run and self.run.status == "running" and self.run.agent.kind == "person")

    @cached_property
    def state_changes(self) -> list[StateChange]:
        return state_changes(self.trace)

    @property
    def violations(self) -> Sequence[Violation]:
        return self.run.violations if self.run and not self.run.integrity.broken else ()

    excerpt = staticmethod(excerpt)

    @cached_property
    def files(self) -> list[ListedFile]:
        return list_files(self.saved) if self.saved else []

    @cached_property
    def checks(self) -> list[tuple[str, Check]]:
        found = self.run.evidence.checks if self.run and self.run.evidence else ()
        return [(CHECK_NAMES[name], check) for name, check in found]

    @cached_property
    def citations(self) -> list[Citation]:
        return [self.citation(record_id) for record_id in self.trace.cited]

    def citation(self, record_id: str) -> Citation:
        deliveries = self.trace.received.get(record_id)
        return Citation(record_id, deliveries[0].record if deliveries else None)

    @cached_property
    def conclusion(self) -> dict[str, object]:
        """Return the answer's structured claims, without the citations that support them."""
        found: dict[str, object] = {}
        for name, part in self._answer.items():
            if name not in _PROSE_AND_CITATIONS:
                fields = part if isinstance(part, dict) else {name: part}
                found |= {
                    name if key == "kind" else key: value
                    for key, value in fields.items()
                    if isinstance(value, str)
                }
        return found

    @cached_property
    def listed_claims(self) -> list[Json]:
        """Return the claims that the answer gives in lists, such as a postmortem's other causes."""
        lists = (part for part in self._answer.values() if isinstance(part, list))
        return [each for part in lists for each in part if isinstance(each, dict)]

    @cached_property
    def review(self) -> ReviewAttempt | None:
        """Return the latest review that completed."""
        attempts = self.run.reviews if self.run else []
        return next((attempt for attempt in reversed(attempts) if attempt.review), None)

    def prose(self, name: str) -> list[tuple[str, str | None]]:
        claims = self.review.review.claims if self.review and self.review.review else []
        text = str(self._answer.get(name, ""))
        return stretches(text, [claim for claim in claims if claim.field == name])

    def sentence(self, text: str) -> list[tuple[str, Named]]:
        return mentions(text, self._mentionable)

    @cached_property
    def review_offer(self) -> ReviewOffer:
        assert self.saved
        try:
            packet = packet_for(self.saved, self.lab.settings.review_max_bytes, measured=False)
            return ReviewOffer(None, packet.size, tuple(reviewer_choices(self.lab.settings)))
        except LabError as error:
            return ReviewOffer(public_message(error))

    @cached_property
    def repairable_file(self) -> str | None:
        return repairable_file(self.lab, self.saved) if self.saved else None

    @cached_property
    def timeline(self) -> Timeline | None:
        capture = self._capture
        if not isinstance(capture, Capture):
            return None
        assert self.saved and self.saved.snapshot
        seal, key = self.saved.integrity, str(self.saved.integrity.fingerprint)
        kept = self.cache.timelines if seal.status == "verified" else {}
        if key not in kept:
            watch, trace = named_watch(self.saved.snapshot.case), self.trace
            kept[key] = timeline(capture, trace.received, set(trace.cited), watch)
        return kept[key]

    @property
    def capture_problem(self) -> str | None:
        return self._capture if isinstance(self._capture, str) else None

    @cached_property
    def opened(self) -> Opened | None:
        chosen = self.selection
        if chosen.step:
            records = self.trace.receipts[chosen.step].records
            record = next(each for each in records if each["id"] == chosen.record)
            cited = ["Cited"] if chosen.record in self.trace.cited else []
            notes = [f"Received in step {chosen.step}", *cited]
            return Opened(chosen.record, record, notes) if chosen.full else None
        if not chosen.record:
            return None
        notes = ["Cited, but never received"] if chosen.record in self.trace.cited else []
        capture = self._capture
        if isinstance(capture, Capture) and (unread := capture.record(chosen.record)):
            return Opened(chosen.record, unread, [*notes, "In recording; not retrieved"])
        return Opened(chosen.record, None, notes or ["Not received"])

    @cached_property
    def _mentionable(self) -> set[str]:
        """Return the record IDs that a reason may name. A cited word such as "the" is not one."""
        facts = self.run.coverage.facts if self.run and self.run.coverage else []
        needed = [need.in_recording.first_ids for fact in facts for need in fact.requirements]
        cited = [each for each in self.trace.cited if "-" in each]
        return set(self.trace.received).union(cited, *needed)

    @property
    def _answer(self) -> Json:
        return (self.run and self.run.answer) or {}

    @cached_property
    def _capture(self) -> Capture | str | None:
        """Return the run's own recording, or why it can no longer be read."""
        snapshot = self.saved and self.saved.snapshot
        if not (self.saved and snapshot and snapshot.capture) or self.saved.integrity.broken:
            return None
        try:
            return pinned_capture(snapshot, self.lab.settings)
        except BadInput as error:
            return error.message
        except ValidationError:  # No trusted seal vouches for an unfinished run's snapshot.
            return "The run's case snapshot cannot be read."


def resolve_run(lab: Lab, name: str) -> str:
    """Resolve a run's name to its ID, even for a run that is queued and has not started."""
    with lab.database.reading() as connection:
        if name.isprintable() and queue_of_run(connection, name).jobs:
            return require_visible(connection, name)
        return find_run(connection, name)


def view_run(lab: Lab, run_id: str, asked: Selection) -> RunView:
    with lab.database.reading() as connection:
        queue = queue_of_run(connection, run_id)
        waiting = queue.jobs and not run_exists(connection, run_id)
        saved = None if waiting else read_run(connection, lab, run_id)
    cache = _cache_of(run_id)
    if saved:
        saved = cache.saved = saved.after(cache.saved) if cache.saved else saved
    return RunView(lab, run_id, saved, queue, asked, cache)
