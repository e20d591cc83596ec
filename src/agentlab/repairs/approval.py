"""Reviewers' keys, and a reviewer's signature on one change and its evaluation."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, Refused
from agentlab.core.files import read_text
from agentlab.core.instants import now
from agentlab.core.models import Model
from agentlab.repairs.evidence import Evidence, check_evidence, check_unedited
from agentlab.repairs.findings import Approval, Decision, Evaluation, Manifest
from agentlab.repairs.history import append, lock_repair
from agentlab.repairs.repair import Accepted, Repair
from agentlab.repairs.target import Target
from agentlab.store.keys import Seal, key_id, public_line, read_public_key, sign
from agentlab.store.lab import Lab
from agentlab.store.tables import reviewers

_MAKE_ONE = "`ssh-keygen -t ed25519 -f FILE` makes FILE to sign with, and FILE.pub to register."


class Reviewer(Model):
    name: str
    key_id: str
    public_key: str
    added_at: str


def add_reviewer(lab: Lab, path: Path, name: str) -> Reviewer:
    name = name.strip()
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise BadInput("usage", "--name must be a person's name, on one line.")
    try:
        key = read_public_key(path)
    except BadInput as error:
        raise BadInput(error.code, error.message, _MAKE_ONE) from None
    if key == lab.keyring.signing_key.public_key():
        raise BadInput("invalid_key", "That is the lab's own key, and no person's.", _MAKE_ONE)
    for known in list_reviewers(lab):
        if known.key_id == key_id(key):
            if known.name == name:
                return known
            raise BadInput(
                "conflict",
                f"That key is already registered, for {known.name}.",
                f"To rename it, first run `agentlab reviewer remove {known.key_id}`.",
            )
    reviewer = Reviewer(name=name, key_id=key_id(key), public_key=public_line(key), added_at=now())
    body = canonical({"reviewer": reviewer})
    sealed = {"body": body, **dict(lab.keyring.seal(body))}
    with lab.database.transaction() as connection:
        row = insert(reviewers).values(id=reviewer.key_id, **sealed)
        connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=sealed))
    return reviewer


def list_reviewers(lab: Lab) -> list[Reviewer]:
    with lab.database.reading() as connection:
        rows = connection.execute(select(reviewers).order_by(reviewers.c.id)).all()
    bodies = [
        (row.id, json.loads(row.body).get("reviewer"))
        for row, seal in zip(rows, map(Seal.in_row, rows), strict=True)
        if seal.holds_for(row.body) and lab.keyring.trusts(seal)
    ]
    return [Reviewer.model_validate(body) for id_, body in bodies if body and body["keyId"] == id_]


def remove_reviewer(lab: Lab, name: str) -> list[Reviewer]:
    """Remove a reviewer by name or key ID. What they accepted can no longer be promoted."""
    gone = [each for each in list_reviewers(lab) if name.strip() in (each.name, each.key_id)]
    if not gone:
        raise BadInput("not_found", "There is no such reviewer.", "See `agentlab reviewer list`.")
    with lab.database.transaction() as connection:
        connection.execute(delete(reviewers).where(reviewers.c.id.in_(r.key_id for r in gone)))
    return gone


def registered(lab: Lab, public_key: str) -> Reviewer:
    for reviewer in list_reviewers(lab):
        if reviewer.public_key == public_key:
            return reviewer
    raise Refused(
        "unregistered_key",
        "That key is not a registered reviewer's.",
        "Register it with `agentlab reviewer add PUBLIC_KEY_FILE --name NAME`.",
    )


def read_reviewer_key(path: Path, ask_passphrase: Callable[[], str]) -> Ed25519PrivateKey:
    pem, passphrase = read_text(path).encode(), None
    try:
        try:
            key = load_ssh_private_key(pem, None)
        except TypeError:  # How the library says that the key is encrypted.
            passphrase = os.fsencode(ask_passphrase())
            key = load_ssh_private_key(pem, passphrase)
        if isinstance(key, Ed25519PrivateKey):
            return key
    except UnsupportedAlgorithm:
        raise BadInput(
            "invalid_key",
            f"{path} is a hardware key, or locked with a cipher that the lab cannot open.",
            _MAKE_ONE,
        ) from None
    except (ValueError, TypeError):
        if passphrase is not None:
            raise BadInput("invalid_key", f"That is not the passphrase of {path}.") from None
    raise BadInput("invalid_key", f"{path} is not an OpenSSH Ed25519 private key.", _MAKE_ONE)


_PURPOSE = b"agentlab approval\n"


def evidence_for_review(lab: Lab, repair: Repair, candidate: str | None = None) -> Evidence:
    """Check and return the evidence for `candidate`, or for the one last held."""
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
    """Sign for a candidate. `shown` is what the reviewer saw, and so what they sign."""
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
    """Say why an approval does not cover this evaluation's held candidate. It needs no lab."""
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
