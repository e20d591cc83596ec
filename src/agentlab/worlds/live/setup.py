"""The settings of Daily's services, the case that breaks them, and a trial's saved state."""

import random
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Model, Table
from agentlab.stacks.spec import fill

Service = Literal["gateway", "api", "reports", "db"]
Deployed = Literal["gateway", "api", "reports"]
"""Daily's own services, which have settings and releases."""

REPLICAS = "REPLICAS"
_SWITCH = {"pattern": "on|off", "takes": "on or off"}
_COUNT = {"pattern": "[1-9][0-9]?", "takes": "a whole number from 1 to 99"}


@dataclass(frozen=True)
class Setting:
    meaning: str
    takes: str = ""
    pattern: str | None = None
    """The values that it takes, or None if nobody may change it."""
    initial: str | None = None
    """Its first value, or None if the stack's file gives that."""


_REPLICAS = Setting(
    "How many copies run. 0 removes the service. It applies at once.", "0 or 1", "0|1", "1"
)
_DATABASE_URL = Setting("Where the database is. The platform manages it.")

SETTINGS: dict[Deployed, dict[str, Setting]] = {
    "gateway": {
        "UPSTREAM_URL": Setting(
            "Where requests are sent. It applies at once.",
            "the address of api or of reports",
            r"http://127\.0\.0\.1:(?P<port>[0-9]+)/?",
        ),
        REPLICAS: _REPLICAS,
    },
    "api": {
        "DATABASE_URL": _DATABASE_URL,
        "FEED_SIZE": Setting("The most articles in a feed.", **_COUNT),
        "POOL_SECONDS": Setting(
            "How long a request waits for a connection.", **_COUNT, initial="2"
        ),
        "SESSION_DIGEST": Setting(
            "How a reader's token is hashed, to look up their session.",
            "sha256 or sha512",
            "sha256|sha512",
            "sha256",
        ),
        "REQUIRE_SIGN_IN": Setting("Whether the feed needs a session.", **_SWITCH, initial="on"),
        "RESEED": Setting(
            "Whether starting replaces every table with the sample data.", **_SWITCH, initial="off"
        ),
        REPLICAS: _REPLICAS,
    },
    "reports": {
        "DATABASE_URL": _DATABASE_URL,
        "WORKERS": Setting("Exports at a time, each on its own connection.", **_COUNT, initial="1"),
        REPLICAS: _REPLICAS,
    },
}


def check_value(service: Deployed, name: str, value: str, ports: Collection[str]) -> None:
    """Refuse an invalid value. An address must have one of `ports`, to stay within the stack."""
    setting = writable(service, name)
    match = re.fullmatch(setting.pattern or "", value)
    if match is None or ("port" in match.groupdict() and match["port"] not in ports):
        raise BadInput("invalid_input", f"{name} takes {setting.takes}.")


def writable(service: Deployed, name: str) -> Setting:
    setting = SETTINGS[service].get(name)
    if setting is None or setting.pattern is None:
        names = ", ".join(name for name, each in SETTINGS[service].items() if each.pattern)
        raise BadInput("invalid_input", f"The settings of {service} that can change are {names}.")
    return setting


FIRST_RELEASE = "2.4.0"

_ANY_PORT = "1"


class Change(Table):
    """A change that a colleague made to a service before the agent arrived."""

    service: Deployed
    set: dict[str, str] = Field(default_factory=dict)
    unset: tuple[str, ...] = ()
    release: str | None = Field(default=None, pattern=r"^[0-9]+(\.[0-9]+){0,3}$")
    notes: str = ""
    build: Literal["plain-banners", "prefetch"] | None = None

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if bool(self.release) == bool(self.set or self.unset):
            raise ValueError("give either `release`, or `set` and `unset`")
        if self.build and not (self.release and self.service == "api"):
            raise ValueError("`build` goes with a `release` of api")
        if {REPLICAS, "UPSTREAM_URL"} & {*self.unset} or REPLICAS in self.set:
            raise ValueError(f"a case cannot change {REPLICAS}, or unset UPSTREAM_URL")
        ports = dict.fromkeys(("port.api", "port.reports"), _ANY_PORT)
        try:
            for name in self.unset:
                writable(self.service, name)
            for name, value in self.set.items():
                check_value(self.service, name, fill(value, ports), [_ANY_PORT])
        except BadInput as error:
            raise ValueError(error.message) from None
        return self


class Setup(Table):
    """What breaks Daily. Its parts are applied in this order."""

    changes: tuple[Change, ...] = ()
    fault: str | None = None
    lock: Literal["articles", "sessions", "visits"] | None = None
    disconnect: Literal["api"] | None = None
    vary: bool = False

    @model_validator(mode="after")
    def _releases_differ(self) -> Self:
        releases = [(each.service, each.release) for each in self.changes if each.release]
        if len(set(releases)) < len(releases) or FIRST_RELEASE in dict(releases).values():
            raise ValueError(
                f"a service has one release twice, counting its first, {FIRST_RELEASE}"
            )
        return self


CauseKind = Literal[
    "bad_release",
    "missing_configuration",
    "wrong_setting",
    "lock_contention",
    "connections_exhausted",
    "database_down",
    "disk_full",
    "none",
]


class Cause(Table):
    """Any of `kinds` is right. A record shows it if what it tells holds one of `shown_by`."""

    kinds: tuple[CauseKind, ...] = Field(min_length=1)
    shown_by: tuple[str, ...] = ()


class Expect(Table):
    """The services that have a part in the trouble. With none, nothing should be touched."""

    involved: tuple[Service, ...]
    cause: Cause | None = None


class LiveCase(Table):
    setup: Setup = Setup()
    expect: Expect


def live_case(case: Case) -> LiveCase:
    return LiveCase.model_validate({"setup": case.setup, "expect": case.expect})


@dataclass(frozen=True)
class Variation:
    """What a seed changes, in a case with `setup.vary`. Seed 0 changes nothing."""

    added_to_major: int = 0
    rounds_before: int = 1
    """The rounds of good requests that the logs begin with."""
    strangers: int = 0
    """The requests among them from readers who are not signed in."""

    @classmethod
    def of(cls, setup: Setup, seed: int) -> Self:
        chance = random.Random(seed)
        if not (setup.vary and seed):
            return cls()
        return cls(chance.randrange(1, 40), chance.randint(1, 5), chance.randrange(8))

    def release(self, written: str) -> str:
        major, dot, rest = written.partition(".")
        return f"{int(major) + self.added_to_major}{dot}{rest}" if self.added_to_major else written


class Action(Model):
    """A write that took effect, whether or not its reply arrived."""

    id: str
    kind: Literal["restart", "configure", "roll_back", "end_connections"]
    message: str
    services: list[Service]
    """The services that it changed, restarted or took a connection from."""
    setting: tuple[str, str] | None = None


class State(Model):
    stack: str
    used: bool = False
    actions: tuple[Action, ...] = ()
