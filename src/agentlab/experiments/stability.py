"""A suite's history for one configuration, which is stable after five passes in a row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal

from pydantic import computed_field
from sqlalchemy import Connection, Row, func, select

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Tampered
from agentlab.core.models import Model
from agentlab.experiments.plan import Plan, PlannedAgent
from agentlab.experiments.saved import IN_SIGHT, NEWEST_FIRST, SavedExperiment, experiment_of
from agentlab.store.lab import Lab
from agentlab.store.records import check_row
from agentlab.store.runs import stored_run
from agentlab.store.tables import attempts, experiments, runs

STABLE_AFTER = 5
SHOWN = 10
"""How far back a history goes, in experiments that passed or failed."""
_SEARCHED = 500

Result = Literal["pass", "fail", "tampered", "not_assessed"]
_Tries = list[tuple[SavedExperiment, PlannedAgent]]


class Entry(Model):
    """One experiment. It passed only if each of the agent's runs did, under a trusted seal."""

    experiment_id: str
    created_at: str
    result: Result
    passed: int
    planned: int


class History(Model):
    """`configuration` is a hash of the agent's version, the cases and their checks' versions."""

    suite: str
    agent: PlannedAgent
    configuration: str
    entries: list[Entry]
    """Newest first."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def streak(self) -> int:
        """An experiment that the lab could not judge neither adds to it nor ends it."""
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
    """The most recently run first. `agent` is a name, a label or the start of a version."""
    with lab.database.reading() as connection:
        found: dict[str, _Tries] = defaultdict(list)
        for saved, each in _entrants(map(experiment_of, _newest(connection, _SEARCHED))):
            if suite in (None, saved.plan.source) and _is_named(each, agent):
                found[_configuration(saved.plan, each)].append((saved, each))
        return [
            History(
                suite=tries[0][0].plan.source,
                agent=tries[0][1],
                configuration=configuration,
                entries=list(_entries(connection, lab, tries)),
            )
            for configuration, tries in list(found.items())[:limit]
        ]


def streak_enders(connection: Connection, lab: Lab, going: set[str]) -> set[str]:
    """Those experiments among `going` that must stay, or earlier passes would join a streak."""
    found: dict[str, _Tries] = defaultdict(list)
    for row in _newest(connection, None) if going else ():
        with suppress(Tampered):  # It is in no history, and must not stop a prune.
            for saved, each in _entrants([experiment_of(row)]):
                found[_configuration(saved.plan, each)].append((saved, each))
    enders: set[str] = set()
    # One that is kept for one agent's sake also stays in the other agents' histories.
    while True:
        more = {_ender(connection, lab, tries, going - enders) for tries in found.values()} - {""}
        if not more:
            return enders
        enders |= more


def _ender(connection: Connection, lab: Lab, tries: _Tries, going: set[str]) -> str:
    stays = [saved.id not in going for saved, _ in tries]
    ender = ""
    if stays != sorted(stays, reverse=True):  # Dropping only the oldest can lengthen nothing.
        for saved, agent in tries:
            result = _entry(connection, lab, saved, agent).result
            if result in ("fail", "tampered"):
                if saved.id not in going:
                    break
                ender = ender or saved.id
            elif result == "pass" and ender and saved.id not in going:
                return ender
    return ""


def _newest(connection: Connection, limit: int | None) -> Sequence[Row[Any]]:
    newest = select(experiments).where(IN_SIGHT).order_by(*NEWEST_FIRST).limit(limit)
    return connection.execute(newest).all()


def _entrants(found: Iterable[SavedExperiment]) -> Iterator[tuple[SavedExperiment, PlannedAgent]]:
    for saved in found:
        for each in {each.sha256: each for each in reversed(saved.plan.agents)}.values():
            yield saved, each


def _is_named(agent: PlannedAgent, name: str | None) -> bool:
    return name in (None, agent.name, agent.label) or agent.sha256.startswith(name or "-")


def _configuration(plan: Plan, agent: PlannedAgent) -> str:
    """Seeds and repeats are no part of it: passing on other seeds is more evidence."""
    cases = [[case.sha256, case.evaluators] for case in plan.cases]
    return sha256(canonical([plan.source, agent.sha256, cases]))


def _entries(connection: Connection, lab: Lab, tries: _Tries) -> Iterator[Entry]:
    judged = 0
    for saved, agent in tries:
        yield (entry := _entry(connection, lab, saved, agent))
        judged += entry.result != "not_assessed"
        if judged == SHOWN:
            return


def _entry(connection: Connection, lab: Lab, saved: SavedExperiment, agent: PlannedAgent) -> Entry:
    plan = saved.plan
    twins = sum(each.sha256 == agent.sha256 for each in plan.agents)
    planned = twins * len(plan.cases) * len(plan.seeds)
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
