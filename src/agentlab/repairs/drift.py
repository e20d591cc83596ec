"""Check that a repair's record, its evidence and its target still agree."""

from collections.abc import Callable

from pydantic import Field

from agentlab.core.canonical import sha256
from agentlab.core.errors import Exit, LabError, Refused, Tampered
from agentlab.core.models import Model
from agentlab.repairs.approval import flaw_in
from agentlab.repairs.evaluation import check_runs
from agentlab.repairs.evidence import check_controls
from agentlab.repairs.receipts import check_receipt
from agentlab.repairs.repair import Repair, Try
from agentlab.repairs.target import Target
from agentlab.store.lab import Lab


class Inspection(Model):
    name: str
    ok: bool
    detail: str
    exit_code: int = Field(default=0, exclude=True)


def inspect(lab: Lab, repair: Repair) -> list[Inspection]:
    checks: dict[str, Callable[[Lab, Repair], str | None]] = {
        "History": _history,
        "Target": _target,
        "Evidence": _evidence,
        "Controls": _controls,
        "Receipt": _receipt,
    }
    found = []
    for name, check in checks.items():
        try:
            if detail := check(lab, repair):
                found.append(Inspection(name=name, ok=True, detail=detail))
        except LabError as error:
            code = Exit.NOT_ASSESSED if error.code == "unknown_signer" else error.exit_code
            # Files, cases and the lab itself go on changing, which is no tampering.
            code = Exit.FAIL if name in ("Target", "Controls") else code
            found.append(Inspection(name=name, ok=False, detail=error.message, exit_code=code))
            if name == "History":
                break
    return found


def _history(_lab: Lab, repair: Repair) -> str:
    repair.require_trusted()
    return repair.integrity.reason


def _target(_lab: Lab, repair: Repair) -> str:
    target = Target.of(repair.captured)
    found, expected, which = sha256(target.read()), None, ""
    if repair.receipt:
        promotion, promoted = repair.receipt.promotion, repair.state == "promoted"
        expected = promotion.after_sha256 if promoted else promotion.before_sha256
        which = "promoted" if promoted else "restored"
    elif held := _held(repair):
        expected, which = held.frozen.manifest.baseline.sha256, "evaluated"
    if expected and found != expected:
        raise Refused(
            "target_changed",
            f"Drift: {target.shown} has hash {found[:12]}, and {expected[:12]} was {which}.",
        )
    return f"{target.shown} has hash {found[:12]}{f', as it was {which}' if which else ''}."


def _evidence(lab: Lab, repair: Repair) -> str | None:
    held = _held(repair)
    if held is None or held.evaluation is None:
        return None
    check_runs(lab, held.evaluation)
    if repair.approval and (
        flaw := flaw_in(repair.approval, held.frozen.manifest, held.evaluation)
    ):
        raise Tampered("seal_mismatch", flaw)
    signed = (
        f", and {repair.approval.decision.reviewer}'s signature holds" if repair.approval else ""
    )
    return f"Every run is the sealed one that was evaluated{signed}."


def _controls(_lab: Lab, repair: Repair) -> str | None:
    if held := _held(repair):
        check_controls(held.frozen)
        return "The cases and evaluators are as they were frozen."
    return None


def _receipt(lab: Lab, repair: Repair) -> str | None:
    if repair.receipt is None:
        return None
    integrity = check_receipt(repair.receipt, lab.keyring)
    if integrity.status != "verified":
        raise Tampered("seal_mismatch", integrity.reason)
    return integrity.reason


def _held(repair: Repair) -> Try | None:
    signed = [repair.approval.decision.after_sha256] if repair.approval else repair.held
    return repair.holding(signed[0]) if signed else None
