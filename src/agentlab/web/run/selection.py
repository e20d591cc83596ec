"""What a reader has picked on a run's page. It lives in the address, so any view can be shared."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from agentlab.core.trace import Trace
from agentlab.web.rendering import address

RECORDS_AT_A_TIME = 20
STEPS_AT_A_TIME = 200


@dataclass(frozen=True)
class Selection:
    """The open steps and chosen record. `shown` counts the records shown of each open step.

    `start` counts from 1 to the first step that the panel lists. With none, it lists the latest.
    """

    path: str
    record: str = ""
    step: int = 0
    full: bool = False
    panel: bool = True
    shown: Mapping[int, int] = field(default_factory=dict)
    start: int = 0

    @classmethod
    def read(cls, path: str, query: Mapping[str, str]) -> Self:
        """Parse a query leniently, so that a mangled address still shows the run."""
        opened = re.findall(r"([0-9]{1,9})-([0-9]{1,9})", query.get("open", ""))
        return cls(
            path=path,
            record=query.get("record", ""),
            step=_number(query.get("step", "")),
            full="full" in query,
            panel=query.get("activity") != "closed",
            shown={int(seq): int(count) for seq, count in opened},
            start=_number(query.get("from", "")),
        )

    def revealing(self, trace: Trace) -> Self:
        """Open the call that delivered the selected record, far enough to show it."""
        deliveries = trace.received.get(self.record)
        if not deliveries:
            return replace(self, step=0)
        asked = trace.receipts.get(self.step)
        holds_it = asked and any(record["id"] == self.record for record in asked.records)
        seq = self.step if holds_it else deliveries[0].seq
        position = [record["id"] for record in trace.receipts[seq].records].index(self.record)
        needed = (position // RECORDS_AT_A_TIME + 1) * RECORDS_AT_A_TIME
        shown = {**self.shown, seq: max(self.shown.get(seq, 0), needed)}
        return replace(self, step=seq, shown=shown)

    def listing(self, seqs: Sequence[int]) -> Self:
        """Move the panel's range of steps, if it leaves out the selected record's call."""
        position = bisect_left(seqs, self.step)
        if not self.step or position in self.stretch(len(seqs)):
            return self
        return replace(self, start=position - position % STEPS_AT_A_TIME + 1)

    def stretch(self, steps: int) -> range:
        """Return the positions that the panel lists, out of so many steps."""
        first = self.start - 1 if 0 < self.start <= steps else max(0, steps - STEPS_AT_A_TIME)
        return range(first, min(first + STEPS_AT_A_TIME, steps))

    def elsewhere(self, steps: int) -> dict[str, str]:
        """Return links to the ranges of steps around this one, by label. They keep nothing open."""
        listed = self.stretch(steps)
        starts: dict[str, int] = {}
        if listed.start:
            starts |= {"First": 1, "Earlier": max(1, listed.start - STEPS_AT_A_TIME + 1)}
        if listed.stop < steps:
            starts |= {"Later": listed.stop + 1, "Latest": 0}
        return {label: Selection(self.path, start=start).href for label, start in starts.items()}

    @property
    def href(self) -> str:
        return address(
            self.path,
            record=self.record,
            step=self.step,
            full=int(self.full),
            activity="" if self.panel else "closed",
            open=".".join(f"{seq}-{count}" for seq, count in sorted(self.shown.items())),
            **{"from": self.start},
        )

    def to_record(self, record_id: str, *, step: int = 0, full: bool = False) -> str:
        return replace(self, record=record_id, step=step, full=full, panel=True).href

    def to_step(self, seq: int, seqs: Sequence[int]) -> str:
        """Link to one step, open in the panel, out of all those that the panel can list."""
        position = bisect_left(seqs, seq)
        start = position - position % STEPS_AT_A_TIME + 1 if len(seqs) > STEPS_AT_A_TIME else 0
        return (
            f"{Selection(self.path, shown={seq: RECORDS_AT_A_TIME}, start=start).href}#step-{seq}"
        )

    def toggling(self, seq: int) -> str:
        if seq not in self.shown:
            return self.with_more(seq)
        shown = {other: count for other, count in self.shown.items() if other != seq}
        closed = replace(self, shown=shown, full=False)
        return (replace(closed, record="", step=0) if seq == self.step else closed).href

    def with_more(self, seq: int) -> str:
        shown = {**self.shown, seq: self.shown.get(seq, 0) + RECORDS_AT_A_TIME}
        return replace(self, shown=shown, full=False).href

    def with_panel(self, panel: bool) -> str:
        return replace(self, panel=panel, full=False).href

    def without_dialog(self) -> str:
        """Link to the page with the dialog closed. An undelivered record is deselected too."""
        return replace(self, full=False, record=self.record if self.step else "").href


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0
