"""One attempt at a tool, from what arrived to the receipt for what went back."""

import logging
import time
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.events import Receipt, Via, Wire
from agentlab.core.models import Model, explain
from agentlab.core.redaction import Redactor
from agentlab.core.replies import TOOLS_PREFIX, Reply
from agentlab.core.tools import Changed, Tool
from agentlab.gateway.schemas import input_schema, sketch
from agentlab.store.records import Header
from agentlab.store.trials import save_state

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    """`problem` is why the input could not be read. It is still an attempt, and gets a receipt."""

    method: str
    route: str
    input: Any
    problem: BadInput | None = None
    via: Via = "http"
    request_bytes: int | None = None
    arrived: float = field(default_factory=time.perf_counter)

    def without(self, token: str) -> "Call":
        """Remove the trial's own token, which an agent may quote and no tool has a use for."""
        redactor = Redactor([token], patterns=False)
        problem = self.problem and BadInput(self.problem.code, redactor.text(self.problem.message))
        route, given = redactor.text(self.route), redactor.json(self.input)
        return replace(self, route=route, input=given, problem=problem)

    def without_blanks(self, tool: Tool | None) -> "Call":
        """Models fill the optional parameters that they do not mean with empty strings."""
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
        ms = int(ms) if ms.is_integer() else ms  # As it is stored, and far quicker to spell.
        return Receipt(
            tool=tool.name if tool else self.route,
            effect=tool.effect if tool else "read" if self.method == "GET" else "write",
            checks=bool(tool and tool.checks),
            input=self.input,
            status=reply.status,
            body=reply.body,
            records_field=tool.records_field if tool else None,
            lab_fault=reply.lab_fault,
            outcome=reply.outcome,
            wire=Wire(via=self.via, ms=ms, request_bytes=self.request_bytes),
        )


def no_such_tool() -> BadInput:
    return BadInput("not_found", f"No such tool. GET {TOOLS_PREFIX} lists them.")


def tools_closed() -> BadInput:
    return BadInput("tools_closed", "This run has ended, so its tools are closed.")


def perform(connection: Connection, run: Header, arguments: Model, tool: Tool) -> Reply:
    try:
        outcome = tool.handler(arguments)
    except LabError:
        raise
    except Exception as error:
        log.exception("The tool %s crashed", tool.name)
        raise HarnessFault("tool_crashed", f"The lab's tool {tool.name} crashed.") from error
    if isinstance(outcome, Changed):
        save_state(connection, run.trial_id, outcome.state)
        return Reply(200, outcome.reply.model_dump(), outcome=outcome.outcome)
    return Reply(200, outcome.model_dump())
