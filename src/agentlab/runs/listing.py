"""Runs, newest first, a page at a time. A page costs the same however deep it lies."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, tuple_

from agentlab.runs.lab import Lab
from agentlab.runs.report import RunSummary, summarise
from agentlab.store.integrity import check_row
from agentlab.store.runs import NEWEST_FIRST, find_run, stored_run
from agentlab.store.tables import runs


@dataclass(frozen=True)
class RunPage:
    runs: list[RunSummary]
    next_cursor: str | None


def list_runs(lab: Lab, *, limit: int = 50, after: str | None = None) -> RunPage:
    """`after` is the ID of the last run on the page before."""
    conditions: list[Any] = []
    with lab.database.reading() as connection:
        if after:
            last = select(runs.c.started_at, runs.c.id).where(
                runs.c.id == find_run(connection, after)
            )
            conditions.append(
                tuple_(runs.c.started_at, runs.c.id) < tuple(connection.execute(last).one())
            )
        query = select(runs).where(*conditions).order_by(*NEWEST_FIRST).limit(limit + 1)
        found = [stored_run(row) for row in connection.execute(query)]
    page = [summarise(run.header, run.result, check_row(run, lab.keyring)) for run in found[:limit]]
    return RunPage(page, page[-1].id if len(found) > limit else None)
