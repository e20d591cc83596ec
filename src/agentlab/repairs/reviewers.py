"""The people whose signature can accept a repair. The lab seals each, so a row alone is nobody."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.contracts.canonical import canonical
from agentlab.contracts.errors import BadInput, Refused
from agentlab.contracts.files import read_text
from agentlab.contracts.instants import now
from agentlab.contracts.models import Model
from agentlab.runs.lab import Lab
from agentlab.store.keys import Seal, key_id, public_line, read_public_key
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
    """By name or key ID. What they accepted can no longer be promoted; receipts stand."""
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
