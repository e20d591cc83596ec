"""Bearer tokens that open one trial's tools for an hour. Only their hashes are stored."""

import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, insert, select, update

from agentlab.contracts.canonical import sha256
from agentlab.contracts.errors import BadInput
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.tables import grants, runs
from agentlab.store.trials import lock_newest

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
    connection.execute(update(grants).where(_unrevoked(trial_id)).values(revoked_at=func.now()))


def renew_grants(connection: Connection, trial_id: str) -> None:
    renewed = func.now() + LIFETIME
    connection.execute(update(grants).where(_unrevoked(trial_id)).values(expires_at=renewed))


def is_granted(connection: Connection, trial_id: str) -> bool:
    working = exists().where(_unrevoked(trial_id), grants.c.expires_at > func.now())
    return bool(connection.scalar(select(working)))


def lock_granted_run(connection: Connection, token: str) -> Header:
    """The run that the token acts in, locked so that its calls happen one at a time."""
    run = lock_newest(connection, _GRANTED_RUN, {"hash": _hash(token)})
    if run is None:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    return run


def _unrevoked(trial_id: str) -> ColumnElement[bool]:
    return (grants.c.trial_id == trial_id) & grants.c.revoked_at.is_(None)


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace"))
