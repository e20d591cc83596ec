"""Events and usage in words, the same in a terminal and on a page."""

import json
import re
from typing import Any, assert_never

from agentlab.core.agents import without_folders
from agentlab.core.answers import reply_in
from agentlab.core.events import (
    USER_CALLS,
    Answered,
    Attached,
    ClaimsRead,
    Event,
    Exited,
    Extracting,
    Faulted,
    Intervention,
    Launched,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Observed,
    Receipt,
    StageEnded,
    Tampering,
    Turn,
    Verified,
)
from agentlab.core.models import Json
from agentlab.core.phrases import counted, listed
from agentlab.reports.http_calls import Call

BRIEF = 60
"""How many characters of a value a step's line shows."""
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
            if call := Call.of(event):
                return _request(call)
            return f"{event.tool}({arguments_of(event)}) -> {delivery_of(event)}"
        case Answered():
            return "Gave its reply" if reply_in(event.answer) else "Submitted its answer"
        case Turn():
            got = "no reply" if event.reply is None else repr(_brief(event.reply))
            return f"The user said {_brief(event.said)!r}, and got {got}"
        case ModelRequested() if event.call > USER_CALLS:
            return f"Asked {event.model}, which plays the user"
        case ModelRequested():
            again = f", attempt {event.attempt}" if event.attempt > 1 else ""
            return f"Asked {event.model} (call {event.call}{again})"
        case ModelReplied():
            did = ", ".join(_brief(call.name) for call in event.tool_calls)
            said = f"chose {did}" if did else f"wrote {_brief(event.text)!r}"
            used = event.usage
            tokens = f"{used.input_tokens:,} in, {used.output_tokens:,} out" if used else "no usage"
            return f"The model {said} ({'replayed, so free' if event.replayed else tokens})"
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
        case StageEnded():
            return f"Stage {event.stage} ended, and the lab observed the world"
        case Verified():
            pinned = "" if event.revision is None else f" revision {event.revision}"
            return f"Verifying{pinned} {'passed' if event.passed else 'failed'}. {event.reason}"
        case Launched():
            return _launch(event)
        case Exited(status=status):
            if status is None:
                return "The lab ended the program"
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            return f"The program {how}"
        case Tampering():
            return event.summary
        case Extracting(claims=True):
            return f"Its reply makes no plain claim, and goes to {event.model} to be read"
        case ClaimsRead():
            claims = [f"{c.says.replace('_', ' ')}: {_brief(c.quote)!r}" for c in event.claims]
            return f"The model read the reply as {listed(claims) or 'claiming nothing'}"
        case Extracting():
            return f"It ended in prose, which goes to {event.model} to be read as an answer"
        case Attached():
            return f"Kept the file {_brief(event.name)} ({size(event.bytes)})"
        case _:
            assert_never(event)


def _request(call: Call) -> str:
    sent = f" ({arguments})" if (arguments := arguments_of(call.receipt)) else ""
    line = f"{call.request}{sent} -> {call.told}"
    return (
        f"{line}. Planned fault ({fault}): {call.happened}" if (fault := call.http.fault) else line
    )


def _launch(event: Launched) -> str:
    place = "in the sandbox" if event.isolated else "from a copy of its stored version"
    notes = [place] if event.from_copy else []
    if event.git_revision:
        changed = " with uncommitted changes" if event.git_changes_sha256 else ""
        notes.append(f"at commit {event.git_revision[:8]}{changed}")
    notes += ["unconfined"] if event.confinement == "unconfined" else []
    notes += ["with a tap"] if event.tapped else []
    notes += [f"{name} is not set" for name in event.unset_variables]
    words = without_folders(event.command)
    return ", ".join([f"Started {_brief(' '.join(words))}", *notes])


def arguments_of(receipt: Receipt) -> str:
    if not isinstance(receipt.input, dict):
        return "" if receipt.input is None else _brief(receipt.input)
    return ", ".join(f"{_brief(name)}={_brief(value)}" for name, value in receipt.input.items())


def delivery_of(receipt: Receipt) -> str:
    if call := Call.of(receipt):
        return call.told
    if not receipt.ok:
        return f"{receipt.status} {receipt.error.get('code')}"
    if receipt.body.get("isError"):
        return "the tool's own error"
    if receipt.records_field is None:
        return "done"
    parts = [counted(len(receipt.records), "record")]
    if oversized := receipt.body.get("oversized"):
        parts.append(f"{len(oversized)} too large to send")
    if receipt.body.get("nextCursor"):
        parts.append("more pages exist")
    return ", ".join(parts)


def record_line(record: Json) -> str:
    """Summarise a citable record of any world in one line."""
    if record.get("kind") == "http":
        response = record.get("response")
        silence = "timed out" if record.get("outcome") == "timeout" else "no response"
        ended = response.get("status") if isinstance(response, dict) else silence
        return f"{record.get('method')} {record.get('path')} -> {ended}"
    for name in ("message", "text"):
        if record.get(name):
            return str(record[name])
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


def size(count: int) -> str:
    if count < 1000:
        return counted(count, "byte")
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e3:.1f} KB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if re.fullmatch("[0-9a-f]{64}", text):
        return f"{text[:8]}…"
    return text if len(text) <= BRIEF else f"{text[: BRIEF - 1]}…"
