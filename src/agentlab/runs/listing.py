"""Runs, newest first, a page at a time. A page costs the same however deep it lies."""

import re
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select, tuple_

from agentlab.contracts.captures import CAPTURE_ID
from agentlab.runs.lab import Lab
from agentlab.runs.report import RunSummary, summarise
from agentlab.store.integrity import check_row
from agentlab.store.runs import ASKED_FOR, IN_SIGHT, NEWEST_FIRST, find_run, stored_run
from agentlab.store.tables import runs

_RECENT = 1_000


@dataclass(frozen=True)
class RunFilter:
    """`source` is `case`, `capture`, or the ID of one. An empty value lets every run through."""

    source: str = ""
    verdict: str = ""
    agent: str = ""


@dataclass(frozen=True)
class RunPage:
    runs: list[RunSummary]
    next_cursor: str | None


EVERY_RUN = RunFilter()


def list_runs(
    lab: Lab, only: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
) -> RunPage:
    """`after` is the ID of the last run on the page before."""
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
    """The sources and the agents of the newest runs, to offer as filters."""
    newest = select(runs.c.case_id, runs.c.capture_id, runs.c.agent_name).order_by(*NEWEST_FIRST)
    rows = connection.execute(
        select(newest.where(IN_SIGHT).limit(_RECENT).subquery()).distinct()
    ).all()
    sources = {row.case_id or row.capture_id or "" for row in rows}
    return sorted(sources), sorted({row.agent_name for row in rows})


def _conditions(only: RunFilter) -> list[Any]:
    conditions: list[Any] = [IN_SIGHT]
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
    conditions.append(runs.c.agent_name == only.agent if only.agent else ASKED_FOR)
    return conditions
