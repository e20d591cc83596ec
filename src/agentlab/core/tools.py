"""A tool, declared once. Its HTTP route and the schema that a model sees both derive from this."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from agentlab.core.canonical import sha256
from agentlab.core.diffs import Change
from agentlab.core.events import CallOutcome
from agentlab.core.models import Json, Model

SUBMIT_ANSWER = "submit_answer"
NEXT_STAGE = "next_stage"

_LONGEST_NAME = 64


def names_for_models(names: Sequence[str]) -> dict[str, str]:
    """Map tool names to distinct ones that model providers accept: 64 of A-Z a-z 0-9 _ -."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names}
    uses = Counter(plain.values())

    def distinct(name: str) -> str:
        short = plain[name]
        if len(short) <= _LONGEST_NAME and (short == name or uses[short] == 1):
            return short
        return f"{short[: _LONGEST_NAME - 9]}_{sha256(name.encode())[:8]}"

    return {name: distinct(name) for name in names}


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


NOT_A_BOOLEAN = BeforeValidator(_not_a_boolean)
"""Put it after an integer's bounds, or its schema has `le` where it should have `maximum`."""

WholeNumber = Annotated[int, NOT_A_BOOLEAN]
"""An integer that accepts 7 or "7", as queries and models send, but not `true`."""


class ToolDescription(Model):
    """A tool as agents are told of it, over any transport."""

    name: str
    description: str
    input_schema: Json
    effect: Literal["read", "write"] = "write"


class ToolListing(ToolDescription):
    """A tool with its HTTP route. `path` is the whole path from the server's root."""

    method: Literal["GET", "POST"]
    path: str


class Briefing(Model):
    task: str
    tools: list[ToolListing]


@dataclass(frozen=True)
class Changed:
    """What a write's handler returns: its reply, and the state that commits with the receipt."""

    reply: Model
    state: Model
    outcome: CallOutcome | None = None
    """Whether the write took effect. By default it did, or is unknown after an error."""
    changes: tuple[Change, ...] = ()
    """What it changed, for its receipt."""


@dataclass(frozen=True)
class Forwarded:
    """What an `external` tool's handler returns: its reply, and how to note the call in the state.

    Such calls overlap, so `update` is given the state as it is when this one commits.
    """

    reply: Model
    update: Callable[[Json], Model]
    outcome: CallOutcome | None = None


@dataclass(frozen=True)
class Tool:
    """A tool that an agent can call.

    `handler` takes the validated input, and refuses a call by raising BadInput.
    """

    name: str
    route: str
    effect: Literal["read", "write"]
    description: str
    input: type[Model]
    output: type[Model]
    handler: Callable[[Any], Model | Changed | Forwarded]
    records_field: str | None = None
    """The list in the reply whose items an answer may cite by `id`."""
    schema: Json | None = None
    """The input schema of a forwarded tool. It allows any JSON, which a query cannot carry."""
    checks: bool = False
    """Whether it tests the agent's own work. Its costs are counted apart from reads and writes."""

    listed_as: str | None = None
    """How a case names it, if that is not the last part of its route."""
    external: bool = False
    """Whether it passes calls on to a service that orders them itself, so writes overlap too."""

    @property
    def case_name(self) -> str:
        """The name by which a case's `tools` and `faults` refer to this tool."""
        return self.listed_as or self.route.rpartition("/")[2]

    @property
    def method(self) -> Literal["GET", "POST"]:
        return "GET" if self.effect == "read" and self.schema is None else "POST"
