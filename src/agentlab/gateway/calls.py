"""One tool call, with no database: check its input, run the tool, and carry out planned faults."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from agentlab import faults
from agentlab.core.diffs import Change
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.events import Event, Receipt, StageEnded, Via, Wire
from agentlab.core.models import Json, Model, explain
from agentlab.core.redaction import Redactor
from agentlab.core.replies import TOOLS_PREFIX, Reply
from agentlab.core.tools import NEXT_STAGE, Changed, Forwarded, Tool
from agentlab.core.worlds import Trial
from agentlab.faults import Fired
from agentlab.gateway.schemas import input_schema, sketch
from agentlab.gateway.trial_tools import tools_for
from agentlab.worlds.abilities import intervene
from agentlab.worlds.registry import observe

MAX_BODY_BYTES = 256 * 1024

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    """A call as it arrived. One whose input could not be read has a `problem`, and a receipt."""

    method: str
    route: str
    input: Any
    problem: BadInput | None = None
    via: Via = "http"
    request_bytes: int | None = None
    arrived: float = field(default_factory=time.perf_counter)

    def without(self, token: str) -> "Call":
        """Remove the trial's own token, which an agent may quote and no tool needs."""
        redactor = Redactor([token], patterns=False)
        problem = self.problem and BadInput(self.problem.code, redactor.text(self.problem.message))
        route, given = redactor.text(self.route), redactor.json(self.input)
        return replace(self, route=route, input=given, problem=problem)

    def without_blanks(self, tool: Tool | None) -> "Call":
        """Drop optional parameters that are empty strings, which is how models leave them out."""
        if tool is None or self.method != "GET" or not isinstance(self.input, dict):
            return self
        schema = input_schema(tool.input)
        optional = schema.get("properties", {}).keys() - schema.get("required", ())
        given = {key: part for key, part in self.input.items() if part != "" or key not in optional}
        return replace(self, input=given)

    def arguments_for(self, tool: Tool) -> Model:
        if self.method != tool.method:
            raise BadInput("not_found", f"{tool.name} takes {tool.method}, not {self.method}.")
        if self.problem and self.problem.code != "invalid_input":
            raise self.problem
        try:
            if self.problem is None:
                return tool.input.model_validate(self.input, by_name=False)
            reason = self.problem.message
        except ValidationError as error:
            reason = f"{explain(error)}."
        shape = sketch(tool.schema or input_schema(tool.input))
        raise BadInput("invalid_input", f"{reason} The shape is {shape}")

    def receipt(self, tool: Tool | None, reply: Reply) -> Receipt:
        ms = round((time.perf_counter() - self.arrived) * 1000, 1)
        effect = tool.effect if tool else "read" if self.method == "GET" else "write"
        return Receipt(
            tool=tool.name if tool else self.route,
            effect=effect,
            checks=bool(tool and tool.checks),
            input=self.input,
            status=reply.status,
            body=reply.body,
            records_field=tool.records_field if tool else None,
            lab_fault=reply.lab_fault,
            outcome=faults.outcome_of(reply) if effect == "write" else reply.outcome,
            wire=Wire(via=self.via, ms=ms, request_bytes=self.request_bytes),
        )


@dataclass(frozen=True)
class Performed:
    """What a call did, before any of it is saved."""

    reply: Reply
    state: Json | None = None
    """The world's new state, if the tool or a fault made one from the state that it was given."""
    faults: tuple[Event, ...] = ()
    update: Callable[[Json], Model] | None = None
    """An external tool's change, to apply to the state as it is when the call commits."""
    stage_ended: StageEnded | None = None
    changes: tuple[Change, ...] = ()
    ran: bool = True
    """False if a fault answered the call in place of its tool."""


def perform(
    trial: Trial, tool: Tool, arguments: Model, before: Sequence[Fired], earlier: Json | None = None
) -> Performed:
    """Carry out the faults that come before a call, and then run its tool unless one answered it.

    `earlier` is the reply that a `stale_read` repeats.
    """
    events: list[Event] = []
    moved = None
    try:
        for fired in before:
            if fired.refuses:
                reply, event = faults.answer_without_service(fired, tool.name, earlier)
                return Performed(reply, moved, (*events, event), ran=False)
            if (after_move := _move(trial, fired, tool, events)) is not None:
                trial = replace(trial, state=(moved := after_move))
                tool = bound_to(trial, tool)
        done = _run_tool(trial, tool, arguments)
    except LabError as error:
        done = Performed(Reply.refusing(error))
    return replace(done, state=moved if done.state is None else done.state, faults=tuple(events))


def deliver(trial: Trial, tool: Tool, done: Performed, after: Sequence[Fired]) -> Performed:
    """Carry out the faults that come after a call that succeeded."""
    reply, state, events = done.reply, done.state, list(done.faults)
    try:
        for fired in after:
            if fired.fault.move:
                now = trial if state is None else replace(trial, state=state)
                state = state if (moved := _move(now, fired, tool, events)) is None else moved
            else:
                reply, event = faults.shown(fired, tool.name, reply, tool.records_field)
                events += [event] if event else []
    except LabError as error:
        reply = Reply.refusing(error)
    return replace(done, reply=reply, state=state, faults=tuple(events))


def bound_to(trial: Trial, tool: Tool) -> Tool:
    """Get the same tool for a trial whose state has changed since the tool was offered."""
    return tools_for(trial).at(tool.route) or tool


def _run_tool(trial: Trial, tool: Tool, arguments: Model) -> Performed:
    try:
        result = tool.handler(arguments)
    except LabError:
        raise
    except Exception as error:
        log.exception("The tool %s crashed", tool.name)
        raise HarnessFault("tool_crashed", f"The lab's tool {tool.name} crashed.") from error
    if isinstance(result, Changed | Forwarded):
        reply = Reply(200, result.reply.model_dump(), outcome=result.outcome)
        if isinstance(result, Forwarded):
            return Performed(reply, update=result.update)
        return Performed(reply, result.state.model_dump(), changes=result.changes)
    reply, ended = Reply(200, result.model_dump()), None
    if tool.name == NEXT_STAGE and reply.body["stage"] > (stage := trial.snapshot.stage):
        ended = StageEnded(stage=stage, facts=observe(trial), state=trial.state)
    return Performed(reply, stage_ended=ended)


def _move(trial: Trial, fired: Fired, tool: Tool, events: list[Event]) -> Json | None:
    """Let another actor change the world. Add the event, and return the new state if any."""
    moved = intervene(trial, fired.fault.move or "")
    if moved is None:
        return None
    # The event is saved ahead of the call's receipt, so it says which side of the call it was on.
    events.append(
        fired.event(tool.name, f"Just {fired.fault.when} this {tool.name}: {moved.summary}")
    )
    return moved.state.model_dump()


def no_such_tool() -> BadInput:
    return BadInput("not_found", f"No such tool. GET {TOOLS_PREFIX} lists them.")


def tools_closed() -> BadInput:
    return BadInput("tools_closed", "This run has ended, so its tools are closed.")


def too_large() -> BadInput:
    return BadInput("too_large", f"A body may take at most {MAX_BODY_BYTES:,} bytes.")
