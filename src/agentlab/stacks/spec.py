"""`stack.toml`: an application's services, the requests that probe it, and its faults."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.captures import HttpResponse, Ready, Watch
from agentlab.contracts.causes import Cause
from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import read_toml
from agentlab.contracts.models import Table
from agentlab.stacks.placeholders import check_placeholders

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}$")]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Annotated[tuple[Text, ...], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=3600)]
Action = Literal["stop", "kill", "pause", "disconnect", "none"]


class Service(Table):
    """With no `ready` command, a service is ready once its port accepts a connection."""

    command: Command
    env: dict[Identifier, Text] = Field(default_factory=dict)
    files: dict[FileName, str] = Field(default_factory=dict)
    setup: tuple[Command, ...] = ()
    needs: tuple[Name, ...] = ()
    ready: Command | None = None
    start_seconds: Seconds = 60
    stop_signal: Literal["SIGTERM", "SIGINT", "SIGQUIT"] = "SIGTERM"
    unprivileged: bool = False
    evidence: bool = False

    def templates(self) -> list[str]:
        commands = [self.command, *self.setup, self.ready or ()]
        words = [word for command in commands for word in command]
        return [*words, *self.env.values(), *self.files.values()]


class Expect(Table):
    """A good response. `items` gives a list's entries in order, each by some of its fields."""

    status: int | None = Field(default=None, ge=100, le=599)
    fields: dict[str, JsonValue] = Field(default_factory=dict)
    lists: tuple[str, ...] = ()
    items: dict[str, list[dict[str, JsonValue]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_json(self) -> Self:
        canonical([self.fields, self.items])
        return self

    @property
    def ready(self) -> Ready:
        lists = tuple(dict.fromkeys([*self.lists, *self.items]))
        return Ready(status=self.status, fields=self.fields, lists=lists)

    def accepts(self, response: HttpResponse | None) -> bool:
        if response is None or not self.ready.accepts(response):
            return False
        return all(
            len(response.body[name]) == len(wanted)
            and all(
                isinstance(entry, dict) and fields.items() <= entry.items()
                for entry, fields in zip(response.body[name], wanted, strict=True)
            )
            for name, wanted in self.items.items()
        )


class Probe(Table):
    path: str = Field(pattern=r"^/[!-~]{0,2000}$")
    bearer: str | None = Field(default=None, pattern=r"^[!-~]+$")
    expect: Expect = Field(default_factory=Expect)
    watch: bool = False


class Fault(Table):
    """An action on a service, or commands run in its surroundings.

    `confirm` exits 0 while the fault is in effect and 1 while it is not. A `harmless` fault must
    fail no watched request. `seconds` bounds each command, and each wait for its effect.
    """

    service: Name | None = None
    action: Action | None = None
    inject: Command | None = None
    restore: Command | None = None
    confirm: Command | None = None
    seconds: Seconds = 30
    shape: Literal["recovers", "persists", "relapses"] = "recovers"
    harmless: bool = False
    cause: Cause | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.action and (self.inject or self.restore or self.confirm):
            raise ValueError("`action` goes without `inject`, `restore` and `confirm`")
        if not self.action and not (self.inject and self.restore):
            raise ValueError("give either `action`, or both `inject` and `restore`")
        if (self.action == "none") != (self.service is None):
            raise ValueError("every fault needs a `service`, except one whose action is `none`")
        if self.cause and (self.cause.kind == "none") == self.breaks:
            raise ValueError("the cause is `none` exactly when the fault is harmless or no action")
        return self

    @property
    def breaks(self) -> bool:
        return not self.harmless and self.action != "none"

    def templates(self) -> list[str]:
        return [*(self.inject or ()), *(self.restore or ()), *(self.confirm or ())]


class Pace(Table):
    """The outage lasts for both its seconds and its rounds, so a slow machine sees no less."""

    deadline_seconds: Seconds = 5
    pause_seconds: Seconds = 2
    healthy_rounds: int = Field(default=2, ge=1)
    outage_seconds: Seconds = 45
    outage_rounds: int = Field(default=2, ge=1)
    recovery_seconds: Seconds = 120


class QuickPace(Pace):
    deadline_seconds: Seconds = 2
    pause_seconds: Seconds = 0.2
    outage_seconds: Seconds = 2
    recovery_seconds: Seconds = 30


class Spec(Table):
    name: Name
    entry: Name
    secrets: tuple[Identifier, ...] = ()
    sources: tuple[str, ...] = ()
    packages: tuple[FileName, ...] = ()
    services: dict[Name, Service]
    checks: tuple[Probe, ...] = ()
    probes: tuple[Probe, ...]
    faults: dict[Name, Fault] = Field(min_length=1)
    pace: Pace = Field(default_factory=Pace)
    quick_pace: QuickPace = Field(default_factory=QuickPace)

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for name in (self.entry, *(fault.service for fault in self.faults.values())):
            if name and name not in self.services:
                raise ValueError(f"there is no service `{name}`")
        above: set[str] = set()
        for name, service in self.services.items():
            if later := set(service.needs) - above:
                raise ValueError(f"`{name}` needs `{min(later)}`, which is not listed above it")
            above.add(name)
        templates = [text for service in self.services.values() for text in service.templates()]
        templates += [text for fault in self.faults.values() for text in fault.templates()]
        bearers = [probe.bearer for probe in (*self.checks, *self.probes) if probe.bearer]
        check_placeholders(templates + bearers, self.services, self.secrets)
        return self

    @model_validator(mode="after")
    def _one_probe_is_watched(self) -> Self:
        if sum(probe.watch for probe in self.probes) != 1:
            raise ValueError("exactly one of `probes` must have `watch = true`")
        return self

    @property
    def watch(self) -> Watch:
        probe = next(probe for probe in self.probes if probe.watch)
        return Watch(path=probe.path, authenticated=bool(probe.bearer), ready=probe.expect.ready)

    def fault(self, name: str | None) -> tuple[str, Fault]:
        """The named fault, or the first one listed."""
        chosen = next(iter(self.faults)) if name is None else name
        if chosen not in self.faults:
            raise BadInput(
                "unknown_fault",
                f"The stack {self.name} has no fault {chosen[:60]!r}.",
                f"Choose one of: {', '.join(self.faults)}.",
            )
        return chosen, self.faults[chosen]


@dataclass(frozen=True)
class Stack:
    file: Path
    spec: Spec

    @property
    def folder(self) -> Path:
        return self.file.parent

    def source_hashes(self) -> dict[str, str]:
        sources = self.spec.sources
        named = (
            path for path in self.folder.iterdir() if any(fnmatch(path.name, s) for s in sources)
        )
        files = sorted(path for path in {self.file, *named} if path.is_file())
        return {path.name: sha256(path.read_bytes()) for path in files}


def load_stack(file: Path) -> Stack:
    return Stack(file.resolve(), read_toml(file, Spec, code="invalid_stack"))
