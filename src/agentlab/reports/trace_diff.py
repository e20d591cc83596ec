"""Two runs, move by move, and the first at which they part."""

import itertools
from dataclasses import dataclass
from typing import Any

from agentlab.core.events import Answered, Faulted, Intervention, Receipt
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class Move:
    """A tool call or the answer. `meanwhile` is what was done to the agent since its last one."""

    seq: int
    event: Receipt | Answered
    meanwhile: list[str]
    gist: object


@dataclass(frozen=True)
class Parting:
    """`at` is the position of the first pair that differs, or None if none does."""

    pairs: list[tuple[Move | None, Move | None]]
    at: int | None


def find_parting(left: Trace, right: Trace) -> Parting:
    pairs = list(itertools.zip_longest(_moves(left), _moves(right)))
    differing = (at for at, (a, b) in enumerate(pairs) if not (a and b and a.gist == b.gist))
    return Parting(pairs, next(differing, None))


def _moves(trace: Trace) -> list[Move]:
    moves, meanwhile = [], []
    for seq, event in enumerate(trace.events, start=1):
        if isinstance(event, Faulted | Intervention):
            meanwhile.append(event.summary)
        elif isinstance(event, Receipt):
            gist = (event.tool, _essence(event.input, trace), event.status)
            moves.append(Move(seq, event, meanwhile, gist))
            meanwhile = []
        elif isinstance(event, Answered):
            conclusion = {
                name: part for name, part in event.answer.items() if isinstance(part, dict)
            }
            moves.append(Move(seq, event, meanwhile, _essence(conclusion, trace)))
            meanwhile = []
    return moves


def _essence(value: Any, trace: Trace, name: str = "") -> object:
    """Without what two runs doing the same thing would still spell differently."""
    if isinstance(value, dict):
        return {key: _essence(part, trace, key) for key, part in value.items() if part is not None}
    if name.endswith("EvidenceIds") or name == "idempotencyKey":
        return "given"
    if isinstance(value, list):
        return [_essence(part, trace) for part in value]
    if isinstance(value, str) and (record := trace.record(value)) and len(value) > 3:
        # Record IDs can be random in each trial, so a record stands for what it says.
        return {key: part for key, part in record.items() if key != "id"}
    is_prose = isinstance(value, str) and name in ("summary", "message")
    return "prose" if is_prose else value
