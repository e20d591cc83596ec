"""Bearer tokens that open one trial's tools for an hour. Only their hashes are stored."""

import secrets
from datetime import timedelta

from sqlalchemy import Connection, bindparam, func, insert, select, update
from sqlalchemy.dialects.postgresql import INTERVAL

from agentlab.contracts.canonical import sha256
from agentlab.contracts.errors import BadInput
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.statements import Statement, given
from agentlab.store.tables import grants, runs
from agentlab.store.trials import lock_newest

LIFETIME = timedelta(hours=1)

_UNREVOKED = (grants.c.trial_id == bindparam("trial")) & grants.c.revoked_at.is_(None)
_EXPIRY = func.now() + bindparam("lifetime", type_=INTERVAL)
_ISSUE = Statement(insert(grants).values(**given("token_sha256", "trial_id"), expires_at=_EXPIRY))
_REVOKE = Statement(update(grants).where(_UNREVOKED).values(revoked_at=func.now()))
_RENEW = Statement(update(grants).where(_UNREVOKED).values(expires_at=_EXPIRY))
_WORKING = Statement(select(grants.c.trial_id).where(_UNREVOKED, grants.c.expires_at > func.now()))
_GRANTED_RUN = Statement(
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
    _ISSUE(connection, token_sha256=_hash(token), trial_id=trial_id, lifetime=LIFETIME)
    return token


def revoke_grants(connection: Connection, trial_id: str) -> None:
    _REVOKE(connection, trial=trial_id)


def renew_grants(connection: Connection, trial_id: str) -> None:
    _RENEW(connection, trial=trial_id, lifetime=LIFETIME)


def is_granted(connection: Connection, trial_id: str) -> bool:
    return _WORKING(connection, trial=trial_id).first() is not None


def lock_granted_run(connection: Connection, token: str) -> Header:
    """The run that the token acts in, locked so that its calls happen one at a time."""
    run = lock_newest(connection, _GRANTED_RUN, hash=_hash(token))
    if run is None:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    return run


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace"))
