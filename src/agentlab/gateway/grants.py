"""Bearer tokens that open one trial's tools for an hour. Only their hashes are stored."""

import secrets
from datetime import timedelta

from sqlalchemy import Connection, bindparam, func, insert, select, update

from agentlab.contracts.canonical import sha256
from agentlab.contracts.errors import BadInput
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST, stored_run
from agentlab.store.tables import grants, runs

LIFETIME = timedelta(hours=1)

# Built once, like the other queries of every call: building one costs more than running it.
_GRANTED_RUN = (
    select(runs)
    .join(grants, grants.c.trial_id == runs.c.trial_id)
    .where(
        grants.c.token_sha256 == bindparam("hash"),
        grants.c.revoked_at.is_(None),
        grants.c.expires_at > func.now(),
    )
    .order_by(*NEWEST_FIRST)
    .limit(1)
    .with_for_update(of=runs, key_share=True)
)


def issue_grant(connection: Connection, trial_id: str) -> str:
    token = f"lab_{secrets.token_hex(24)}"
    connection.execute(
        insert(grants).values(
            token_sha256=_hash(token), trial_id=trial_id, expires_at=func.now() + LIFETIME
        )
    )
    return token


def revoke_grants(connection: Connection, trial_id: str) -> None:
    open_ones = (grants.c.trial_id == trial_id) & grants.c.revoked_at.is_(None)
    connection.execute(update(grants).where(open_ones).values(revoked_at=func.now()))


def lock_granted_run(connection: Connection, token: str) -> Header:
    """The run that the token acts in, locked so that its calls happen one at a time."""
    row = connection.execute(_GRANTED_RUN, {"hash": _hash(token)}).first()
    if row is None:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    return stored_run(row).header


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace"))
