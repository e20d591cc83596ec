"""A suite's history for one configuration, which is stable after five passes in a row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, Literal

from pydantic import computed_field
from sqlalchemy import Connection, Row, func, select

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Tampered
from agentlab.core.models import Model
from agentlab.experiments.plan import Plan, PlannedAgent
from agentlab.experiments.remembered import remembered, stamp_of
from agentlab.experiments.saved import (
    IS_EXPLORATION,
    NEWEST_FIRST,
    VISIBLE,
    SavedExperiment,
    experiment_of,
)
from agentlab.store.lab import Lab
from agentlab.store.records import check_row
from agentlab.store.runs import stored_run
from agentlab.store.tables import attempts, experiments, runs

STABLE_AFTER = 5
SHOWN = 10
"""How far back a history goes, in experiments that passed or failed."""
_SEARCHED = 500

Result = Literal["pass", "fail", "tampered", "not_assessed"]
_Group = list[tuple[SavedExperiment, PlannedAgent]]


class Entry(Model):
    """One experiment. It passed only if each of the agent's runs did, under a trusted seal."""

    experiment_id: str
    created_at: str
    result: Result
    passed: int
    planned: int


class History(Model):
    """One agent's results on one suite.

    `configuration` is a hash of the agent's version, the cases and their checks' versions.
    """

    suite: str
    agent: PlannedAgent
    configuration: str
    entries: list[Entry]
    """The experiments, newest first."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def streak(self) -> int:
        """The latest passes in a row. An unjudged experiment neither adds one nor ends them."""
        results = (each.result for each in self.entries if each.result != "not_assessed")
        return sum(1 for _ in takewhile("pass".__eq__, results))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stable(self) -> bool:
        return self.streak >= STABLE_AFTER

    @property
    def standing(self) -> str:
        if self.stable:
            return f"{self.streak}{' or more' * (self.streak == SHOWN)} passes in a row"
        return f"{self.streak} of {STABLE_AFTER} passes in a row"


def histories(
    lab: Lab, *, suite: str | None = None, agent: str | None = None, limit: int = 50
) -> list[History]:
    """List histories, latest first. `agent` is a name, a label or the start of a version."""
    with lab.database.reading() as connection:
        found: dict[str, _Group] = defaultdict(list)
        for saved, each in _distinct_agents(map(experiment_of, _newest(connection, _SEARCHED))):
            if suite in (None, saved.plan.source) and _is_named(each, agent):
                found[_configuration(saved.plan, each)].append((saved, each))
        return [
            History(
                suite=group[0][0].plan.source,
                agent=group[0][1],
                configuration=configuration,
                entries=list(_entries(connection, lab, group)),
            )
            for configuration, group in list(found.items())[:limit]
        ]


def failures_to_keep(connection: Connection, lab: Lab, deleting: set[str]) -> set[str]:
    """Find the failures among `deleting` that must stay, or two streaks would join."""
    found: dict[str, _Group] = defaultdict(list)
    for row in _newest(connection, None) if deleting else ():
        with suppress(Tampered):  # It is in no history, and must not stop a prune.
            for saved, each in _distinct_agents([experiment_of(row)]):
                found[_configuration(saved.plan, each)].append((saved, each))
    kept: set[str] = set()
    # One that is kept for one agent's sake also stays in the other agents' histories.
    while True:
        more = {
            _failure_to_keep(connection, lab, group, deleting - kept) for group in found.values()
        } - {""}
        if not more:
            return kept
        kept |= more


def _failure_to_keep(connection: Connection, lab: Lab, group: _Group, deleting: set[str]) -> str:
    stays = [saved.id not in deleting for saved, _ in group]
    failure = ""
    if stays != sorted(stays, reverse=True):  # Dropping only the oldest can lengthen nothing.
        for saved, agent in group:
            result = _entry(connection, lab, saved, agent).result
            if result in ("fail", "tampered"):
                if saved.id not in deleting:
                    break
                failure = failure or saved.id
            elif result == "pass" and failure and saved.id not in deleting:
                return failure
    return ""


def _newest(connection: Connection, limit: int | None) -> Sequence[Row[Any]]:
    newest = (
        select(experiments).where(VISIBLE, ~IS_EXPLORATION).order_by(*NEWEST_FIRST).limit(limit)
    )
    return connection.execute(newest).all()


def _distinct_agents(
    found: Iterable[SavedExperiment],
) -> Iterator[tuple[SavedExperiment, PlannedAgent]]:
    for saved in found:
        for each in {each.sha256: each for each in reversed(saved.plan.agents)}.values():
            yield saved, each


def _is_named(agent: PlannedAgent, name: str | None) -> bool:
    return name in (None, agent.name, agent.label) or agent.sha256.startswith(name or "-")


def _configuration(plan: Plan, agent: PlannedAgent) -> str:
    """Hash what a history holds fixed. Seeds and repeats may vary: that is more evidence."""
    cases = [[case.sha256, case.evaluators] for case in plan.cases]
    return sha256(canonical([plan.source, agent.sha256, cases]))


def _entries(connection: Connection, lab: Lab, group: _Group) -> Iterator[Entry]:
    judged = 0
    for saved, agent in group:
        stamp = stamp_of(connection, lab, saved.id)
        work = partial(_entry, connection, lab, saved, agent)
        yield (entry := remembered((saved.id, agent.sha256), stamp, work))
        judged += entry.result != "not_assessed"
        if judged == SHOWN:
            return


def _entry(connection: Connection, lab: Lab, saved: SavedExperiment, agent: PlannedAgent) -> Entry:
    plan = saved.plan
    copies = sum(each.sha256 == agent.sha256 for each in plan.agents)
    planned = copies * len(plan.cases) * len(plan.seeds)
    its_runs = (
        select(runs)
        .join(attempts, attempts.c.run_id == runs.c.id)
        .where(attempts.c.experiment_id == saved.id, ~attempts.c.yardstick)
        .where(runs.c.agent_sha256 == agent.sha256)
    )
    by_verdict = its_runs.with_only_columns(runs.c.verdict, func.count(attempts.c.slot.distinct()))
    counts = dict(connection.execute(by_verdict.group_by(runs.c.verdict)).all())
    result: Result = "not_assessed"
    if "tampered" in counts or "fail" in counts:
        result = "tampered" if "tampered" in counts else "fail"
    elif counts.get("pass") == planned:
        seals = [check_row(stored_run(row), lab.keyring) for row in connection.execute(its_runs)]
        if any(seal.broken for seal in seals):
            result = "tampered"
        elif all(seal.status == "verified" for seal in seals):
            result = "pass"
    return Entry(
        experiment_id=saved.id,
        created_at=saved.created_at,
        result=result,
        passed=counts.get("pass", 0),
        planned=planned,
    )
