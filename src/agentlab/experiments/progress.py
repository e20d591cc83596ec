"""How far an experiment has come, from counts alone, so that it can be asked often."""

from sqlalchemy import Connection, func, select

from agentlab.contracts.models import Model
from agentlab.contracts.phrases import counted
from agentlab.experiments.plan import Plan
from agentlab.experiments.saved import JUDGED
from agentlab.runs.ledger import Spending, spending
from agentlab.runs.narration import dollars
from agentlab.runs.presence import shared_workers
from agentlab.store.tables import attempts, charges, jobs, runs


class Progress(Model):
    """Of every slot, the fixed guess's included. `stalled`: jobs wait, and no worker is running."""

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
        """What follows the word "spent"."""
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


def all_judged(connection: Connection, experiment_id: str, slots: int) -> bool:
    """Whether each of the plan's first `slots` has a judged run."""
    judged = connection.scalar(
        select(func.count(attempts.c.slot.distinct()))
        .join(runs, runs.c.id == attempts.c.run_id)
        .where(attempts.c.experiment_id == experiment_id, attempts.c.slot < slots)
        .where(runs.c.verdict.in_(JUDGED))
    )
    return judged == slots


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


def progress_of(connection: Connection, experiment_id: str, plan: Plan | None) -> Progress:
    """With no `plan`, it is good only for telling that something has changed."""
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
        planned=len(plan.slots) if plan else 0,
        metered=_saw_all_spending(connection, experiment_id, plan) if plan else True,
        judged=judged,
        running=running,
        queued=queued,
        seconds_left=round(span.total_seconds() / ended * left, 1) if left and ended else None,
        stalled=bool(unowned) and not shared_workers(connection),
        spending=spending(connection, experiment_id),
    )
