"""What commands and pages say about a repair. It holds no path, secret or holdout trace."""

import re
from pathlib import Path
from typing import Literal

from agentlab.core.models import Model
from agentlab.core.results import Integrity
from agentlab.repairs.findings import Approval, Evaluation, Manifest, Receipt, Ruling
from agentlab.repairs.history import read_repairs
from agentlab.repairs.repair import (
    Accepted,
    Captured,
    Consulted,
    Entry,
    Evaluated,
    Frozen,
    Moved,
    Proposed,
    Recurred,
    Repair,
    Severity,
    State,
    Swapped,
    Swapping,
)
from agentlab.repairs.target import Target
from agentlab.reports.narration import dollars
from agentlab.store.lab import Lab

NO_ACCEPTABLE_REPAIR = "No acceptable repair."

_FOLDERS = re.compile(r"""(?<![\w:/.])/(?:[^\s/'"`]+/)+""")


class CandidateReport(Model):
    sha256: str
    replaces_sha256: str
    name: str
    origin: Literal["person", "model"]
    model: str | None
    rationale: str
    verdict: Literal["rejected", "hold_for_review"] | None
    reasons: list[str]


class TryReport(Model):
    manifest: Manifest
    manifest_sha256: str
    started_at: str
    validation_id: str
    evaluation: Evaluation | None


class HistoryLine(Model):
    at: str
    kind: str
    summary: str


class RepairSummary(Model):
    id: str
    state: State
    occurrences: int
    agent: str
    target: str
    signal: str
    key: str
    severity: Severity
    summary: str
    created_at: str
    tries: int
    candidates: list[CandidateReport]
    integrity: Integrity


class RepairReport(RepairSummary):
    """A repair in full. `next_command` is what follows `agentlab` for the next step."""

    expected: str
    observed: str
    fixed_when: str
    run_ids: list[str]
    proposals: list[Consulted]
    attempts: list[TryReport]
    approval: Approval | None
    receipt: Receipt | None
    history: list[HistoryLine]
    held: list[str]
    swapping: bool
    successor_id: str | None
    next_command: str | None

    def candidate(self, sha256: str) -> CandidateReport:
        return next(each for each in self.candidates if each.sha256 == sha256)


def list_repairs(lab: Lab) -> list[RepairSummary]:
    """Summarise every repair, skipping one that is too damaged to name its target."""
    with lab.database.reading() as connection:
        return [summarise(each) for each in read_repairs(connection, lab) if each.every(Captured)]


def summarise(repair: Repair) -> RepairSummary:
    captured, rulings = repair.captured, repair.rulings
    return RepairSummary(
        **captured.model_dump(include={"agent", "signal", "key", "summary"}),
        id=repair.id,
        state=repair.state,
        occurrences=repair.occurrences,
        target=Target.of(captured).shown,
        severity=repair.severity,
        created_at=captured.at,
        tries=len(repair.tries),
        candidates=[
            CandidateReport(
                **entry.model_dump(exclude={"at", "kind", "refused"}),
                verdict=rulings[name].verdict if name in rulings else None,
                reasons=_ruling(rulings[name], repair).reasons if name in rulings else [],
            )
            for name, entry in repair.candidates.items()
        ],
        integrity=repair.integrity,
    )


def report(repair: Repair) -> RepairReport:
    return RepairReport(
        **dict(summarise(repair)),
        **repair.captured.model_dump(include={"expected", "observed", "fixed_when"}),
        run_ids=repair.run_ids,
        proposals=[
            each.model_copy(update={"error": each.error and without_folders(each.error, repair)})
            for each in repair.every(Consulted)
        ],
        attempts=[
            TryReport(
                manifest=each.frozen.manifest,
                manifest_sha256=each.frozen.manifest.digest,
                started_at=each.frozen.at,
                validation_id=each.frozen.validation_id,
                evaluation=each.evaluation and _evaluation(each.evaluation, repair),
            )
            for each in repair.tries
        ],
        approval=repair.approval,
        receipt=repair.receipt,
        history=[_history_line(each, repair) for each in repair.entries],
        held=repair.held,
        swapping=repair.swapping is not None,
        successor_id=next((m.successor_id for m in repair.every(Moved) if m.successor_id), None),
        next_command=_next(repair),
    )


def without_folders(message: str, repair: Repair) -> str:
    """Remove folder paths from a message. Known folders go first, as they may hold spaces."""
    known = [str(Path(each.agent_file).parent) for each in repair.every(Captured)]
    known += [each.cases_folder for each in repair.every(Frozen)]
    for folder in sorted(known, key=len, reverse=True):
        message = message.replace(f"{folder}/", "")
    return _FOLDERS.sub("", message)


def _ruling(ruling: Ruling, repair: Repair) -> Ruling:
    return ruling.model_copy(
        update={"reasons": [without_folders(r, repair) for r in ruling.reasons]}
    )


def _evaluation(found: Evaluation, repair: Repair) -> Evaluation:
    if not found.problem:
        return found
    rulings = [_ruling(each, repair) for each in found.rulings]
    return found.model_copy(
        update={"problem": without_folders(found.problem, repair), "rulings": rulings}
    )


def _history_line(entry: Entry, repair: Repair) -> HistoryLine:
    """Summarise a history entry. What a person wrote is kept as written."""
    told, quotes_an_error = _describe(entry), isinstance(entry, Consulted | Evaluated)
    summary = without_folders(told, repair) if quotes_an_error else told
    return HistoryLine(at=entry.at, kind=entry.kind, summary=summary)


def _next(repair: Repair) -> str | None:
    name = repair.id[:8]
    if repair.integrity.broken:
        return None
    if repair.state not in ("triaged", "validating"):
        step = {"captured": "triage", "accepted": "promote", "promoted": "verify"}.get(repair.state)
        return step and f"repair {step} {name}"
    if repair.held and repair.state == "validating":
        which = f" --candidate {repair.held[0][:8]}" if len(repair.held) > 1 else ""
        return f"repair accept {name}{which} --reviewer-key ~/.ssh/id_ed25519"
    if set(repair.candidates) - set(repair.rulings):
        return f"repair validate {name}"
    return f"repair propose {name} --file FILE"


def _describe(entry: Entry) -> str:
    match entry:
        case Recurred():
            return f"Seen again: {entry.summary}"
        case Moved():
            by = f" by {entry.successor_id[:8]}" if entry.successor_id else ""
            moved = "Marked stale" if entry.kind == "stale" else entry.kind.capitalize()
            return f"{moved}{by}. {entry.note}".strip()
        case Consulted():
            asked = f"Asked {entry.model}, at a cost of {dollars(entry.usage.cost_usd)}."
            return f"{asked} {entry.error or ''}".strip()
        case Proposed():
            return f"{entry.model or 'A person'} proposed {entry.name} ({entry.sha256[:8]})."
        case Frozen():
            return f"Try {entry.manifest.number} froze manifest {entry.manifest.digest[:12]}."
        case Evaluated(evaluation=found):
            if found.held:
                return f"Candidate {found.held[:8]} passed the gate, and is held for review."
            return (
                f"The try was cut short. {found.problem}" if found.problem else NO_ACCEPTABLE_REPAIR
            )
        case Accepted(approval=approval):
            decision = approval.decision
            return f"{decision.reviewer} signed for candidate {decision.after_sha256[:8]}."
        case Swapping():
            return f"Began to swap {entry.from_sha256[:12]} for {entry.to_sha256[:12]}."
        case Swapped():
            did = {"promoted": "Promoted", "rolled_back": "Rolled back"}.get(
                entry.kind, "Not swapped"
            )
            return f"{did}: the target has hash {(entry.sha256 or 'unknown')[:12]}."
    return "Captured."
