"""Read an experiment's stored plan, attempts and progress."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, func, select

from agentlab.core.errors import BadInput, Tampered
from agentlab.core.instants import from_datetime
from agentlab.core.models import Model
from agentlab.core.phrases import counted
from agentlab.core.results import RunError
from agentlab.experiments.plan import Plan
from agentlab.reports.narration import dollars
from agentlab.runner.budget import Spending, spending
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.records import StoredRun
from agentlab.store.runs import BLIND_EXPERIMENTS, find_id, require_visible, stored_run
from agentlab.store.tables import attempts, charges, experiments, jobs, runs

NEWEST_FIRST = (experiments.c.created_at.desc(), experiments.c.id.desc())
VISIBLE = experiments.c.id.not_in(BLIND_EXPERIMENTS)
IS_EXPLORATION = experiments.c.plan.contains(b'"search":{')
JUDGED = ("pass", "fail")


@dataclass(frozen=True)
class SlotRun:
    """One run queued for a slot. `run` is None until its job starts, which may be never."""

    run_id: str
    round: int
    run: StoredRun | None
    job_status: str | None
    job_error: RunError | None

    @property
    def judged(self) -> bool:
        return self.run is not None and self.run.header.verdict in JUDGED

    @property
    def undecided(self) -> bool:
        """Whether the agent finished, and the checks could not tell if it had passed."""
        header = self.run.header if self.run else None
        return header is not None and (header.status, header.verdict) == (
            "completed",
            "not_assessed",
        )

    @property
    def tampered(self) -> bool:
        return self.run is not None and self.run.header.verdict == "tampered"

    @property
    def active(self) -> bool:
        return self.job_status in ("queued", "running")


@dataclass(frozen=True)
class SavedExperiment:
    id: str
    plan: Plan
    created_at: str
    max_cost_usd: float | None
    halted: RunError | None
    slot_runs: dict[int, list[SlotRun]]
    """The runs queued for each slot, oldest first."""

    @property
    def active(self) -> bool:
        return any(each.active for slot_runs in self.slot_runs.values() for each in slot_runs)

    def require_fixed_plan(self) -> None:
        if self.plan.search:
            raise BadInput(
                "conflict",
                f"{self.id[:8]} is an exploration, which has findings and no pass rates.",
                f"See them with `agentlab experiment show {self.id[:8]}`.",
            )

    @property
    def last_round(self) -> int:
        return max(
            (each.round for slot_runs in self.slot_runs.values() for each in slot_runs), default=0
        )

    @property
    def missing(self) -> list[int]:
        """List the slots whose agent has yet to finish a run.

        An undecided run is not made again either, or only the agent's clear runs would count.
        """
        return [
            number
            for number in range(len(self.plan.slots))
            if not any(each.judged or each.undecided for each in self.slot_runs.get(number, ()))
        ]


class Progress(Model):
    """Counts over every slot, the fixed guess's included.

    `stalled` means that jobs are waiting and no worker is running.
    """

    planned: int
    judged: int
    running: int
    queued: int
    seconds_left: float | None
    stalled: bool
    spending: Spending
    metered: bool
    """Whether `spending` is all that its agents can have spent."""

    @property
    def spent(self) -> str:
        """The spending as a phrase to follow the word "spent"."""
        known, calls = self.spending.settled_usd, self.spending.unknown_calls
        unknown = [f"{counted(calls, 'call')} of unknown cost"] if calls else []
        unknown += [] if self.metered else ["whatever its untapped programs did"]
        if unknown and not known:
            return (
                " and ".join([f"on {unknown[0]}", *unknown[1:]]) if calls else "an unknown amount"
            )
        return " and ".join([dollars(known), *unknown])

    @property
    def active(self) -> bool:
        return bool(self.running or self.queued)


def find_experiment(connection: Connection, name: str) -> str:
    hint = "`agentlab experiment list` lists them."
    if name.strip().lower() != "latest":
        found = find_id(connection, experiments.c.id, name, noun="experiment", listing=hint)
        return require_visible(connection, found, BLIND_EXPERIMENTS)
    shown = select(experiments.c.id).where(VISIBLE)
    newest = connection.scalar(shown.order_by(*NEWEST_FIRST).limit(1))
    if newest is None:
        raise BadInput(
            "not_found",
            "There are no experiments yet.",
            "Try `agentlab compare hasty reference --suite quick`.",
        )
    return str(newest)


def is_exploration(connection: Connection, experiment_id: str) -> bool:
    return bool(connection.scalar(select(IS_EXPLORATION).where(experiments.c.id == experiment_id)))


def experiment_exists(connection: Connection, experiment_id: str) -> bool:
    this = select(experiments.c.id).where(experiments.c.id == experiment_id)
    return connection.scalar(this) is not None


def lock_experiment(connection: Connection, experiment_id: str) -> None:
    """Lock an experiment before adding attempts, so that no two take the same round."""
    this = select(experiments.c.id).where(experiments.c.id == experiment_id)
    connection.execute(this.with_for_update(key_share=True))


def read_without_runs(connection: Connection, experiment_id: str) -> SavedExperiment:
    row = connection.execute(select(experiments).where(experiments.c.id == experiment_id)).first()
    if row is None:
        raise BadInput("not_found", f"Experiment {experiment_id[:8]} has been deleted.")
    return experiment_of(row)


def read_experiment(connection: Connection, experiment_id: str) -> SavedExperiment:
    saved = read_without_runs(connection, experiment_id)
    mine = attempts.c.experiment_id == experiment_id
    started = select(runs).join(attempts, attempts.c.run_id == runs.c.id).where(mine)
    by_id = {each.id: stored_run(each) for each in connection.execute(started)}
    its_job = (jobs.c.run_id == attempts.c.run_id) & (jobs.c.kind == "investigate")
    slot_runs: dict[int, list[SlotRun]] = defaultdict(list)
    for each in connection.execute(
        select(attempts, jobs.c.status, jobs.c.error)
        .outerjoin(jobs, its_job)
        .where(mine)
        .order_by(attempts.c.slot, attempts.c.round)
    ):
        run = by_id.get(each.run_id)
        slot_runs[each.slot].append(
            SlotRun(each.run_id, each.round, run, each.status, _error(each.error))
        )
    return replace(saved, slot_runs=dict(slot_runs))


def experiment_of(row: Row[Any]) -> SavedExperiment:
    """Build an experiment from its row, without its runs."""
    try:
        plan = Plan.model_validate(json.loads(row.plan))
    except ValueError:
        reason = f"The plan of experiment {row.id[:8]} can no longer be read."
        raise Tampered("seal_mismatch", reason) from None
    return SavedExperiment(
        id=row.id,
        plan=plan,
        created_at=from_datetime(row.created_at),
        max_cost_usd=row.max_cost_usd,
        halted=_error(row.halted),
        slot_runs={},
    )


def progress_of(connection: Connection, experiment_id: str, plan: Plan | None) -> Progress:
    """Measure an experiment's progress. With no `plan`, it only serves to detect a change."""
    status = jobs.c.status
    running, queued, unowned = connection.execute(
        select(
            func.count().filter(status == "running"),
            func.count().filter(status == "queued"),
            func.count().filter(status == "queued", jobs.c.worker.is_(None)),
        ).where(jobs.c.experiment_id == experiment_id)
    ).one()
    mine = attempts.c.experiment_id == experiment_id
    this_round = (
        attempts.c.round == select(func.max(attempts.c.round)).where(mine).scalar_subquery()
    )
    judged, ended, span = connection.execute(
        select(
            func.count(attempts.c.slot.distinct()).filter(runs.c.verdict.in_(JUDGED)),
            func.count(runs.c.finished_at).filter(this_round),
            func.max(runs.c.finished_at).filter(this_round)
            - func.min(runs.c.started_at).filter(this_round),
        )
        .select_from(attempts.join(runs, runs.c.id == attempts.c.run_id))
        .where(mine)
    ).one()
    left = running + queued
    return Progress(
        planned=plan.compared_runs + len(plan.cases) * bool(plan.yardstick) if plan else 0,
        metered=_saw_all_spending(connection, experiment_id, plan) if plan else True,
        judged=judged,
        running=running,
        queued=queued,
        seconds_left=round(span.total_seconds() / ended * left, 1) if left and ended else None,
        stalled=bool(unowned) and not shared_workers(connection),
        spending=spending(connection, experiment_id),
    )


def all_judged(connection: Connection, experiment_id: str, slots: int) -> bool:
    """Tell whether each of the plan's first `slots` has a judged run."""
    judged = connection.scalar(
        select(func.count(attempts.c.slot.distinct()))
        .join(runs, runs.c.id == attempts.c.run_id)
        .where(attempts.c.experiment_id == experiment_id, attempts.c.slot < slots)
        .where(runs.c.verdict.in_(JUDGED))
    )
    return judged == slots


def _error(saved: bytes | None) -> RunError | None:
    return RunError.model_validate(json.loads(saved)) if saved else None


def _saw_all_spending(connection: Connection, experiment_id: str, plan: Plan) -> bool:
    if not all(agent.metered for agent in plan.agents):
        return False
    tapped = [agent.sha256 for agent in plan.agents if agent.tapped]
    without_calls = (
        select(runs.c.id)
        .join(attempts, runs.c.id == attempts.c.run_id)
        .where(attempts.c.experiment_id == experiment_id, runs.c.agent_sha256.in_(tapped))
        .where(runs.c.finished_at.is_not(None))
        .where(~select(charges.c.call).where(charges.c.run_id == runs.c.id).exists())
    )
    return not (tapped and connection.scalar(without_calls.limit(1)))
