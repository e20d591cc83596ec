"""Compare two runs step by step, and find the first step at which they differ."""

import itertools
from dataclasses import dataclass
from typing import Any

from agentlab.core.events import Answered, Faulted, Intervention, Receipt
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class Step:
    """A tool call or the answer. `meanwhile` is what was done to the agent since its last one."""

    seq: int
    event: Receipt | Answered
    meanwhile: list[str]
    comparable: object


@dataclass(frozen=True)
class TraceDiff:
    """Two runs' steps in pairs.

    `at` is the position of the first pair that differs, or None if none does.
    """

    pairs: list[tuple[Step | None, Step | None]]
    at: int | None


def diff_traces(left: Trace, right: Trace) -> TraceDiff:
    pairs = list(itertools.zip_longest(_steps(left), _steps(right)))
    differing = (
        at for at, (a, b) in enumerate(pairs) if not (a and b and a.comparable == b.comparable)
    )
    return TraceDiff(pairs, next(differing, None))


def _steps(trace: Trace) -> list[Step]:
    steps, meanwhile = [], []
    for seq, event in enumerate(trace.events, start=1):
        if isinstance(event, Faulted | Intervention):
            meanwhile.append(event.summary)
        elif isinstance(event, Receipt):
            comparable = (event.tool, _normalize(event.input, trace), event.status)
            steps.append(Step(seq, event, meanwhile, comparable))
            meanwhile = []
        elif isinstance(event, Answered):
            conclusion = {
                name: part for name, part in event.answer.items() if isinstance(part, dict)
            }
            steps.append(Step(seq, event, meanwhile, _normalize(conclusion, trace)))
            meanwhile = []
    return steps


def _normalize(value: Any, trace: Trace, name: str = "") -> object:
    """Remove from a value whatever would differ between two runs that did the same thing."""
    if isinstance(value, dict):
        return {
            key: _normalize(part, trace, key) for key, part in value.items() if part is not None
        }
    if name.endswith("EvidenceIds") or name == "idempotencyKey":
        return "given"
    if isinstance(value, list):
        return [_normalize(part, trace) for part in value]
    if isinstance(value, str) and (record := trace.record(value)) and len(value) > 3:
        # Record IDs can be random in each trial, so a record stands for what it says.
        return {key: part for key, part in record.items() if key != "id"}
    is_prose = isinstance(value, str) and name in ("summary", "message")
    return "prose" if is_prose else value
