"""The job that steers an exploration: it queues what the search wants, within the budgets."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from sqlalchemy import Connection, func, insert, select

from agentlab.cases.varied import with_faults
from agentlab.core.canonical import canonical, sha256
from agentlab.core.phrases import counted
from agentlab.core.probes import Probe
from agentlab.core.results import RunError
from agentlab.experiments.lifecycle import frozen_case
from agentlab.experiments.saved import SavedExperiment, experiment_of, lock_experiment
from agentlab.exploration.saved import Ended, ExploreSpec, RunReader, search_of
from agentlab.exploration.search import Attempt, Search
from agentlab.reports.narration import dollars
from agentlab.runner.budget import halt, spending
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import RunSpec, enqueue_runs
from agentlab.store.files import put_files
from agentlab.store.records import new_id
from agentlab.store.tables import attempts, experiments

RUN_LIMIT = "run_limit"

_TRIES = 2
"""How often a probe may end in a harness fault before it is left for `resume`."""
_FAULTS_IN_A_ROW, _FAULTS_IF_IT_HAS_WORKED = 2, 10


async def explore_job(context: JobContext) -> None:
    await context.steer((await asyncio.to_thread(_Driver, context)).step)


def next_probes(search: Search, room: int, runs_left: int, skipped: set[bytes]) -> list[Probe]:
    """Choose what to start now, so that neither hangs nor clean runs crowd out the rest."""
    active = [attempt.probe for attempt in search.attempts if attempt.active]
    begun = Counter(map(_crowds, active))
    most = {"hang": max(1, (room + len(active)) // 2), "clean": max(1, runs_left // 4), "": room}
    skipped, chosen = skipped | {probe.key for probe in active}, list[Probe]()
    for probe in search.wanted:
        kind = _crowds(probe)
        if len(chosen) >= min(room, runs_left):
            break
        if probe.key not in skipped and not (kind and begun[kind] >= most[kind]):
            begun[kind] += 1
            chosen.append(probe)
    return chosen


def _crowds(probe: Probe) -> str:
    if probe.purpose == "search" and probe.faults[-1].get("how") == "hang":
        return "hang"
    return "clean" if probe.purpose == "clean" and probe.number == 1 else ""


class _Driver:
    def __init__(self, context: JobContext) -> None:
        assert context.job.experiment_id
        self._id, self._job = context.job.experiment_id, context.job
        self._spec = ExploreSpec.model_validate(context.job.spec)
        self._reader = RunReader(context.lab, self._id)
        self._seen: list[Attempt] | None = None
        with context.lab.database.reading() as connection:
            self._plan = self._saved(connection).plan
            last = select(func.max(attempts.c.round)).where(attempts.c.experiment_id == self._id)
            self._round = (connection.scalar(last) or 0) + 1
        self._cases = {case.id: case for case in self._plan.cases}

    def step(self, connection: Connection) -> bool:
        """Queue what there is room for. Return False once nothing runs and nothing will."""
        found = self._reader.read(connection)
        active = sum(attempt.active for attempt in found)
        if active and found == self._seen:
            return True
        self._seen = found
        lock_experiment(connection, self._id)
        if self._saved(connection).halted:
            return bool(active)
        this_round = [each for each in self._reader.ended.values() if each.round == self._round]
        if fault := _lasting_fault(this_round):
            halt(connection, self._id, fault)
            return bool(active)
        search, skipped = search_of(self._plan, found), _given_up(this_round)
        made = sum(each.integrity is not None for each in self._reader.ended.values()) + active
        affordable = self._affordable(connection, active)
        room = min(self._spec.concurrency - active, affordable)
        probes = next_probes(search, room, self._spec.max_runs - made, skipped)
        self._queue(connection, probes, first_slot=len(found))
        if not (probes or active) and any(probe.key not in skipped for probe in search.wanted):
            halt(connection, self._id, self._limit_reached(by_cost=affordable <= 0))
        return bool(probes or active)

    def _saved(self, connection: Connection) -> SavedExperiment:
        this = select(experiments).where(experiments.c.id == self._id)
        return experiment_of(connection.execute(this).one())

    def _affordable(self, connection: Connection, active: int) -> int:
        """Count the runs that the default budget has room for, if each costs as the dearest did."""
        limit, outcomes = (
            self._spec.known_cost_limit_usd,
            (e.attempt.outcome for e in self._reader.ended.values()),
        )
        if limit is None:
            return self._spec.concurrency
        left = limit - spending(connection, self._id).settled_usd
        dearest = max((each.cost_usd or 0 for each in outcomes if each), default=0)
        return int(left / dearest) - active if dearest else self._spec.concurrency * (left > 0)

    def _limit_reached(self, *, by_cost: bool) -> RunError:
        if by_cost:
            budget = dollars(self._spec.known_cost_limit_usd)
            message = f"Another run could take it past the default budget of {budget}."
            return RunError(code="budget_reached", message=message, blame="nobody")
        message = f"It reached its limit of {counted(self._spec.max_runs, 'run')}."
        return RunError(code=RUN_LIMIT, message=message, blame="nobody")

    def _queue(self, connection: Connection, probes: Sequence[Probe], first_slot: int) -> None:
        if not probes:
            return
        specs, files = {}, []
        for probe in probes:
            planned = self._cases[probe.case]
            case = with_faults(frozen_case(connection, planned.sha256), probe.faults)
            files.append(canonical(case))
            specs[new_id()] = RunSpec(
                title=planned.title,
                case_sha256=sha256(files[-1]),
                agent=self._plan.agents[0].ref,
                seed=self._plan.seeds[0],
                max_cost_usd=None,
                origin=self._spec.origin,
                case_read_from=self._spec.read_from[case.file_id],
                clean=probe.purpose == "clean",
                varied=True,
                probe=probe,
            )
        put_files(connection, files)
        shared = {"experiment_id": self._id, "round": self._round, "yardstick": False}
        slots = [{"run_id": run, "slot": slot} for slot, run in enumerate(specs, first_slot)]
        connection.execute(insert(attempts).values(shared), slots)
        enqueue_runs(connection, specs, experiment_id=self._id, worker=self._job.owner)


def _given_up(ended: Sequence[Ended]) -> set[bytes]:
    failures = Counter(
        each.attempt.probe.key for each in ended if (run := each.attempt.outcome) and not run.usable
    )
    return {key for key, times in failures.items() if times >= _TRIES}


def _lasting_fault(ended: Sequence[Ended]) -> RunError | None:
    """Return the harness fault that keeps ending runs, if one does."""
    streak = list(takewhile(bool, (each.harness_fault for each in reversed(ended))))
    needed = _FAULTS_IN_A_ROW if len(streak) == len(ended) else _FAULTS_IF_IT_HAS_WORKED
    return streak[0] if len(streak) >= needed else None
