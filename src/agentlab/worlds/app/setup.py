"""The `setup` and `expect` of a case in the app world, and the files that its commands need."""

import posixpath
import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from agentlab.core.agents import Address, AgentDefinition, Command, KeyName, Price, VariableName
from agentlab.core.cases import Case
from agentlab.core.files import as_text
from agentlab.core.matching import ROUTE
from agentlab.core.models import Json, Table
from agentlab.process.file_trees import DISK, is_own_name
from agentlab.process.sources import Program, file_in
from agentlab.process.start_checks import is_script
from agentlab.worlds.answers import Text
from agentlab.worlds.mcp.setup import CallRule

SETUP_STATE = "setup"
"""The name under which checks find what `[setup] state` printed."""

ServiceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][\w-]{0,59}$")]
StatePath = Annotated[str, StringConstraints(pattern=r"^/\S*$")]
Route = Annotated[str, StringConstraints(pattern=r"^([A-Za-z]+|\*) +/[^\s?]*$")]

_FAULT_KINDS = ("refusal", "lost_response", "late_commit", "garbled", "delay", "stale_read")
_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*(?:\(\))?")
_DATA_FILE = re.compile(r"[\w./-]*\w\.(?:json|jsonl|csv|sql|ya?ml|txt|html|ini|cfg|xml)\b")


class Service(Table):
    """An HTTP service: a command that is started for each run, or the address of one that runs."""

    variable: VariableName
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
        if self.command and "{port}" not in " ".join([*self.command, *self.variables.values()]):
            raise ValueError(
                'put {port} in `command`, or give variables = { PORT = "{port}" }, so that each '
                "run's service has a port of its own"
            )
        if self.command and (self.scratch or self.reset):
            raise ValueError("`scratch` and `reset` are for a `url`; a command starts afresh")
        return self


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
        names = [*self.variables, *(service.variable for service in self.services.values())]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the variable {twice[0]} is given twice")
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


def check_faults(case: Case, setup: Setup) -> None:
    """Raise ValueError for a fault that these services cannot be given."""
    for fault in case.possible_faults:
        if fault.kind not in _FAULT_KINDS:
            raise ValueError(f"an app's faults are {', '.join(_FAULT_KINDS)}, and not {fault.kind}")
        if not (route := ROUTE.fullmatch(fault.tool)):
            raise ValueError(
                f"a fault aims at {fault.tool[:80]!r}; write METHOD /path, with * for one segment, "
                "and match a query or a body by `arguments`"
            )
        if fault.kind == "late_commit" and route[1].upper() in ("GET", "HEAD"):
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
