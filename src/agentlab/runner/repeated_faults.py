"""Skip an experiment's waiting runs once the same harness fault keeps ending runs like them.

A fault is traced to one agent on one case, or to one agent on all the cases of one world. Other
runs go on, and `experiment resume` runs the skipped ones.
"""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sqlalchemy import ARRAY, Connection, LargeBinary, Row, Select, any_, func, literal, select
from sqlalchemy import case as case_when

from agentlab.core.results import Ending, RunError
from agentlab.runner.jobs import Job, settle
from agentlab.store.files import get_file
from agentlab.store.tables import attempts, jobs, runs

SKIPPED = "Skipped, since the same harness fault ended"
"""How the reason of a skipped run begins."""

_REPEATS = 3
_REPEATS_IF_IT_MAY_PASS = 10
_CASES_THAT_IMPLICATE_A_WORLD = 3
_OUTAGES = ("model_unavailable", "provider_error")
_HISTORY = 1000
_NUMBERS = re.compile(r"\b\w*\d\w*\b")
_JUDGED = ("pass", "fail")
_FAULTED = (runs.c.verdict == "harness_fault") | (runs.c.id.is_(None) & (jobs.c.status == "failed"))


@dataclass(frozen=True)
class Fault:
    code: str
    message: str

    @property
    def kind(self) -> tuple[str, str]:
        """A key shared by faults that differ only in numbers and IDs, or are one outage."""
        return self.code, "" if self.code in _OUTAGES else _NUMBERS.sub("", self.message)


@dataclass(frozen=True)
class _Ended:
    """How one run ended. `fault` is None if it was judged."""

    case: str
    round: int
    fault: Fault | None


def skip_after_repeated_fault(connection: Connection, job: Job) -> None:
    """Skip the waiting runs that would meet the same fault again.

    Call it in the transaction that ended `job` with a harness fault.
    """
    assert job.experiment_id
    agent, case = job.spec["agent"]["sha256"], job.spec["caseSha256"]
    history = _history(connection, job.experiment_id, agent)

    @functools.cache
    def world_of(digest: str) -> object:
        saved = json.loads(get_file(connection, digest))
        return saved["world"], saved.get("code")

    scopes: list[tuple[Callable[[str], bool], int]] = [
        (lambda other: world_of(other) == world_of(case), _CASES_THAT_IMPLICATE_A_WORLD),
        (lambda other: other == case, 1),
    ]
    for in_scope, cases_needed in scopes:
        ended = [each for each in history if in_scope(each.case)]
        streak = _streak(ended)
        if len({each.case for each in streak}) < cases_needed or not (fault := streak[0].fault):
            continue
        # Where other runs were judged, or a provider is down, the next run may well work.
        may_pass = fault.code in _OUTAGES or any(each.fault is None for each in ended)
        if len(streak) >= (_REPEATS_IF_IT_MAY_PASS if may_pass else _REPEATS):
            message = f"{SKIPPED} {len(streak)} runs in a row: {fault.message}"
            _skip(connection, job.experiment_id, agent, in_scope, message)
            return


def faults_so_far(connection: Connection, experiment_id: str) -> list[Fault]:
    """List the latest harness faults since the last start or resume, oldest first."""
    mine = attempts.c.experiment_id == experiment_id
    this_round = select(func.max(attempts.c.round)).where(mine).correlate(None).scalar_subquery()
    query = _ended(experiment_id).where(attempts.c.round == this_round, _FAULTED).limit(20)
    return [_fault(row) for row in connection.execute(query)][::-1]


def _ended(experiment_id: str) -> Select[Any]:
    """Select each attempt with how it ended, the last to be queued first."""
    faulted_result = case_when((runs.c.verdict == "harness_fault", runs.c.result)).label("result")
    return (
        select(jobs.c.spec, jobs.c.error, attempts.c.round, runs.c.verdict, faulted_result)
        .select_from(attempts)
        .join(jobs, (jobs.c.run_id == attempts.c.run_id) & (jobs.c.kind == "investigate"))
        .outerjoin(runs, runs.c.id == attempts.c.run_id)
        .where(attempts.c.experiment_id == experiment_id)
        .order_by(jobs.c.created_at.desc())
    )


def _history(connection: Connection, experiment_id: str, agent: str) -> list[_Ended]:
    query = _ended(experiment_id).where(_FAULTED | runs.c.verdict.in_(_JUDGED))
    rows = ((row, json.loads(row.spec)) for row in connection.execute(query.limit(_HISTORY)))
    return [
        _Ended(spec["caseSha256"], row.round, None if row.verdict in _JUDGED else _fault(row))
        for row, spec in rows
        if spec["agent"]["sha256"] == agent
    ]


def _fault(row: Row[Any]) -> Fault:
    """Read a run's fault. A check that crashed leaves no error, only its verdict's reason."""
    error = json.loads(row.error) if row.error else {}
    reason = json.loads(row.result)["judgement"]["reason"] if row.result else error["message"]
    return Fault(error.get("code", ""), reason)


def _streak(ended: list[_Ended]) -> list[_Ended]:
    """Take the latest runs of one round that all ended in the same fault."""
    if not ended or not (fault := ended[0].fault):
        return []

    def alike(each: _Ended) -> bool:
        return each.round == ended[0].round and bool(each.fault and each.fault.kind == fault.kind)

    return list(takewhile(alike, ended))


def _skip(
    connection: Connection,
    experiment_id: str,
    agent: str,
    in_scope: Callable[[str], bool],
    message: str,
) -> None:
    waiting = (jobs.c.experiment_id == experiment_id) & (jobs.c.status == "queued")
    waiting &= jobs.c.kind == "investigate"
    specs = connection.scalars(select(jobs.c.spec).where(waiting).distinct()).all()
    alike = [
        spec
        for spec, read in zip(specs, map(json.loads, specs), strict=True)
        if read["agent"]["sha256"] == agent and in_scope(read["caseSha256"])
    ]
    listed = jobs.c.spec == any_(literal(alike, ARRAY(LargeBinary)))
    # A job that someone else has locked is being claimed, and simply runs.
    unlocked = select(jobs.c.id).where(waiting, listed).with_for_update(skip_locked=True)
    error = RunError(code="repeated_fault", message=message, blame="nobody")
    settle(connection, jobs.c.id.in_(unlocked), Ending(status="cancelled", error=error))
