"""Issue and check the bearer tokens that open a trial's tools. Only their hashes are stored."""

import secrets
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, true, update

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.core.worlds import Trial
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST, stored_run
from agentlab.store.tables import events, grants, runs, trials
from agentlab.store.trials import as_trial

LIFETIME = timedelta(hours=1)

_UNREVOKED = grants.c.revoked_at.is_(None)
_WORKS = _UNREVOKED & (grants.c.expires_at > func.now())
_COUNTS = (
    select(*(func.count().filter(events.c.kind == k).label(k) for k in ("receipt", "answer")))
    .where(events.c.run_id == runs.c.id)
    .lateral()
)
_GRANTED = (
    select(runs, trials.c.state, trials.c.state_sha256, _COUNTS)
    .join_from(grants, runs, runs.c.trial_id == grants.c.trial_id)
    .join(trials, trials.c.id == grants.c.trial_id)
    .join(_COUNTS, true())
    .where(grants.c.token_sha256 == bindparam("hash"), _WORKS)
    .order_by(*NEWEST_FIRST)
    .limit(1)
)


class Granted(NamedTuple):
    run: Header
    trial: Trial
    receipts: int
    answered: bool
    changed_outside: bool
    """Whether the state is not the one that the lab last saved."""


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


def read_granted(connection: Connection, token: str, settings: Settings) -> Granted:
    """Read the run that a token acts in, and its trial, at one moment and with no lock."""
    row = connection.execute(_GRANTED, {"hash": hash_token(token)}).first()
    if row is None:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    run = stored_run(row).header
    trial = as_trial(connection, run, settings, row.state)
    return Granted(
        run, trial, row.receipt, bool(row.answer), row.state_sha256 != trial.state_sha256
    )


def hash_token(token: str) -> str:
    return sha256(token.encode(errors="replace"))
