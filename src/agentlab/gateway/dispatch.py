"""One tool call: grant, limit, planned fault, the tool, and a receipt that commits first."""

import functools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, func, select

from agentlab.contracts.agents import Limits
from agentlab.contracts.errors import BadInput, HarnessFault, LabError
from agentlab.contracts.events import Answered, Receipt
from agentlab.contracts.models import Model, explain
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.replies import TOOLS_PREFIX, Reply
from agentlab.contracts.settings import Settings
from agentlab.contracts.tools import SUBMIT_ANSWER, Briefing, Changed, Tool
from agentlab.gateway.faults import Schedule
from agentlab.gateway.grants import lock_granted_run
from agentlab.gateway.offer import offer_for
from agentlab.gateway.schemas import input_schema, sketch
from agentlab.store.database import Database
from agentlab.store.files import get_file
from agentlab.store.records import Header
from agentlab.store.runs import append_event
from agentlab.store.tables import events
from agentlab.store.trials import load_trial, save_state

log = logging.getLogger(__name__)

_RECEIPTS_AND_ANSWERS = select(
    func.count().filter(events.c.kind == "receipt"),
    func.count().filter(events.c.kind == "answer"),
).where(events.c.run_id == bindparam("run"))


@dataclass(frozen=True)
class Call:
    """`problem` is why the input could not be read. It is still an attempt, and gets a receipt."""

    method: str
    route: str
    input: Any
    problem: BadInput | None = None


@dataclass(frozen=True)
class Gateway:
    database: Database
    settings: Settings
    on_answer: Callable[[Connection, Header], None]
    """Called in the transaction that saves an answer."""

    def briefing(self, token: str) -> Briefing:
        with self.database.transaction() as connection:
            run = lock_granted_run(connection, token)
            return offer_for(load_trial(connection, run, self.settings)).briefing

    def call(self, token: str, call: Call, secrets: Sequence[str] = ()) -> Reply:
        with self.database.transaction() as connection:
            run = lock_granted_run(connection, token)
            call = _without([token, *secrets], call)
            made, limit = _calls_made(connection, run), _call_limit(connection, run)
            trial = load_trial(connection, run, self.settings)
            tool = offer_for(trial).at(call.route)
            call = _without_blanks(call, tool)
            try:
                # An agent that has used every call may still end its run with an answer.
                if made >= limit and not (tool and tool.name == SUBMIT_ANSWER):
                    raise _over(limit)
                if tool is None:
                    raise BadInput("not_found", f"No such tool. GET {TOOLS_PREFIX} lists them.")
                arguments = _validate(call, tool)
                perform = functools.partial(_perform, connection, run, arguments)
                reply = Schedule(connection, self.settings, run, trial, tool).around(perform)
            except LabError as error:
                reply = Reply.refusing(_over(limit) if made >= limit else error)
            else:
                if tool.name == SUBMIT_ANSWER:
                    answer = arguments.model_dump(exclude_unset=True)
                    append_event(connection, run.id, Answered(answer=answer))
                    self._after_answer(connection, run)
                    return reply
            # The first call past the limit has its receipt. More would let an agent fill the disk.
            if made <= limit:
                append_event(connection, run.id, _receipt(call, tool, reply))
            return reply

    def _after_answer(self, connection: Connection, run: Header) -> None:
        try:
            self.on_answer(connection, run)
        except BadInput as error:
            # Such as a broken signing key: the operator's input, and not the agent's to see.
            log.error("Run %s cannot be finished: %s", run.id, error)
            raise HarnessFault(
                "unavailable", "The lab could not save the answer. Its server's log says why."
            ) from error


def _without(secrets: Sequence[str], call: Call) -> Call:
    """An agent may quote the command that it ran, and what it sends is sealed and exported."""
    redactor = Redactor(secrets, patterns={})
    problem = call.problem and BadInput(call.problem.code, redactor.text(call.problem.message))
    return Call(call.method, redactor.text(call.route), redactor.json(call.input), problem)


def _without_blanks(call: Call, tool: Tool | None) -> Call:
    """Models fill the optional parameters that they do not mean with empty strings."""
    if tool is None or call.method != "GET" or not isinstance(call.input, dict):
        return call
    known = input_schema(tool.input).get("properties", {})
    given = {name: value for name, value in call.input.items() if value != "" or name not in known}
    return replace(call, input=given)


def _calls_made(connection: Connection, run: Header) -> int:
    receipts, answers = connection.execute(_RECEIPTS_AND_ANSWERS, {"run": run.id}).one()
    if answers or run.status != "running":
        raise BadInput("tools_closed", "This run has ended, so its tools are closed.")
    return int(receipts)


def _call_limit(connection: Connection, run: Header) -> int:
    definition = json.loads(get_file(connection, run.agent_sha256))["definition"]
    return Limits.model_validate(definition.get("limits", {})).tool_calls


def _over(limit: int) -> BadInput:
    return BadInput("limit_reached", f"The agent went past its limit of {limit:,} tool calls.")


def _validate(call: Call, tool: Tool) -> Model:
    if call.method != tool.method:
        raise BadInput("not_found", f"{tool.name} takes {tool.method}, not {call.method}.")
    if call.problem and call.problem.code != "invalid_input":
        raise call.problem
    try:
        if call.problem is None:
            return tool.input.model_validate(call.input, by_name=False)
        reason = call.problem.message
    except ValidationError as error:
        reason = f"{explain(error)}."
    raise BadInput(
        "invalid_input", f"{reason} The shape is {sketch(tool.schema or input_schema(tool.input))}"
    )


def _perform(connection: Connection, run: Header, arguments: Model, tool: Tool) -> Reply:
    try:
        outcome = tool.handler(arguments)
    except LabError:
        raise
    except Exception as error:
        log.exception("The tool %s crashed", tool.name)
        raise HarnessFault("tool_crashed", f"The lab's tool {tool.name} crashed.") from error
    if isinstance(outcome, Changed):
        save_state(connection, run.trial_id, outcome.state)
        outcome = outcome.reply
    return Reply(200, outcome.model_dump())


def _receipt(call: Call, tool: Tool | None, reply: Reply) -> Receipt:
    return Receipt(
        tool=tool.name if tool else call.route,
        effect=tool.effect if tool else "read" if call.method == "GET" else "write",
        input=call.input,
        status=reply.status,
        body=reply.body,
        records_field=tool.records_field if tool else None,
        lab_fault=reply.lab_fault,
    )
