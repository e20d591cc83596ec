"""Where a repair stands, as a verdict and one sentence."""

from dataclasses import dataclass
from typing import Literal

from agentlab.contracts.phrases import counted
from agentlab.repairs.report import RepairReport
from agentlab.web.repair.activity import Activity


@dataclass(frozen=True)
class Standing:
    tone: Literal["good", "bad", "warn", "busy", "waiting", "idle"]
    label: str
    sentence: str


TAMPERED = Standing("bad", "Tampered", "The record was changed, so its verdict no longer counts.")
OUT_OF_DATE = Standing(
    "warn",
    "Out of date",
    "A candidate passed the gate, but what it was tried on has changed since.",
)


def standing_of(repair: RepairReport, activity: Activity | None) -> Standing:
    if repair.integrity.broken:
        return TAMPERED
    target, decision = repair.target, repair.approval and repair.approval.decision
    if repair.swapping:
        why = f"A swap of {target} has begun. If it was cut off, the next command settles it."
        return Standing("warn", "Being swapped", why)
    if decision and repair.state in ("accepted", "promoted"):
        name, who = repair.candidate(decision.after_sha256).name, decision.reviewer
        if repair.state == "accepted":
            why = f"{who} signed for {name}. {target} is unchanged until it is promoted."
            return Standing("good", "Accepted", why)
        return Standing("good", "Promoted", f"{name} replaced {target}. {who} signed for it.")
    if repair.state == "captured":
        why = "The failure is on record. Nobody has yet decided that it is worth repairing."
        return Standing("waiting", "Captured", why)
    if repair.state in ("triaged", "validating"):
        return _under_way(repair, activity)
    if any(each.kind == "rolled_back" for each in repair.history):
        why = f"{target} was restored to the bytes that it had before the promotion."
        return Standing("idle", "Rolled back", why)
    closing = next(each for each in reversed(repair.history) if each.kind == repair.state)
    return Standing("idle", repair.state.capitalize(), f"{closing.summary} No file was changed.")


def _under_way(repair: RepairReport, activity: Activity | None) -> Standing:
    last = repair.attempts[-1] if repair.attempts and repair.state == "validating" else None
    waiting = sum(each.verdict is None for each in repair.candidates)
    if last and activity:
        who = counted(len(last.manifest.candidates), "candidate")
        what = {
            "validation": f"{who} against the baseline on the validation split",
            "holdout": "the best candidate against the baseline on a blind holdout",
        }
        why = f"Try {last.manifest.number} is running {what[activity.stage]}."
        return Standing("busy", "Validating", why)
    if repair.held:
        name = repair.candidate(repair.held[0]).name
        why = f"{name} passed the gate on a blind holdout. Nothing changes until a person signs."
        return Standing("good", "Held for review", why)
    if last and (last.evaluation is None or last.evaluation.problem):
        problem = last.evaluation.problem if last.evaluation else "Its command was stopped."
        why = f"Try {last.manifest.number} did not finish. {problem}"
        if last.evaluation and last.evaluation.tampered:
            return Standing("bad", "Stopped for tampering", why)
        return Standing("warn", "Cut short", why)
    if waiting:
        why = f"{counted(waiting, 'candidate')} for {repair.target}, not yet judged."
        return Standing("waiting", "Ready to validate", why)
    if repair.candidates:
        why = f"Every candidate was rejected, and {repair.target} is unchanged."
        return Standing("bad", "No acceptable repair", why)
    why = f"It is worth repairing, and nobody has yet proposed a change to {repair.target}."
    return Standing("waiting", "Needs a candidate", why)
