"""How far an experiment has come, from counts alone, so that it can be asked often."""

from sqlalchemy import Connection, func, select

from agentlab.contracts.models import Model
from agentlab.experiments.saved import JUDGED
from agentlab.runs.ledger import Spending, spending
from agentlab.runs.presence import shared_workers
from agentlab.store.tables import attempts, jobs, runs


class Progress(Model):
    """Of every slot, the fixed guess's included. `stalled`: jobs wait, and no worker is running."""

    planned: int
    judged: int
    running: int
    queued: int
    seconds_left: float | None
    stalled: bool
    spending: Spending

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


def progress_of(connection: Connection, experiment_id: str, planned: int) -> Progress:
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
        planned=planned,
        judged=judged,
        running=running,
        queued=queued,
        seconds_left=round(span.total_seconds() / ended * left, 1) if left and ended else None,
        stalled=bool(unowned) and not shared_workers(connection),
        spending=spending(connection, experiment_id),
    )
