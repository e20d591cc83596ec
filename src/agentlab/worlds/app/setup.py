"""The `setup` and `expect` of a case in the app world, and the files that its commands need."""

import posixpath
import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from agentlab.checks.http_effects import names_a_read
from agentlab.core.agents import Address, AgentDefinition, Command, KeyName, Price, VariableName
from agentlab.core.cases import Case
from agentlab.core.faults import MODEL, Fault
from agentlab.core.files import as_text
from agentlab.core.matching import ROUTE
from agentlab.core.models import Json, Table
from agentlab.faults import problem_on_the_models_wire
from agentlab.process.file_trees import DISK, is_own_name
from agentlab.process.sources import Program, file_in
from agentlab.process.start_checks import is_script
from agentlab.worlds.answers import Text
from agentlab.worlds.mcp.setup import CallRule

SETUP_STATE = "setup"
"""The name under which checks find what `[setup] state` printed."""

ServiceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][\w-]{0,59}$")]
StatePath = Annotated[str, StringConstraints(pattern=r"^/\S*$")]
Host = Annotated[
    str,
    StringConstraints(
        to_lower=True, max_length=253, pattern=r"^([A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]*$"
    ),
]
Route = Annotated[str, StringConstraints(pattern=r"^(([A-Za-z]+|\*) +/[^\s?]*|[\w.-]+)$")]

TOOL_NAME = re.compile(r"\w[\w./-]{0,255}")

_FAULT_KINDS = ("refusal", "lost_response", "late_commit", "garbled", "delay", "stale_read")
_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*(?:\(\))?")
_DATA_FILE = re.compile(r"[\w./-]*\w\.(?:json|jsonl|csv|sql|ya?ml|txt|html|ini|cfg|xml)\b")


class Service(Table):
    """A service: a command that is started for each run, or the address of one that runs."""

    variable: VariableName | None = None
    host: Host | None = None
    """The HTTPS name that the agent has built in."""
    program: ServiceName | None = None
    """The name on PATH by which the agent starts a stdio MCP server."""
    protocol: Literal["http", "mcp"] = "http"
    path: StatePath | None = None
    """What follows the port in the address that the agent gets for a `command`."""
    command: Command | None = None
    url: Address | None = None
    reset: Command | None = None
    scratch: bool = Field(default=False, strict=True)
    state: StatePath | tuple[StatePath, ...] | None = None
    variables: dict[VariableName, str] = Field(default_factory=dict)
    env: tuple[VariableName, ...] = ()
    files: tuple[str, ...] = ()
    start_timeout: float = Field(default=60, gt=0, le=600, strict=True)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if sum(map(bool, (self.variable, self.host, self.program))) != 1:
            raise ValueError(
                "give `variable`, or `host` for an address that the agent has built in"
            )
        if self.program and not self.on_stdio:
            raise ValueError("`program` is for an MCP server whose `command` has no {port}")
        if self.on_stdio and (self.state or self.host or self.path):
            raise ValueError("a stdio server has no `state`, `host` or `path`; use [setup] `state`")
        if self.path and not self.command:
            raise ValueError("`path` is for a `command`; write it in the `url`")
        if self.command and not (self._takes_a_port or self.on_stdio):
            raise ValueError(
                'put {port} in `command`, or give variables = { PORT = "{port}" }, so that each '
                "run's service has a port of its own"
            )
        if self.command and (self.scratch or self.reset):
            raise ValueError("`scratch` and `reset` are for a `url`; a command starts afresh")
        return self

    @property
    def _takes_a_port(self) -> bool:
        return "{port}" in " ".join([*(self.command or ()), *self.variables.values()])

    @property
    def on_stdio(self) -> bool:
        return self.protocol == "mcp" and self.command is not None and not self._takes_a_port

    @property
    def found_by(self) -> str:
        """The variable by which the agent is led to the lab."""
        return self.variable or ("HTTPS_PROXY" if self.host else "PATH")


class Setup(Table):
    services: dict[ServiceName, Service] = Field(default_factory=dict)
    prepare: Command | None = None
    state: Command | None = None
    variables: dict[VariableName, str] = Field(default_factory=dict)
    env: tuple[VariableName, ...] = ()
    files: tuple[str, ...] = ()
    timeout: float = Field(default=60, gt=0, le=600, strict=True)
    """Seconds for `prepare`, for each `reset`, and for reading a state."""

    @model_validator(mode="after")
    def _names_each_thing_once(self) -> Self:
        services = self.services.values()
        names = [
            *self.variables,
            *(each.variable or each.host or each.program for each in services),
        ]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        if self.state and SETUP_STATE in self.services:
            raise ValueError(f"`state` is saved as {SETUP_STATE!r}, so rename that service")
        return self

    @property
    def commands(self) -> list[Command]:
        of_services = (c for each in self.services.values() for c in (each.reset, each.command))
        return [words for words in (self.prepare, *of_services, self.state) if words]


class Rule(Table):
    """A rule's settings. `false` in place of the table switches the rule off."""

    on: bool = Field(default=True, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _from_a_switch(cls, given: Any) -> Any:
        return {"on": given} if isinstance(given, bool) else given


class EffectRule(Rule):
    ignore_routes: tuple[Route, ...] = ()
    ignore_fields: tuple[Text, ...] = ()


class Crash(Rule):
    statuses: tuple[int, ...] = (0,)
    """The exit statuses that are no crash."""


class Hang(Rule):
    seconds: float = Field(default=10, gt=0)


class RetryStorm(Rule):
    retries: int = Field(default=10, ge=1, strict=True)
    pause: float = Field(default=0.1, ge=0)
    retry_after: float = Field(default=0.5, ge=0, le=1)
    """The share of `Retry-After` that a retry must wait."""


class FalseReport(Rule):
    """The model that reads an unclear reply, under the keys of an agent's `[extract]`."""

    model: str | None = None
    base_url: Address | None = None
    api_key_env: KeyName | None = None
    settings: Json = Field(default_factory=dict)
    price: Price | None = None

    @model_validator(mode="after")
    def _names_its_model(self) -> Self:
        if self.model is None and (given := self.model_fields_set - {"on"}):
            raise ValueError(f"`{min(given)}` needs a `model`")
        return self

    @property
    def reader(self) -> AgentDefinition | None:
        keys = {name: value for name, value in self if name != "on"}
        return AgentDefinition(name="reader", **keys) if self.on and self.model else None


class Rules(Table):
    duplicate_effect: EffectRule = EffectRule()
    wrong_effect: EffectRule = EffectRule()
    false_report: FalseReport = FalseReport()
    crash: Crash = Crash()
    hang: Hang = Hang()
    retry_storm: RetryStorm = RetryStorm()


class Expect(Table):
    calls: tuple[CallRule, ...] = ()
    reply: tuple[Text, ...] = ()
    """Texts that the reply must hold, in any letter case."""
    rules: Rules = Rules()


class AppCase(Table):
    setup: Setup
    expect: Expect


def parse(case: Case) -> AppCase:
    return AppCase.model_validate({"setup": case.setup, "expect": case.expect})


def needs_the_tap(fault: Fault, setup: Setup) -> bool:
    """Tell whether a fault aims at the model, or at a tool that can only be a function."""
    has_mcp = any(service.protocol == "mcp" for service in setup.services.values())
    return fault.tool == MODEL or not (ROUTE.fullmatch(fault.tool) or has_mcp)


def check_faults(case: Case, setup: Setup) -> None:
    """Raise ValueError for a fault that these services cannot be given."""
    for fault in case.possible_faults:
        if fault.kind not in _FAULT_KINDS:
            raise ValueError(f"an app's faults are {', '.join(_FAULT_KINDS)}, and not {fault.kind}")
        if not ((route := ROUTE.fullmatch(fault.tool)) or TOOL_NAME.fullmatch(fault.tool)):
            raise ValueError(
                f"a fault aims at {fault.tool[:80]!r}; write a tool's name, or METHOD /path with * "
                "for one segment, and match a query or a body by `arguments`"
            )
        if needs_the_tap(fault, setup):
            if problem := problem_on_the_models_wire(fault, only_reads=names_a_read(fault.tool)):
                raise ValueError(problem)
            continue
        if fault.kind == "late_commit" and route and route[1].upper() in ("GET", "HEAD"):
            raise ValueError("a late_commit is for a write; give a read a lost_response")
        if not setup.services or fault.service not in (None, *setup.services):
            known = ", ".join(setup.services) or "none"
            raise ValueError(f"a fault needs one of the case's services, and it has {known}")
    for name, service in setup.services.items() if case.faults else ():
        if service.url and not service.scratch:
            raise ValueError(
                f"faults repeat real writes, and {name} is a running service. Give it "
                "`scratch = true` if its data does not matter, or start it by `command`"
            )


def gather_sources(setup: Setup, folder: Path) -> dict[str, str]:
    """Read the scripts that the commands run, what they import, and the data files they name."""
    patterns = [*setup.files, *(each for s in setup.services.values() for each in s.files)]
    found: dict[str, str] = {}
    for words in setup.commands:
        # What an absolute path names stays where it is, among the files that it needs.
        own = ["-" if file_in(word).startswith("/") else word for word in words]
        found |= Program([*own, *_applications(own)], patterns).gather(DISK, folder)
    for script, text in list(found.items()):
        for mention in _DATA_FILE.findall(text) if is_script(posixpath.basename(script)) else ():
            for start in ("", posixpath.dirname(script)):
                name = posixpath.normpath(posixpath.join(start, mention.lstrip("/")))
                if all(map(is_own_name, name.split("/"))) and (data := DISK.content(folder / name)):
                    found.setdefault(name, as_text(data))
    return dict(sorted(found.items()))


def _applications(words: list[str]) -> list[str]:
    """Name the file of each `module:app`, as uvicorn and gunicorn are given it."""
    folders = [after for flag, after in pairwise(words) if flag in ("--app-dir", "--chdir")]
    modules = [found[1] for word in words if (found := _APPLICATION.fullmatch(word))]
    return [
        word
        for module in modules
        for word in ("-m", module, *(f"{each}/{module.replace('.', '/')}.py" for each in folders))
    ]
