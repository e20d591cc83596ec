"""All that a reviewer is given: the task, the answer, and the records received before it."""

import json
from dataclasses import dataclass
from itertools import accumulate

from agentlab.contracts.errors import BadInput
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.models import Json
from agentlab.runs.saved import SavedRun


@dataclass(frozen=True)
class Packet:
    text: str
    answer: Json
    record_ids: frozenset[str]

    @property
    def size(self) -> int:
        return len(self.text.encode())


def packet_for(run: SavedRun, max_bytes: int, *, measured: bool = True) -> Packet:
    """Raises, with the reason to show, if the run cannot be reviewed.

    Unless `measured`, that reason need not say how far over the limit a packet is.
    """
    snapshot, result = run.require_sealed("reviewed")
    if result.answer is None or result.ending.status != "completed":
        raise BadInput("conflict", "Only a run that completed with an answer can be reviewed.")
    if result.judgement.evidence.checks.tool_trace.status != "pass":
        raise BadInput("conflict", "The run's trace cannot be relied on, so it is not reviewed.")
    records = [versions[0].record for versions in run.trace.received.values()]
    if not measured and _outgrow(records, max_bytes):
        raise _too_large("what the agent received", max_bytes)
    timed = [record for record in records if _time(record) is not None]
    data = {
        "task": snapshot.task,
        "answer": result.answer,
        "records": sorted(timed, key=lambda record: _time(record) or 0),
        "untimedRecords": [record for record in records if _time(record) is None],
    }
    text = _spell({"untrustedData": data})
    # A lone surrogate cannot be sent, but its JSON escape can, and means the same.
    text = text.encode(errors="backslashreplace").decode()
    packet = Packet(text, result.answer, frozenset(run.trace.received))
    if packet.size > max_bytes:
        raise _too_large(f"{packet.size:,} bytes", max_bytes)
    return packet


def _spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _outgrow(records: list[Json], max_bytes: int) -> bool:
    sizes = (len(_spell(records[at : at + 100])) for at in range(0, len(records), 100))
    return any(size > max_bytes for size in accumulate(sizes))


def _too_large(what: str, max_bytes: int) -> BadInput:
    return BadInput(
        "too_large",
        f"A review would be sent {what}, over the limit of {max_bytes:,} bytes, and evidence is "
        "never shortened. AGENTLAB_REVIEW_MAX_BYTES raises the limit.",
    )


def _time(record: Json) -> int | None:
    """A world's records need not have a time, or spell it as the lab does."""
    try:
        return nanoseconds(record.get("startedAt") or record["timestamp"])
    except (KeyError, TypeError, ValueError):
        return None
