"""What must hold of any recording of one of Daily's faults, committed or fresh."""

import re

from agentlab.core.settings import bundled
from agentlab.stacks.spec import load_stack
from agentlab.worlds.recording.availability import availability_of
from agentlab.worlds.recording.cause import expected_cause, lines_showing

DAILY = load_stack(bundled("scenarios") / "daily" / "stack.toml").spec

_FAULTS = [name.replace("-", "[-_ ]") for name in DAILY.faults]
_CAUSES = {fault.cause.kind for fault in DAILY.faults.values()} - {"none"}
_CONTROLLER = [
    r"\bfaults?\b|inject|\brestor|confirm|baseline|outage|controller|recorder|agentlab",
    r"SIGSTOP|SIGKILL|\bpaused\b|\bstopped\b|shutdown request",
    r"ALTER (ROLE|TABLE|SYSTEM)|REVOKE|GRANT|LOCK TABLE|pg_terminate_backend|pg_sleep",
]
_GIVEAWAY = re.compile("|".join([*_FAULTS, *_CAUSES, *_CONTROLLER]), re.IGNORECASE)
# Every secret is 48 hex digits, and its hash is 64.
_SECRET = re.compile(r"[0-9a-f]{48}|bearer \w|://[^/\s:]*:(?!\[REDACTED])[^/\s]+@", re.IGNORECASE)
# PostgreSQL's container keeps its data in the same place on every machine.
_MACHINE = re.compile(r"/(home|Users|root|tmp|usr|opt|work|private|var(?!/lib/postgresql/data))/")


def leaks_in(folder):
    """What would give the answer, a secret or the machine away, by file."""
    hashes = re.compile(r"\b[0-9a-f]{64}\b")
    texts = {file.name: file.read_text() for file in folder.iterdir()}
    found = [("evidence.jsonl", each[0]) for each in _GIVEAWAY.finditer(texts["evidence.jsonl"])]
    for name, text in texts.items():
        searched = text if name == "evidence.jsonl" else hashes.sub("", text)
        found += [
            (name, each[0]) for rule in (_SECRET, _MACHINE) for each in rule.finditer(searched)
        ]
    return sorted(set(found))


def flaws_of(capture):
    """How a capture falls short of what its fault declares."""
    fault = DAILY.faults[capture.manifest.settings.fault]
    state = "recovered" if fault.shape == "recovers" else "failing"
    state = state if fault.breaks else "healthy"
    outcomes = capture.manifest.outcomes
    flaws = [f"{name}: {each.detail}" for name, each in outcomes.items() if not each.passed]
    if (found := availability_of(capture).state) != state:
        flaws.append(f"it is {found}, not {state}")
    if expected_cause(capture) != fault.cause:
        flaws.append("the controller did not record the declared cause")
    if fault.breaks and not lines_showing(fault.cause, capture).count:
        flaws.append("no log line shows the cause")
    return flaws + [f"{name} holds {text!r}" for name, text in leaks_in(capture.folder)]
