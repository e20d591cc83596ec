"""Promoting an accepted repair, and rolling it back."""

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.errors import Refused, Tampered
from agentlab.contracts.instants import now
from agentlab.repairs.approval import flaw_in
from agentlab.repairs.evidence import Evidence, check_evidence, check_unedited
from agentlab.repairs.findings import Approval, Promotion, Receipt
from agentlab.repairs.repair import Repair
from agentlab.repairs.reviewers import registered
from agentlab.repairs.swap import holding_the_target, swap
from agentlab.repairs.target import Target
from agentlab.runs.lab import Lab
from agentlab.store.files import get_file


def promote(lab: Lab, name: str) -> Repair:
    with holding_the_target(lab, name) as repair:
        repair.state_after("promoted")
        approval, evidence = _check_approved(lab, repair)
        registered(lab, approval.signature.public_key)
        target = Target.of(repair.captured)
        check_unedited(target, evidence)
        promotion = Promotion(
            repair_id=repair.id,
            agent=repair.captured.agent,
            target=target.shown,
            before_sha256=sha256(evidence.before),
            after_sha256=sha256(evidence.after),
            origin=evidence.candidate.origin,
            tries=len(repair.tries),
            manifest=evidence.manifest,
            evaluation=evidence.evaluation,
            approval=approval,
            promoted_at=now(),
        )
        seal = lab.keyring.seal(canonical({"promotion": promotion}))
        receipt = Receipt(promotion=promotion, seal=seal)
        return swap(lab, repair, promotion.before_sha256, evidence.after, receipt)


def _check_approved(lab: Lab, repair: Repair) -> tuple[Approval, Evidence]:
    approval = repair.approval
    if approval is None or repair.holding(approval.decision.after_sha256) is None:
        raise Tampered("seal_mismatch", "No reviewer's signature is for a candidate that is held.")
    evidence = check_evidence(lab, repair, approval.decision.after_sha256)
    if flaw := flaw_in(approval, evidence.manifest, evidence.evaluation):
        raise Tampered("seal_mismatch", flaw)
    return approval, evidence


def roll_back(lab: Lab, name: str) -> Repair:
    """It needs no gate. A file that someone has already put back is left as it is."""
    with holding_the_target(lab, name) as repair:
        repair.state_after("rolled_back")
        if repair.receipt is None:
            raise Tampered("seal_mismatch", f"Repair {repair.id[:8]} is promoted with no receipt.")
        promotion, target = repair.receipt.promotion, Target.of(repair.captured)
        current = sha256(target.read())
        if current not in (promotion.after_sha256, promotion.before_sha256):
            raise Refused(
                "target_changed",
                f"{target.shown} was edited after the promotion, and a rollback would lose that.",
                "Undo those edits first, or roll back the later repair that made them.",
            )
        with lab.database.reading() as connection:
            before = get_file(connection, promotion.before_sha256)
        return swap(lab, repair, current, before, None)
