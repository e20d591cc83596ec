"""A person's acceptance: their signature on one change and the evaluation that it passed."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.errors import BadInput, Refused
from agentlab.contracts.instants import now
from agentlab.repairs.entries import Accepted
from agentlab.repairs.evidence import Evidence, check_evidence, check_unedited
from agentlab.repairs.findings import Approval, Decision, Evaluation, Manifest
from agentlab.repairs.history import append, lock_repair
from agentlab.repairs.repair import Repair
from agentlab.repairs.reviewers import registered
from agentlab.repairs.target import Target
from agentlab.runs.lab import Lab
from agentlab.store.keys import public_line, sign

_PURPOSE = b"agentlab approval\n"


def evidence_for_review(lab: Lab, repair: Repair, candidate: str | None = None) -> Evidence:
    """Of the candidate that was last held, or the one whose hash begins with `candidate`."""
    repair.state_after("accepted")
    held = [each for each in repair.held if each.startswith((candidate or "").strip().lower())]
    if not held:
        which = f"Candidate {candidate[:64]} is not" if candidate else "No candidate is"
        raise Refused(
            "not_held",
            f"{which} held for review, so there is nothing to accept.",
            f"`agentlab repair show {repair.id[:8]}` says why.",
        )
    evidence = check_evidence(lab, repair, held[0])
    check_unedited(Target.of(repair.captured), evidence)
    return evidence


def accept(lab: Lab, shown: Evidence, key: Ed25519PrivateKey) -> Repair:
    """`shown` is what the reviewer saw, and so what they sign."""
    reviewer, manifest = registered(lab, public_line(key.public_key())), shown.manifest
    decision = Decision(
        repair_id=manifest.repair_id,
        target=manifest.target,
        before_sha256=sha256(shown.before),
        after_sha256=sha256(shown.after),
        manifest_sha256=manifest.digest,
        evaluation_sha256=shown.evaluation.digest,
        reviewer=reviewer.name,
        decided_at=now(),
    )
    approval = Approval(decision=decision, signature=sign(key, canonical(decision), _PURPOSE))
    with lab.database.transaction() as connection:
        repair = lock_repair(connection, lab, manifest.repair_id)
        held = repair.holding(decision.after_sha256)
        if held is None or held.evaluation != shown.evaluation:
            raise BadInput("conflict", "The repair changed while you read it.", "Look at it again.")
        return append(connection, lab, repair, Accepted(approval=approval))


def flaw_in(approval: Approval, manifest: Manifest, evaluation: Evaluation) -> str | None:
    """Why this is no approval of the candidate that this evaluation holds. It needs no lab."""
    decision = approval.decision
    for holds, flaw in (
        (approval.signature.holds_for(canonical(decision), _PURPOSE), "does not hold"),
        (decision.after_sha256 == evaluation.held, "is for another candidate"),
        (decision.repair_id == manifest.repair_id, "is for another repair"),
        (decision.target == manifest.target, "is for another file"),
        (decision.before_sha256 == manifest.baseline.sha256, "is for another baseline"),
        (decision.before_sha256 != decision.after_sha256, "is for no change"),
        (decision.evaluation_sha256 == evaluation.digest, "is for another evaluation"),
        (decision.manifest_sha256 == manifest.digest, "is for another manifest"),
        (evaluation.manifest_sha256 == manifest.digest, "is for an evaluation of another manifest"),
    ):
        if not holds:
            return f"The reviewer's signature {flaw}."
    return None
