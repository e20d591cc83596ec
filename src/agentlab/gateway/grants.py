"""Bearer tokens that open one trial's tools for an hour. Only their hashes are stored."""

import secrets
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, true, update
from sqlalchemy.dialects.postgresql import INTERVAL

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.core.worlds import Trial
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.statements import Outcome, Statement, given
from agentlab.store.tables import events, grants, runs, trials
from agentlab.store.trials import as_trial, lock_newest

LIFETIME = timedelta(hours=1)

_UNREVOKED = (grants.c.trial_id == bindparam("trial")) & grants.c.revoked_at.is_(None)
_EXPIRY = func.now() + bindparam("lifetime", type_=INTERVAL)
_ISSUE = Statement(insert(grants).values(**given("token_sha256", "trial_id"), expires_at=_EXPIRY))
_REVOKE = Statement(update(grants).where(_UNREVOKED).values(revoked_at=func.now()))
_RENEW = Statement(update(grants).where(_UNREVOKED).values(expires_at=_EXPIRY))
_WORKING = Statement(select(grants.c.trial_id).where(_UNREVOKED, grants.c.expires_at > func.now()))
_GRANTED = (
    select(runs)
    .join(grants, grants.c.trial_id == runs.c.trial_id)
    .where(
        grants.c.token_sha256 == bindparam("hash"),
        grants.c.revoked_at.is_(None),
        grants.c.expires_at > func.now(),
    )
    .order_by(*NEWEST_FIRST)
    .limit(1)
)
_LOCK = Statement(_GRANTED.with_for_update(of=runs, key_share=True))
_RUN = _GRANTED.with_only_columns(runs.c.id, runs.c.trial_id).subquery()
_COUNTS = (
    select(*(func.count().filter(events.c.kind == k).label(k) for k in ("receipt", "answer")))
    .where(events.c.run_id == _RUN.c.id)
    .lateral()
)
_STANDING = Statement(
    select(_RUN.c.id, trials.c.state, trials.c.state_sha256, _COUNTS)
    .join_from(_RUN, trials, trials.c.id == _RUN.c.trial_id)
    .join(_COUNTS, true())
)


class Granted(NamedTuple):
    run: Header
    trial: Trial
    receipts: int
    answered: bool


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


def lock_granted(connection: Connection, token: str, settings: Settings) -> Granted:
    """The run that the token acts in, locked so that its calls happen one at a time."""
    digest, read = _hash(token), list[Outcome]()

    def lock() -> Outcome:
        locked = _LOCK(connection, hash=digest)
        # It goes in the same round trip, and yet sees all that the lock had to wait for.
        read.append(_STANDING(connection, hash=digest))
        return locked

    run = lock_newest(lock)
    if run is None or (now := read[-1].first()) is None or now.id != run.id:
        raise BadInput(
            "unauthorized",
            "Send `Authorization: Bearer TOKEN` with a token that is neither expired nor revoked.",
        )
    trial = as_trial(connection, run, settings, now.state, now.state_sha256)
    return Granted(run, trial, now.receipt, bool(now.answer))


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace"))
