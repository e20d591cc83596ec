"""A saved run with its integrity checked and its parts parsed, as far as damage allows."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from sqlalchemy import Connection

from agentlab.core.answers import cited_ids
from agentlab.core.canonical import MAX_DEPTH, parse_json, sha256
from agentlab.core.cases import Snapshot
from agentlab.core.errors import BadInput, Exit, Tampered
from agentlab.core.events import Answered, Event, Noted, parse_event
from agentlab.core.results import (
    VERDICT_EXITS,
    Coverage,
    Integrity,
    Judgement,
    Result,
    ReviewAttempt,
    SavedReview,
)
from agentlab.core.trace import Trace
from agentlab.store.lab import Lab
from agentlab.store.records import Header, Record, StoredEvent, check_record
from agentlab.store.runs import find_run, load_record

T = TypeVar("T")


@dataclass(frozen=True)
class SavedRun:
    record: Record
    integrity: Integrity
    parsed: Trace | None = field(default=None, repr=False, compare=False)
    """Its first events, where an earlier reading has parsed the same bytes."""

    def after(self, earlier: "SavedRun") -> "SavedRun":
        """Return a copy that parses only the events appended since `earlier`."""
        seen = earlier.record.events
        grew = self.record.events[: len(seen)] == seen
        read_alike = self.integrity.status == earlier.integrity.status
        return replace(self, parsed=earlier.trace) if grew and read_alike else self

    @property
    def header(self) -> Header:
        return self.record.run.header

    @property
    def verdict(self) -> str:
        return shown_verdict(self.header, self.integrity)

    @property
    def exit_code(self) -> Exit:
        """The exit code. An unknown signer's run is never reported as a pass or a fail."""
        if self.integrity.status == "unknown_signer":
            return Exit.NOT_ASSESSED
        return VERDICT_EXITS.get(self.verdict, Exit.TAMPERED)

    @cached_property
    def snapshot(self) -> Snapshot | None:
        return readable(self.record.files.get(self.header.snapshot_sha256), Snapshot.model_validate)

    @cached_property
    def result(self) -> Result | None:
        return readable(self.record.run.result, Result.model_validate)

    @cached_property
    def trace(self) -> Trace:
        known = self.parsed or Trace([])
        rest = self.record.events[len(known.events) :]
        return Trace([*known.events, *self._parse(rest)]) if rest else known

    def _parse(self, stored: Sequence[StoredEvent]) -> list[Event]:
        if self.integrity.status == "verified":
            with suppress(ValueError):  # A later release may have events that this one has not.
                return [parse_event(json.loads(each.payload)) for each in stored]
        return [read_event(each) for each in stored]

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The files that the run made, by name, except any that no longer match their hash."""
        stored, named = self.record.files, sorted(self.trace.files.items())
        return {
            name: stored[each.sha256]
            for name, each in named
            if each.sha256 in stored and sha256(stored[each.sha256]) == each.sha256
        }

    @cached_property
    def coverage(self) -> Coverage | None:
        return next(reversed(self._assessments("coverage", Coverage.model_validate)), None)

    @cached_property
    def regrade(self) -> Judgement | None:
        return next(reversed(self._assessments("regrade", Judgement.model_validate)), None)

    @cached_property
    def reviews(self) -> list[ReviewAttempt]:
        return [each.attempt for each in self._assessments("review", SavedReview.model_validate)]

    def _assessments(self, kind: str, parse: Callable[[Any], T]) -> list[T]:
        """Parse the run's assessments of one kind, oldest first."""
        bodies = [each.body for each in self.record.assessments if each.header.kind == kind]
        return [found for body in bodies if (found := readable(body, parse))]

    def require_sealed(self, purpose: str) -> tuple[Snapshot, Result]:
        """Return the snapshot and result. Raise unless the run is finished and unchanged."""
        if self.integrity.status == "not_finished":
            raise BadInput("conflict", f"The run is not finished, so it cannot be {purpose} yet.")
        if self.integrity.status == "unknown_signer":
            raise BadInput(
                "conflict",
                f"The run cannot be {purpose}. {self.integrity.reason}",
                "If you know that key, run `agentlab key trust FILE`.",
            )
        if self.integrity.broken or self.snapshot is None or self.result is None:
            raise Tampered("seal_mismatch", f"The run cannot be {purpose}. {self.integrity.reason}")
        return self.snapshot, self.result

    def require_exportable(self) -> None:
        """Raise unless the run is intact. An unknown signer is for the reader to judge."""
        if self.integrity.status != "unknown_signer":
            self.require_sealed("exported")


def load_run(lab: Lab, name: str) -> SavedRun:
    with lab.database.reading() as connection:
        return read_run(connection, lab, find_run(connection, name))


def read_run(connection: Connection, lab: Lab, run_id: str) -> SavedRun:
    record = load_record(connection, run_id)
    return SavedRun(record, check_record(record, lab.keyring))


def shown_verdict(header: Header, integrity: Integrity) -> str:
    return "tampered" if integrity.broken else header.verdict or "not_assessed"


def read_event(stored: StoredEvent) -> Event:
    return readable(stored.payload, _whole_event) or Noted(
        code="unreadable", message=f"Event {stored.seq} cannot be read."
    )


def readable(content: bytes | None, parse: Callable[[Any], T]) -> T | None:
    """Parse stored JSON, or return None if it is damaged, so that the rest can be shown."""
    try:
        return None if content is None else parse(parse_json(content, max_depth=2 * MAX_DEPTH))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None


def _whole_event(payload: Any) -> Event:
    """Parse an event, and raise now if a reader of the trace would fail on it later."""
    event = parse_event(payload)
    if isinstance(event, Answered):
        "".join(cited_ids(event.answer))
    return event
