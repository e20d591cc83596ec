"""Events and usage in words, the same in a terminal and on a page."""

import json
from typing import Any, assert_never

from agentlab.contracts.events import (
    Answered,
    Event,
    Faulted,
    Intervention,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Observed,
    Receipt,
)
from agentlab.contracts.models import Json
from agentlab.contracts.phrases import counted

VERDICT_WORDS = {
    "pass": "Passed",
    "fail": "Failed",
    "not_assessed": "Not assessed",
    "harness_fault": "Harness fault",
    "tampered": "Tampered",
}
CHECK_NAMES = {
    "execution": "Execution",
    "answer": "Answer",
    "tool_trace": "Tool trace",
    "retrieval": "Retrieval",
    "citations": "Citations",
}


def narrate(event: Event) -> str:
    match event:
        case Receipt():
            return f"{event.tool}({arguments_of(event)}) -> {delivery_of(event)}"
        case Answered():
            return "Submitted its answer"
        case ModelRequested():
            again = f", attempt {event.attempt}" if event.attempt > 1 else ""
            return f"Asked {event.model} (call {event.call}{again})"
        case ModelReplied():
            did = ", ".join(_brief(call.name) for call in event.tool_calls)
            said = f"chose {did}" if did else f"wrote {_brief(event.text)!r}"
            used = event.usage
            size = f"{used.input_tokens:,} in, {used.output_tokens:,} out" if used else "no usage"
            return f"The model {said} ({size})"
        case ModelFailed():
            wait = event.retry_in_seconds
            return event.message + ("" if wait is None else f" Trying again in {wait:.1f} s.")
        case Noted():
            return event.message
        case Intervention():
            return event.summary
        case Faulted():
            return f"Planned fault: {event.summary}"
        case Observed():
            return "The lab observed the world"
        case _:
            assert_never(event)


def arguments_of(receipt: Receipt) -> str:
    if not isinstance(receipt.input, dict):
        return "" if receipt.input is None else _brief(receipt.input)
    return ", ".join(f"{_brief(name)}={_brief(value)}" for name, value in receipt.input.items())


def delivery_of(receipt: Receipt) -> str:
    if not receipt.ok:
        return f"{receipt.status} {receipt.error.get('code')}"
    if receipt.records_field is None:
        return "done"
    parts = [counted(len(receipt.records), "record")]
    if oversized := receipt.body.get("oversized"):
        parts.append(f"{len(oversized)} too large to send")
    if receipt.body.get("nextCursor"):
        parts.append("more pages exist")
    return ", ".join(parts)


def record_line(record: Json) -> str:
    """The gist of a citable record of any world."""
    if record.get("kind") == "http":
        response = record.get("response")
        silence = "timed out" if record.get("outcome") == "timeout" else "no response"
        ended = response.get("status") if isinstance(response, dict) else silence
        return f"{record.get('method')} {record.get('path')} -> {ended}"
    if "message" in record:
        return str(record["message"])
    return ", ".join(f"{name}={_brief(value)}" for name, value in record.items() if name != "id")


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds:.1f} s"
    if seconds < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:59]}…"
