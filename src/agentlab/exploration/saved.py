"""Read an exploration's runs from the store, and rebuild its search from them."""

import json
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from agentlab.core.agents import Origin
from agentlab.core.models import Model
from agentlab.core.probes import Probe
from agentlab.core.results import Integrity, RunError
from agentlab.experiments.plan import Plan
from agentlab.exploration.injections import HANG, STALE_READ
from agentlab.exploration.outcomes import Outcome, outcome_of
from agentlab.exploration.search import Attempt, Search
from agentlab.runner.jobs import Job, select_jobs
from agentlab.store.lab import Lab
from agentlab.store.saved_run import read_run
from agentlab.store.tables import attempts, jobs, runs


class ExploreSpec(Model):
    """The job that steers an exploration. Resuming queues another, whose limits then hold."""

    title: str
    origin: Origin | None
    read_from: dict[str, tuple[str, ...]]
    """Where each case's files were read, by the ID of its file."""
    max_runs: int
    known_cost_limit_usd: float | None
    """The default budget. Unlike one that was asked for, it does not refuse an unknown price."""
    concurrency: int


@dataclass(frozen=True)
class Ended:
    attempt: Attempt
    round: int
    integrity: Integrity | None
    harness_fault: RunError | None


@dataclass
class RunReader:
    """Reads an exploration's attempts, each finished one only once."""

    lab: Lab
    experiment_id: str
    ended: dict[str, Ended] = field(default_factory=dict)

    def read(self, connection: Connection) -> list[Attempt]:
        its_job = (jobs.c.run_id == attempts.c.run_id) & (jobs.c.kind == "investigate")
        rows = connection.execute(
            select(attempts, jobs.c.spec, jobs.c.status, jobs.c.error, runs.c.id.label("started"))
            .outerjoin(jobs, its_job)
            .outerjoin(runs, runs.c.id == attempts.c.run_id)
            .where(attempts.c.experiment_id == self.experiment_id)
            .order_by(attempts.c.round, attempts.c.slot)
        )
        found = []
        for row in rows.all():
            if row.run_id not in self.ended:
                # An imported run has no job, and a job that never began has no run.
                planned = Probe.model_validate(json.loads(row.spec)["probe"]) if row.spec else None
                if planned and row.status in ("queued", "running"):
                    found.append(Attempt(planned, row.run_id, active=True))
                    continue
                if row.started:
                    self.ended[row.run_id] = self._finished(
                        connection, row.run_id, row.round, planned
                    )
                else:
                    error = RunError.model_validate(json.loads(row.error)) if row.error else None
                    outcome = Outcome(
                        row.run_id, error.message if error else "", usable=False, cost_usd=0
                    )
                    attempt = Attempt(planned or _UNREADABLE, row.run_id, outcome=outcome)
                    fault = error if error and error.blame == "lab" else None
                    self.ended[row.run_id] = Ended(attempt, row.round, None, fault)
            found.append(self.ended[row.run_id].attempt)
        return found

    def _finished(
        self, connection: Connection, run_id: str, round_number: int, planned: Probe | None
    ) -> Ended:
        run = read_run(connection, self.lab, run_id)
        outcome, error = outcome_of(run), run.result.ending.error if run.result else None
        probe = (run.snapshot and run.snapshot.probe) or planned or _UNREADABLE
        fault = None
        if run.verdict in ("harness_fault", "tampered"):
            fault = RunError(
                code=error.code if error else run.verdict, message=outcome.reason, blame="lab"
            )
        return Ended(Attempt(probe, run_id, outcome=outcome), round_number, run.integrity, fault)


_UNREADABLE = Probe(case="", purpose="search")


def search_of(plan: Plan, found: list[Attempt]) -> Search:
    assert plan.search, "only an exploration has a search"
    left_out = [] if plan.search.stale_reads else [STALE_READ]
    # Only an app is judged on whether it waits for ever.
    left_out += [] if all("app" in case.evaluators for case in plan.cases) else [HANG]
    return Search([case.id for case in plan.cases], found, plan.search.depth, left_out)


def steering_job(connection: Connection, experiment_id: str) -> Job | None:
    """Find an exploration's newest job. One that was imported has none."""
    found = select_jobs(connection, jobs.c.experiment_id == experiment_id, jobs.c.kind == "explore")
    return found[-1] if found else None
