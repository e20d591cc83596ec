"""Bearer tokens that open one trial's tools for an hour. Only their hashes are stored."""

import secrets
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, true, update

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.core.worlds import Trial
from agentlab.store.records import Header
from agentlab.store.tables import events, grants, runs, trials
from agentlab.store.trials import LOCK_NEWEST, as_trial, lock_newest

LIFETIME = timedelta(hours=1)

_UNREVOKED = grants.c.revoked_at.is_(None)
_WORKS = _UNREVOKED & (grants.c.expires_at > func.now())
_BY_TOKEN = (grants.c.token_sha256 == bindparam("hash")) & _WORKS
_LOCK = LOCK_NEWEST.join(grants, grants.c.trial_id == runs.c.trial_id).where(_BY_TOKEN)
_COUNTS = (
    select(*(func.count().filter(events.c.kind == k).label(k) for k in ("receipt", "answer")))
    .where(events.c.run_id == bindparam("run"))
    .subquery()
)
# The grant is checked again, since it may have been revoked during the wait for the lock.
_PROGRESS = (
    select(trials.c.state, trials.c.state_sha256, _COUNTS)
    .join_from(trials, grants, grants.c.trial_id == trials.c.id)
    .join(_COUNTS, true())
    .where(_BY_TOKEN)
)


class Granted(NamedTuple):
    run: Header
    trial: Trial
    receipts: int
    answered: bool


def issue_grant(connection: Connection, trial_id: str) -> str:
    token = f"lab_{secrets.token_hex(24)}"
    issuing = insert(grants).values(expires_at=func.now() + LIFETIME)
    connection.execute(issuing, {"token_sha256": hash_token(token), "trial_id": trial_id})
    return token


def revoke_grants(connection: Connection, trial_id: str) -> None:
    theirs = update(grants).where(grants.c.trial_id == trial_id, _UNREVOKED)
    connection.execute(theirs.values(revoked_at=func.now()))


def renew_grants(connection: Connection, trial_id: str) -> None:
    theirs = update(grants).where(grants.c.trial_id == trial_id, _UNREVOKED)
    connection.execute(theirs.values(expires_at=func.now() + LIFETIME))


def working_token_hash(connection: Connection, trial_id: str) -> str | None:
    """Find the hash of the trial's token, unless that is expired or revoked."""
    query = select(grants.c.token_sha256).where(grants.c.trial_id == trial_id, _WORKS)
    return connection.scalars(query).first()


def lock_granted(connection: Connection, token: str, settings: Settings) -> Granted:
    """Lock the run that the token acts in, and load its trial."""
    given = {"hash": hash_token(token)}
    run = lock_newest(connection, _LOCK, given)
    now = connection.execute(_PROGRESS, {**given, "run": run.id}).first() if run else None
    if run is None or now is None:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    trial = as_trial(connection, run, settings, now.state, now.state_sha256)
    return Granted(run, trial, now.receipt, bool(now.answer))


def hash_token(token: str) -> str:
    return sha256(token.encode(errors="replace"))
