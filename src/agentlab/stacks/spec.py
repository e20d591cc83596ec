"""`stack.toml`: an application's services, the requests that probe it, and its faults."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from secrets import token_hex
from string import Template
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from agentlab.core.canonical import canonical, sha256
from agentlab.core.captures import HttpResponse, Ready, Watch
from agentlab.core.causes import Cause
from agentlab.core.errors import BadInput
from agentlab.core.files import read_toml
from agentlab.core.models import Table


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _digits(value: Any) -> Any:
    """Accept a whole number as text. 3.10 would lose its zero, and `true` has many spellings."""
    if isinstance(value, bool | float):
        raise ValueError("put it in quotes")
    return str(value) if isinstance(value, int) else value


def _words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('a command is a list of words, as in ["sh", "-c", "echo hello"]')
    return value


_LOWER = "use up to 31 of a-z, 0-9 and {}, starting with a letter"

Name = Annotated[str, _like(r"[a-z][a-z0-9-]{0,30}", _LOWER.format("hyphens"))]
ServiceName = Annotated[
    str, _like(r"[a-z][a-z0-9_-]{0,30}", _LOWER.format("hyphens or underscores"))
]
Identifier = Annotated[
    str,
    _like(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and underscores, with no digit first"),
]
FileName = Annotated[str, _like(r"\w[\w.-]{0,99}", "give a plain name, with no folder")]
Source = Annotated[
    str, _like(r"[^/~\x00][^\x00]{0,200}", "give a path or pattern from the stack file's folder")
]
Text = Annotated[str, _like(r"[^\x00]*", "take out the NUL character"), BeforeValidator(_digits)]
Command = Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_words)]
ProbePath = Annotated[
    str, _like(r"/[!-~]{0,2000}", "start with /, leave the host out, and percent-encode the rest")
]
Bearer = Annotated[str, _like(r"[!-~]+", 'give the token alone, with no "Bearer" and no spaces')]


class _Template(Template):
    # Only the braced form is a placeholder, so a shell command keeps its `$1` and `$HOME`.
    idpattern = r"(?!)"
    braceidpattern = r"[^{}]+"


def names_in(templates: Iterable[str]) -> set[str]:
    return {name for text in templates for name in _Template(text).get_identifiers()}


def fill(template: str, values: Mapping[str, str]) -> str:
    return _Template(template).safe_substitute(values)


def values_of(ports: Mapping[str, int], secrets: Mapping[str, str]) -> dict[str, str]:
    return {
        **{f"port.{name}": str(port) for name, port in ports.items()},
        **{f"secret.{name}": secret for name, secret in secrets.items()},
        **{f"sha256.{name}": sha256(secret.encode()) for name, secret in secrets.items()},
    }


def check_placeholders(
    templates: Iterable[str], services: Iterable[str], secrets: Iterable[str], *others: str
) -> None:
    declared = values_of(dict.fromkeys(services, 0), dict.fromkeys(secrets, ""))
    known = ["here", "python", *others, *declared]
    if unknown := names_in(templates).difference(known):
        name = f"${{{min(unknown)}}}"
        raise ValueError(
            f"{name} is not one of the placeholders {', '.join(known)}. "
            f"Write ${name} to leave it to a shell"
        )


Seconds = Annotated[float, Field(gt=0, le=3600)]
Action = Literal["stop", "kill", "pause", "disconnect", "none"]


class Service(Table):
    """One service. On Docker only `evidence` and `start_seconds` count."""

    command: Command | None = None
    env: dict[Identifier, Text] = Field(default_factory=dict)
    files: dict[FileName, str] = Field(default_factory=dict)
    setup: tuple[Command, ...] = ()
    needs: tuple[ServiceName, ...] = ()
    ready: Command | None = None
    start_seconds: Seconds = 60
    stop_signal: Literal["SIGTERM", "SIGINT", "SIGQUIT"] = "SIGTERM"
    unprivileged: bool = False
    evidence: bool = False

    def templates(self) -> list[str]:
        commands = [self.command or (), *self.setup, self.ready or ()]
        words = [word for command in commands for word in command]
        return [*words, *self.env.values(), *self.files.values()]


class Docker(Table):
    """The `[docker]` table: the Compose file, its variables, and the placeholders' values."""

    compose: Annotated[Text, Field(min_length=1)]
    ports: dict[ServiceName, Annotated[int, Field(ge=1, le=65535)]]
    env: dict[Identifier, Text] = Field(default_factory=dict)
    jobs: tuple[ServiceName, ...] = ()
    here: Text = "/app"
    python: Text = "python3"
    start_seconds: Seconds = 900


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
        return self.objection(response) is None

    def objection(self, response: HttpResponse | None) -> str | None:
        """Return a sentence on the first way in which a response is not good, or None."""
        if response is None:
            return "There was no response."
        if response.body_truncated:
            return f"Its body is over {response.body_bytes} bytes, so probe a smaller one."
        if not Ready(status=self.status).accepts(response):
            return f"Its status is not {self.status or '2xx'}."
        for name, value in self.fields.items():
            if not Ready(status=self.status, fields={name: value}).accepts(response):
                return f"It has no JSON field `{name}` that is {json.dumps(value)}."
        for name in self.ready.lists:
            if not Ready(status=self.status, lists=(name,)).accepts(response):
                return f"It has no JSON field `{name}` that is a list."
        for name, wanted in self.items.items():
            if len(found := response.body[name]) != len(wanted):
                return f"The length of `{name}` is {len(found)}, not {len(wanted)}."
            for number, (entry, fields) in enumerate(zip(found, wanted, strict=True), 1):
                if not (isinstance(entry, dict) and fields.items() <= entry.items()):
                    return f"Entry {number} of `{name}` does not have {json.dumps(fields)}."
        return None


class Probe(Table):
    path: ProbePath
    bearer: Bearer | None = None
    expect: Expect = Field(default_factory=Expect)
    watch: bool = False


class Fault(Table):
    """An action on a service, or commands run in its surroundings.

    `confirm` exits 0 while the fault is in effect and 1 while it is not. A `harmless` fault must
    fail no watched request. `seconds` bounds each command, and each wait for its effect.
    """

    service: ServiceName | None = None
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
    """A recording's timing. The outage lasts for both its seconds and its rounds."""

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
    entry: ServiceName
    secrets: tuple[Identifier, ...] = ()
    sources: tuple[Source, ...] = ()
    packages: tuple[FileName, ...] = ()
    services: dict[ServiceName, Service]
    docker: Docker | None = None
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
        return self

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        shared = [text for fault in self.faults.values() for text in fault.templates()]
        shared += [probe.bearer for probe in (*self.checks, *self.probes) if probe.bearer]
        if self.has_commands or not self.docker:
            for name, service in self.services.items():
                if not service.command:
                    raise ValueError(
                        f"`{name}` has no `command`. Give every service one, "
                        "or none and name a Compose file under `[docker]`"
                    )
            own = [text for service in self.services.values() for text in service.templates()]
            check_placeholders(own + shared, self.services, self.secrets, "postgres")
        if self.docker:
            if unknown := set(self.docker.ports) - set(self.services):
                raise ValueError(f"there is no service `{min(unknown)}`")
            if self.entry not in self.docker.ports:
                raise ValueError(f"`docker.ports` must give the port of `{self.entry}`")
            if both := set(self.docker.jobs) & set(self.services):
                raise ValueError(
                    f"`{min(both)}` is in `docker.jobs`, so leave it out of `services`"
                )
            templates = [*self.docker.env.values(), *shared]
            check_placeholders(templates, self.docker.ports, self.secrets)
        return self

    @model_validator(mode="after")
    def _one_probe_is_watched(self) -> Self:
        if sum(probe.watch for probe in self.probes) != 1:
            raise ValueError("exactly one of `probes` must have `watch = true`")
        if (self.watched.expect.status or 0) >= 500:
            raise ValueError("the watched probe cannot expect a 5xx, which counts as a failure")
        return self

    @property
    def has_commands(self) -> bool:
        return any(service.command for service in self.services.values())

    @property
    def watched(self) -> Probe:
        return next(probe for probe in self.probes if probe.watch)

    @property
    def watch(self) -> Watch:
        probe = self.watched
        return Watch(path=probe.path, authenticated=bool(probe.bearer), ready=probe.expect.ready)

    def fault(self, name: str | None) -> tuple[str, Fault]:
        """Return the named fault, or the first one listed."""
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

    def make_secrets(self) -> dict[str, str]:
        return {name: token_hex(24) for name in self.spec.secrets}

    def source_hashes(self) -> dict[str, str]:
        compose = [self.folder / self.spec.docker.compose] if self.spec.docker else []
        files = {path.name: path for path in (self.file, *compose)}
        for source in self.spec.sources:
            found = glob(source, root_dir=self.folder, recursive=True, include_hidden=True)  # noqa: PTH207
            files |= {Path(name).as_posix(): self.folder / name for name in found}
        return {
            name: sha256(path.read_bytes())
            for name, path in sorted(files.items())
            if path.is_file()
        }


def load_stack(file: Path) -> Stack:
    if file.suffix.lower() in (".yaml", ".yml"):
        raise BadInput(
            "invalid_stack",
            f"{file} is YAML, and a stack file is TOML.",
            "Write a stack.toml that names it as `docker.compose`. See docs/reference/stacks.md.",
        )
    stack = Stack(file.resolve(), read_toml(file, Spec, code="invalid_stack"))
    for source in stack.spec.sources:
        if (stack.folder / source).is_dir():
            raise BadInput(
                "invalid_stack",
                f"{file}: `sources` names the folder {source}, and takes only files.",
                f'Give a pattern, such as "{source.rstrip("/")}/**/*.py".',
            )
    return stack
