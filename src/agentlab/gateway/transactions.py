"""The short transactions of a tool call: one admits it, and one commits what it did."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from agentlab import faults
from agentlab.core.agents import AgentDefinition
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput, LabError
from agentlab.core.events import Answered, Event, parse_event
from agentlab.core.faults import Fault
from agentlab.core.models import Json, Model
from agentlab.core.redaction import Redactor
from agentlab.core.replies import Reply
from agentlab.core.tools import NEXT_STAGE, SUBMIT_ANSWER, Tool
from agentlab.core.worlds import Trial
from agentlab.faults import Fired
from agentlab.gateway.calls import Call, Performed, bound_to, deliver, no_such_tool, tools_closed
from agentlab.gateway.grants import read_granted
from agentlab.gateway.trial_tools import tools_for
from agentlab.process.environment import passed_on, secrets_among
from agentlab.store.files import get_file
from agentlab.store.lab import Lab
from agentlab.store.records import Header
from agentlab.store.runs import append_event, load_events, unredacted
from agentlab.store.trials import (
    PendingShelf,
    count_later_calls,
    load_fault_counts,
    lock_trial,
    log_later_call,
    save_fault_counts,
    save_state,
)
from agentlab.worlds.abilities import passed_variables
from agentlab.worlds.registry import world_of

MOST_LATER_CALLS = 1_000


@dataclass(frozen=True)
class Admitted:
    """A call that will get a receipt. It has `arguments` for its tool, or else a `refusal`."""

    call: Call
    run: Header
    trial: Trial
    shelf: PendingShelf
    tool: Tool | None
    calls_before: int
    limit: int
    changed_outside: bool
    arguments: Model | None = None
    refusal: LabError | None = None
    faults_before: tuple[Fired, ...] = ()
    earlier_reply: Json | None = None
    """The reply to the same read before, if a `stale_read` is aimed at it."""
    late_writes: int = 0
    """How many of the run's writes had been put off when it arrived, if any was still waiting."""

    @property
    def ends_a_stage(self) -> bool:
        """Whether it is an answer or `next_stage`, which must come after every earlier call."""
        return bool(self.tool and self.tool.name in (SUBMIT_ANSWER, NEXT_STAGE))

    @property
    def changes_state(self) -> bool:
        """Whether it may replace the simulated world's state, by itself or through a fault."""
        if self.tool is None or self.refusal or self.tool.external:
            return False
        return self.tool.effect == "write" or any(fault.move for fault in self.planned)

    @property
    def planned(self) -> list[Fault]:
        """List the planned faults that count this call."""
        if self.tool is None or self.refusal or self.run.status != "running":
            return []
        return [fault for fault in self.trial.snapshot.faults if fault.tool == self.tool.case_name]


def admit(
    connection: Connection, lab: Lab, token: str, call: Call, calls_before: int | None
) -> Admitted:
    """Check a call's grant, its limit and its input. This takes no lock and changes nothing.

    Give `calls_before` while other calls are in flight, since those have no receipts to count.
    """
    run, trial, receipts, answered, changed_outside = read_granted(connection, token, lab.settings)
    # A trial whose grant outlives its passed run stays open, and logs later calls apart.
    passed = run.verdict == "pass"
    if passed:
        closed = count_later_calls(connection, run.id) >= MOST_LATER_CALLS
    else:
        closed = answered or run.status != "running"
    if closed:
        raise tools_closed()
    shelf = PendingShelf(lab.database)
    trial = replace(trial, shelf=shelf)
    tool = tools_for(trial).at(call.route)
    call = call.without(token).without_blanks(tool)
    limit = _definition(connection, run).limits.within(trial.snapshot.case.limits).tool_calls
    made = 0 if passed else receipts if calls_before is None else calls_before
    admitted = Admitted(call, run, trial, shelf, tool, made, limit, changed_outside)
    if run.status == "running" and faults.plans(trial.snapshot.faults, "late_commit"):
        late = faults.late_writes(events_so_far(connection, run))
        if late.done < len(late.put_off):
            admitted = replace(admitted, late_writes=len(late.put_off))
    answers = tool is not None and tool.name == SUBMIT_ANSWER
    try:
        if passed and (answered or answers or world_of(trial.snapshot.case).held):
            raise tools_closed()
        # An agent that has used every call may still end its run with an answer.
        if made >= limit and not answers:
            raise _over(limit)
        if tool is None:
            raise no_such_tool()
        arguments = call.arguments_for(tool)
    except LabError as error:
        return replace(admitted, refusal=_over(limit) if made >= limit else error)
    return replace(admitted, arguments=arguments)


def count_for_faults(connection: Connection, lab: Lab, admitted: Admitted) -> Admitted:
    """Count the call towards the faults that come before its tool, and note those that fire."""
    _lock_again(connection, lab, admitted)
    if admitted.tool and faults.plans(admitted.planned, "stale_read"):
        events = events_so_far(connection, admitted.run)
        earlier = faults.earlier_reply(events, admitted.tool.name, admitted.call.input)
        admitted = replace(admitted, earlier_reply=earlier)
    return replace(admitted, faults_before=_decide(connection, admitted, "before"))


def refresh(connection: Connection, lab: Lab, admitted: Admitted) -> Admitted:
    """Bind an admitted call to its trial's present state."""
    shelf = PendingShelf(lab.database)
    trial = replace(_lock_again(connection, lab, admitted), shelf=shelf)
    tool = admitted.tool and bound_to(trial, admitted.tool)
    return replace(admitted, trial=trial, shelf=shelf, tool=tool)


def leaves_only_a_receipt(admitted: Admitted, done: Performed) -> bool:
    """Tell whether a call needs no transaction, as with a read that no fault is aimed at."""
    changes = done.state is not None or done.update or admitted.shelf.used or admitted.planned
    usual = admitted.run.status == "running" and not admitted.changed_outside
    return usual and not (changes or admitted.ends_a_stage)


def save_receipt(connection: Connection, admitted: Admitted, done: Performed) -> bool:
    """Save a call that leaves only a receipt. Return False if the database refuses that."""
    try:
        _save_events(connection, admitted, done)
    except IntegrityError:  # Its run may have ended. `commit` finds out, and says so.
        return False
    return True


def commit(connection: Connection, lab: Lab, admitted: Admitted, done: Performed) -> Reply | None:
    """Save a call's change with its receipt, and return the reply that the agent is to get.

    Save nothing and return None if the call changed a state that is no longer the present one.
    """
    run, tool = admitted.run, admitted.tool
    now = _lock_again(connection, lab, admitted)
    if done.state is not None and now.state_sha256 != admitted.trial.state_sha256:
        return None
    if done.update:
        done = replace(done, state=done.update(now.state).model_dump())
    if tool and done.ran and not done.reply.is_error:
        done = deliver(now, tool, done, _decide(connection, admitted, "after"))
    if done.state is not None:
        save_state(connection, run.trial_id, done.state)
    admitted.shelf.save(connection, run.id)
    _save_events(connection, admitted, done)
    return done.reply


def events_so_far(connection: Connection, run: Header) -> list[Event]:
    """Load an open run's events as they happened, with nothing redacted."""
    stored = unredacted(connection, run.id, load_events(connection, run.id))
    return [parse_event(json.loads(event.payload)) for event in stored]


def _save_events(connection: Connection, admitted: Admitted, done: Performed) -> None:
    run, tool, arguments = admitted.run, admitted.tool, admitted.arguments
    redactor = redactor_for(connection, run, admitted.trial.snapshot.case)
    receipt = admitted.call.receipt(tool, done.reply).model_copy(update={"changes": done.changes})
    if run.status != "running":
        log_later_call(connection, run.id, redactor.model(receipt))
        return
    events = list(done.faults)
    if tool and tool.name == SUBMIT_ANSWER and arguments and done.reply.ok:
        events.append(Answered(answer=arguments.model_dump(exclude_unset=True)))
    # The first call past the limit has its receipt. More would let an agent fill the disk.
    elif admitted.calls_before <= admitted.limit:
        events.append(receipt)
    for event in [*events, done.stage_ended] if done.stage_ended else events:
        append_event(connection, run.id, event, redactor)


def _lock_again(connection: Connection, lab: Lab, admitted: Admitted) -> Trial:
    """Lock and load the call's trial, unless another process has since ended or reset its run."""
    locked = lock_trial(connection, admitted.trial.id, lab.settings)
    if locked is None or locked[0] != admitted.run:
        raise tools_closed()
    return locked[1]


def _decide(
    connection: Connection, admitted: Admitted, point: Literal["before", "after"]
) -> tuple[Fired, ...]:
    trial, tool = admitted.trial, admitted.tool
    if not (tool and any(fault.point == point for fault in admitted.planned)):
        return ()
    counts = load_fault_counts(connection, trial.id)
    decision = faults.decide(
        trial.snapshot.faults,
        counts,
        tool.case_name,
        point,
        admitted.call.input,
        repeats_a_read=admitted.earlier_reply is not None,
    )
    save_fault_counts(connection, trial.id, decision.counts)
    return decision.fired


def _over(limit: int) -> BadInput:
    return BadInput("limit_reached", f"The agent went past its limit of {limit:,} tool calls.")


def redactor_for(connection: Connection, run: Header, case: Case) -> Redactor:
    """Make the redactor for what a stored run saves."""
    return redactor_of(_definition(connection, run).env, case)


def redactor_of(agent_variables: tuple[str, ...], case: Case) -> Redactor:
    """Make a redactor for known patterns, and for the variables that the agent and world get."""
    try:
        names = [*agent_variables, *passed_variables(case)]
    except LabError:  # A run whose world cannot be loaded must still be sealed.
        names = [*agent_variables]
    return Redactor(secrets_among(passed_on(names)) if names else ())


def _definition(connection: Connection, run: Header) -> AgentDefinition:
    return _parse_definition(get_file(connection, run.agent_sha256))


@functools.lru_cache(maxsize=64)
def _parse_definition(manifest: bytes) -> AgentDefinition:
    return AgentDefinition.model_validate(json.loads(manifest)["definition"])
