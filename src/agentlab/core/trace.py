"""Read a run's events as checks need them: what was delivered, and what was answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agentlab.core.answers import cited_ids, reply_in
from agentlab.core.events import (
    Answered,
    Attached,
    Event,
    Intervention,
    Observed,
    Receipt,
    Turn,
    Verified,
)
from agentlab.core.models import Json


class Delivery(NamedTuple):
    """A record, and the number of the event whose receipt holds it."""

    record: Json
    seq: int


@dataclass(frozen=True)
class Trace:
    events: Sequence[Event]

    @cached_property
    def answer(self) -> Json | None:
        return next((event.answer for event in self.events if isinstance(event, Answered)), None)

    @property
    def reply(self) -> str:
        """The agent's plain reply, or "" if it gave none."""
        return reply_in(self.answer)

    @cached_property
    def turns(self) -> list[Turn]:
        return [event for event in self.events if isinstance(event, Turn)]

    @cached_property
    def observed(self) -> Json | None:
        return next((event.facts for event in self.events if isinstance(event, Observed)), None)

    @cached_property
    def files(self) -> dict[str, Attached]:
        return {event.name: event for event in self.events if isinstance(event, Attached)}

    @cached_property
    def verified(self) -> bool:
        return any(isinstance(event, Verified) and event.passed for event in self.events)

    @cached_property
    def mixed(self) -> bool:
        """Whether the world was changed by neither a recorded call nor a planned fault."""
        return any(isinstance(event, Intervention) for event in self.events)

    @cached_property
    def receipts(self) -> dict[int, Receipt]:
        """The receipts before the answer, by event number. No later one can have informed it."""
        found = {}
        for seq, event in enumerate(self.events, start=1):
            if isinstance(event, Answered):
                break
            if isinstance(event, Receipt):
                found[seq] = event
        return found

    @cached_property
    def reads(self) -> list[Receipt]:
        """The receipts of successful reads, empty or not."""
        return [call for call in self.receipts.values() if call.ok and call.effect == "read"]

    @cached_property
    def received(self) -> dict[str, list[Delivery]]:
        """The first delivery of each distinct version of a record, by record ID."""
        found: dict[str, list[Delivery]] = {}
        for seq, receipt in self.receipts.items():
            for record in receipt.records:
                versions = found.setdefault(record["id"], [])
                if not versions or all(record != version.record for version in versions):
                    versions.append(Delivery(record, seq))
        return found

    @cached_property
    def oversized(self) -> set[str]:
        return {
            entry["id"]
            for read in self.reads
            if not read.http
            for entry in read.body.get("oversized", ())
        }

    @cached_property
    def cited(self) -> list[str]:
        return cited_ids(self.answer)

    def record(self, record_id: str) -> Json | None:
        """Return a record if it arrived before the answer, and always with the same content."""
        versions = self.received.get(record_id, [])
        return versions[0].record if len(versions) == 1 else None
