"""Runs as commands and pages show them, singly and listed, with no credential or expectation."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, select, tuple_

from agentlab.checks.unfired import unfired_faults
from agentlab.core.answers import reply_in
from agentlab.core.captures import CAPTURE_ID
from agentlab.core.events import Launched, Turn
from agentlab.core.instants import SECOND, nanoseconds
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted, listed
from agentlab.core.results import (
    Check,
    Conduct,
    Coverage,
    Evidence,
    Extraction,
    Integrity,
    Judgement,
    NamedCheck,
    Result,
    ReviewAttempt,
    RunError,
    UnfiredFault,
    Usage,
    Violation,
)
from agentlab.core.usage import usage_of
from agentlab.store.lab import Lab
from agentlab.store.records import Header, check_row
from agentlab.store.runs import NEWEST_FIRST, NOT_FIXED_GUESS, VISIBLE, find_run, stored_run
from agentlab.store.saved_run import SavedRun, readable, shown_verdict
from agentlab.store.tables import runs

_RECENT = 1_000


class AgentName(Model):
    name: str
    kind: str
    sha256: str


class RunSummary(Model):
    id: str
    trial_id: str
    case: str | None
    capture_id: str | None
    agent: AgentName
    status: str
    verdict: str
    reason: str
    started_at: str
    finished_at: str | None
    seconds: float | None
    usage: Usage | None
    extracted: bool = False
    extraction: Extraction | None = None
    """Set where a model read the answer out of the agent's prose. Its usage is not the agent's."""


class Git(Model):
    revision: str
    changes_sha256: str | None


class RunFile(Model):
    name: str
    sha256: str
    bytes: int


class CleanRun(Model):
    """A run without faults, with which an `app` run was compared."""

    run_id: str
    cost_usd: float | None


class RunReport(RunSummary):
    git: Git | None
    confinement: Literal["confined", "unconfined"] | None = None
    """Whether the lab's keys and answers were hidden from a program."""
    task: str | None
    seed: int | None
    error: RunError | None
    answer: Json | None
    reply: str
    """The agent's plain reply, or "" if it gave another kind of answer, or none."""
    turns: list[Turn] = Field(default_factory=list)
    user: Extraction | None = None
    """The model that played the user. Its usage is not the agent's."""
    violations: list[Violation]
    evidence: Evidence | None
    outcome: Check | None
    extra_checks: tuple[NamedCheck, ...] = ()
    unfired_faults: tuple[UnfiredFault, ...] = ()
    faults: list[Json] = Field(default_factory=list)
    """The faults that were planned, as a case's file writes them."""
    clean: bool = False
    """Whether it ran without faults, for other runs to be compared with."""
    clean_runs: tuple[CleanRun, ...] = ()
    files: list[RunFile] = Field(default_factory=list)
    conduct: Conduct | None
    evaluators: dict[str, int] | None
    coverage: Coverage | None
    reviews: list[ReviewAttempt]
    regrade: Judgement | None
    integrity: Integrity

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        source = [self.case] if self.case else ["--capture", self.capture_id or ""]
        again = run_command(source, self.agent.name, self.seed or 0, self.faults)
        return f"{self.reason}\nRepeat it: agentlab {again}\nSee it: agentlab show {self.id[:8]}"

    @property
    def unfired_note(self) -> str | None:
        if not self.unfired_faults:
            return None
        faults = listed([str(fault) for fault in self.unfired_faults], most=10)
        return (
            f"{counted(len(self.unfired_faults), 'planned fault')} never fired: {faults}. "
            "This run does not show how the agent handles that."
        )


@dataclass(frozen=True)
class RunFilter:
    """Which runs to list.

    `source` is `case`, `capture`, or the ID of one. An empty value lets every run through.
    """

    source: str = ""
    verdict: str = ""
    agent: str = ""


EVERY_RUN = RunFilter()


@dataclass(frozen=True)
class RunPage:
    runs: list[RunSummary]
    next_cursor: str | None


def summarise(header: Header, saved_result: bytes | None, integrity: Integrity) -> RunSummary:
    result = readable(saved_result, Result.model_validate)
    if integrity.broken:
        reason = integrity.reason
    else:
        reason = result.judgement.reason if result else "The run has not finished."
    return RunSummary(
        id=header.id,
        trial_id=header.trial_id,
        case=header.case_id,
        capture_id=header.capture_id,
        agent=AgentName(name=header.agent_name, kind=header.agent_kind, sha256=header.agent_sha256),
        status=header.status,
        verdict=shown_verdict(header, integrity),
        reason=reason,
        started_at=header.started_at,
        finished_at=header.finished_at,
        seconds=_seconds(header),
        usage=result.usage if result else None,
        extracted=bool(
            result and result.extraction and result.answer and not reply_in(result.answer)
        ),
        extraction=result.extraction if result else None,
    )


def report(run: SavedRun) -> RunReport:
    summary = dict(summarise(run.header, run.record.run.result, run.integrity))
    if run.integrity.status == "not_finished":
        summary["usage"] = usage_of(run.trace.events, metered=run.header.metered)
    judgement = run.result.judgement if run.result else None
    answer = run.result.answer if run.result else run.trace.answer
    return RunReport(
        **summary,
        git=_git(run),
        confinement=next(
            (each.confinement for each in run.trace.events if isinstance(each, Launched)), None
        ),
        seed=run.snapshot.seed if run.snapshot else None,
        task=run.snapshot.task if run.snapshot else None,
        error=run.result.ending.error if run.result else None,
        answer=answer,
        reply=reply_in(answer),
        turns=run.trace.turns,
        user=run.result.user if run.result else None,
        violations=list(judgement.all_violations) if judgement else [],
        evidence=judgement.evidence if judgement else None,
        outcome=judgement.outcome if judgement else None,
        extra_checks=judgement.extra_checks if judgement else (),
        # While a run is open, a person who works in it must not learn what is planned.
        unfired_faults=unfired_faults(run.snapshot, run.trace)
        if judgement and run.snapshot
        else (),
        faults=[each.as_written for each in run.snapshot.faults]
        if judgement and run.snapshot
        else [],
        clean=bool(run.snapshot and run.snapshot.clean),
        clean_runs=_clean_runs(run),
        files=[
            RunFile(name=each.name, sha256=each.sha256, bytes=each.bytes)
            for each in run.trace.files.values()
        ],
        conduct=judgement.conduct if judgement else None,
        evaluators=judgement.evaluators if judgement else None,
        coverage=run.coverage,
        reviews=run.reviews,
        regrade=run.regrade,
        integrity=run.integrity,
    )


def run_command(source: list[str], agent: str, seed: int, faults: Sequence[Json]) -> str:
    """Write the arguments of `agentlab` that make a run again."""
    given = [word for fault in faults for word in ("--fault", json.dumps(fault))]
    return shlex.join(
        ["run", *source, "--agent", agent, *(["--seed", str(seed)] * bool(seed)), *given]
    )


def _seconds(header: Header) -> float | None:
    if header.finished_at is None:
        return None
    return round((nanoseconds(header.finished_at) - nanoseconds(header.started_at)) / SECOND, 3)


def _clean_runs(run: SavedRun) -> tuple[CleanRun, ...]:
    if run.snapshot is None or run.snapshot.case.world != "app":
        return ()
    compared = run.snapshot.expectation.get("clean", ())
    return tuple(CleanRun(run_id=each["runId"], cost_usd=each["costUsd"]) for each in compared)


def _git(run: SavedRun) -> Git | None:
    for event in run.trace.events:
        if isinstance(event, Launched) and event.git_revision:
            return Git(revision=event.git_revision, changes_sha256=event.git_changes_sha256)
    return None


def list_runs(
    lab: Lab, only: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
) -> RunPage:
    """List a page of runs. `after` is the ID of the last run on the page before."""
    conditions = _conditions(only)
    with lab.database.reading() as connection:
        if after:
            key = (runs.c.started_at, runs.c.id)
            last = connection.execute(select(*key).where(runs.c.id == find_run(connection, after)))
            conditions.append(tuple_(*key) < tuple(last.one()))
        query = select(runs).where(*conditions).order_by(*NEWEST_FIRST).limit(limit + 1)
        found = [stored_run(row) for row in connection.execute(query)]
    page = [summarise(run.header, run.result, check_row(run, lab.keyring)) for run in found[:limit]]
    return RunPage(page, page[-1].id if len(found) > limit else None)


def recent_names(connection: Connection) -> tuple[list[str], list[str]]:
    """List the sources and the agents of the newest runs, to offer as filters."""
    newest = select(runs.c.case_id, runs.c.capture_id, runs.c.agent_name).order_by(*NEWEST_FIRST)
    rows = connection.execute(
        select(newest.where(VISIBLE).limit(_RECENT).subquery()).distinct()
    ).all()
    sources = {row.case_id or row.capture_id or "" for row in rows}
    return sorted(sources), sorted({row.agent_name for row in rows})


def _conditions(only: RunFilter) -> list[Any]:
    conditions: list[Any] = [VISIBLE]
    if only.source == "case":
        conditions.append(runs.c.case_id.is_not(None))
    elif only.source == "capture":
        conditions.append(runs.c.capture_id.is_not(None))
    elif re.fullmatch(CAPTURE_ID, only.source):
        conditions.append(runs.c.capture_id == only.source)
    elif only.source:
        conditions.append(runs.c.case_id == only.source)
    if only.verdict == "not_assessed":
        conditions.append((runs.c.verdict == only.verdict) | runs.c.verdict.is_(None))
    elif only.verdict:
        conditions.append(runs.c.verdict == only.verdict)
    conditions.append(runs.c.agent_name == only.agent if only.agent else NOT_FIXED_GUESS)
    return conditions
