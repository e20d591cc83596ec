"""One budget for an experiment across all workers: reserve before a model call, settle after it.

Calls queue for the experiment's lock only where there is a budget to keep. A transaction that
needs both locks takes the run's before the experiment's.
"""

import json

from sqlalchemy import (
    Boolean,
    Connection,
    Integer,
    Text,
    bindparam,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from agentlab.core.canonical import canonical
from agentlab.core.errors import MISTAKES_IN_FILES
from agentlab.core.events import ModelRequested
from agentlab.core.models import Json, Model
from agentlab.core.redaction import Redactor
from agentlab.core.results import Ending, RunError
from agentlab.runner.jobs import settle
from agentlab.store.database import Database
from agentlab.store.runs import appending, event_row, lock_run
from agentlab.store.tables import charges, experiments, jobs

_RESERVED = charges.c.state == "reserved"
_FATAL_FOR_ALL = ("model_misconfigured", *MISTAKES_IN_FILES)
_UNKNOWN_CHARGE = RunError(
    code="cost_unknown",
    message="The cost of a model call is unknown, so the budget cannot be kept.",
    blame="lab",
)

_RUN = bindparam("run", type_=Text)
_CHARGE = (
    insert(charges)
    .from_select(
        ["run_id", "call", "attempt", "usd", "experiment_id", "state"],
        select(
            _RUN,
            bindparam("number", type_=Integer),
            bindparam("attempt_number", type_=Integer),
            bindparam("amount", type_=charges.c.usd.type),
            experiments.c.id,
            literal("reserved"),
        )
        .where(experiments.c.id == bindparam("experiment"), experiments.c.halted.is_(None))
        .where(experiments.c.max_cost_usd.is_(None) | bindparam("affordable", type_=Boolean)),
    )
    .returning(charges.c.run_id)
    .cte()
)
# A charge and its event are one statement, which needs no transaction around it.
_RESERVE = appending(exists(_CHARGE.select())).returning(literal(True))
_LIMITS = select(experiments.c.max_cost_usd, experiments.c.halted).where(
    experiments.c.id == bindparam("experiment")
)
_SETTLE = appending().add_cte(
    update(charges)
    .where(charges.c.run_id == _RUN, charges.c.call == bindparam("number"), _RESERVED)
    .values(state="settled", usd=bindparam("amount"))
    .cte()
)
_SPENDING = select(
    func.coalesce(func.sum(charges.c.usd).filter(charges.c.state == "settled"), 0),
    func.coalesce(func.sum(charges.c.usd).filter(charges.c.state != "settled"), 0),
    func.count().filter(_RESERVED),
    func.count().filter(charges.c.state == "unknown"),
).where(charges.c.experiment_id == bindparam("experiment"))


class Spending(Model):
    """What an experiment has spent.

    `held_usd` is what was set aside for calls in flight, and for those of unknown cost.
    """

    settled_usd: float
    held_usd: float
    calls_in_flight: int
    unknown_calls: int


def spending(connection: Connection, experiment_id: str) -> Spending:
    totals = connection.execute(_SPENDING, {"experiment": experiment_id}).one()
    settled, held, in_flight, unknown = totals
    return Spending(
        settled_usd=round(settled, 10),
        held_usd=round(held, 10),
        calls_in_flight=in_flight,
        unknown_calls=unknown,
    )


async def reserve_charge(
    database: Database, experiment_id: str, run_id: str, request: ModelRequested, redactor: Redactor
) -> bool | RunError:
    """Reserve the most that a model call could cost, and save its request as an event.

    Return True if it may go ahead, False if it must wait for other calls to settle, or else why
    the experiment is halted.
    """
    most = request.most_cost_usd
    charge = {
        "number": request.call,
        "attempt_number": request.attempt,
        "amount": most,
        "experiment": experiment_id,
    }

    def reserve(connection: Connection, affordable: bool = most == 0) -> bool:
        row = {**event_row(connection, run_id, request, redactor), **charge}
        return bool(connection.scalar(_RESERVE, {**row, "affordable": affordable}))

    def in_turn(connection: Connection) -> bool | RunError:
        granted = _check_budget(connection, experiment_id, run_id, most)
        return reserve(connection, affordable=True) if granted is True else granted

    # A call that no budget bears on waits for no other.
    return await database.run(reserve) or await database.write(in_turn)


def _check_budget(
    connection: Connection, experiment_id: str, run_id: str, most: float | None
) -> bool | RunError:
    lock_run(connection, run_id)
    budget, halted = _lock(connection, experiment_id)
    if halted:
        return halted
    if budget is None:
        return True
    if most is None:
        return halt(connection, experiment_id, _UNKNOWN_CHARGE)
    so_far = spending(connection, experiment_id)
    if so_far.settled_usd + so_far.held_usd + most <= budget:
        return True
    if so_far.calls_in_flight:
        return False
    message = (
        f"With ${so_far.settled_usd + so_far.held_usd:.4f} spent or held, the next model "
        f"call could cost ${most:.4f}, past the budget of ${budget:g}."
    )
    spent = RunError(code="budget_reached", message=message, blame="nobody")
    return halt(connection, experiment_id, spent)


def settle_charge(connection: Connection, event: Json, call: int, usd: float) -> None:
    """Settle a call's reservation at its cost, and append the `event_row` that tells of it."""
    connection.execute(_SETTLE, {**event, "number": call, "amount": usd})


def hold_charge(
    connection: Connection, experiment_id: str, run_id: str, call: int | None = None
) -> None:
    """Keep a call's reservation held, since its cost is unknown. With no `call`, keep them all."""
    # Before the charge's own row, or this would deadlock with a run that is being finished.
    budget, _ = _lock(connection, experiment_id)
    still_open = update(charges).where(charges.c.run_id == run_id, _RESERVED)
    if call is not None:
        still_open = still_open.where(charges.c.call == call)
    connection.execute(still_open.where(charges.c.usd == 0).values(state="settled"))
    if connection.execute(still_open.values(state="unknown")).rowcount and budget is not None:
        halt(connection, experiment_id, _UNKNOWN_CHARGE)


def close_account(connection: Connection, experiment_id: str, run_id: str, ending: Ending) -> None:
    """Close an ended run's charges. A call that it left in flight may still be billed."""
    if ending.error and ending.error.code in _FATAL_FOR_ALL:
        halt(connection, experiment_id, ending.error)
    # The run's lock keeps this answer true, and most runs then need no lock on the experiment.
    if connection.execute(select(charges).where(charges.c.run_id == run_id, _RESERVED)).first():
        hold_charge(connection, experiment_id, run_id)


def reopen(connection: Connection, experiment_id: str, budget_usd: float | None) -> None:
    """Lift the halt of an experiment that has no active job."""
    this = experiments.c.id == experiment_id
    connection.execute(update(experiments).where(this).values(halted=None, max_cost_usd=budget_usd))
    # A run too damaged to finish leaves its reservation open, and others would wait on it for ever.
    left_open = update(charges).where(charges.c.experiment_id == experiment_id, _RESERVED)
    connection.execute(left_open.values(state="unknown"))


def halt(connection: Connection, experiment_id: str, why: RunError) -> RunError:
    """Halt an experiment, and return the first reason that it was given.

    No more runs start, and running ones stop at their next model call.
    """
    _, earlier = _lock(connection, experiment_id)
    if earlier:
        return earlier
    this = experiments.c.id == experiment_id
    connection.execute(update(experiments).where(this).values(halted=canonical(why)))
    waiting = select(jobs.c.id).where(
        jobs.c.experiment_id == experiment_id, jobs.c.status == "queued"
    )
    # A job that someone else has locked is being claimed or recovered, and will see the halt.
    unlocked = jobs.c.id.in_(waiting.with_for_update(skip_locked=True))
    settle(connection, unlocked, Ending.stopped("cancelled", why.message))
    return why


def halt_if_budgeted(connection: Connection, experiment_id: str, why: RunError) -> None:
    budget, _ = _lock(connection, experiment_id)
    if budget is not None:
        halt(connection, experiment_id, why)


def _lock(connection: Connection, experiment_id: str) -> tuple[float | None, RunError | None]:
    locking = _LIMITS.with_for_update(key_share=True)
    budget, halted = connection.execute(locking, {"experiment": experiment_id}).one()
    return budget, RunError.model_validate(json.loads(halted)) if halted else None
