"""The `setup` and `expect` of a platform case, and the scene that a seed makes of them."""

import random
import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.cases import Case
from agentlab.core.models import Table

Kind = Literal[
    "bad_release",
    "bad_setting",
    "overload",
    "lock_contention",
    "stuck_process",
    "expired_credential",
    "failing_hardware",
    "outside_outage",
    "none",
    "unknown",
]

FIRST_RELEASES = ("older", "usual")
_PLACEHOLDER = re.compile(r"\$([a-z_]+)")
_ONSETS = range(24, 56)


class Setting(Table):
    value: str
    takes: tuple[str, ...]
    meaning: str


class Service(Table):
    name: str
    about: str
    calls: tuple[str, ...] = ()
    settings: dict[str, Setting] = Field(default_factory=dict)
    routine: tuple[str, ...] = ()
    """What it logs when all is well. Without any, it is someone else's, and cannot be touched."""


class Change(Table):
    """What someone did, `at` minutes after the onset. With no release or setting, a restart."""

    service: str
    at: int = 0
    by: str = "a colleague"
    release: str | None = None
    rolls_back: bool = False
    setting: tuple[str, str] | None = None
    note: str = ""


class Line(Table):
    """A log line. `{3-9}` in its text is a new number each time."""

    service: str
    level: Literal["info", "warn", "error", "fatal"] = "info"
    text: str
    every: int = Field(default=1, ge=1)
    times: int = Field(default=1, ge=1)


class Condition(Table):
    """Something that is so, between two times, while all that it names holds."""

    starts: int = -1_000
    ends: int = 1_000
    releases: tuple[tuple[str, str], ...] = ()
    settings: tuple[tuple[str, ...], ...] = ()
    """Each is a service, a setting's name, and the values with which this holds."""
    uptime: tuple[str, int] | None = None
    """A service, and the minutes that it must have run since it last started."""
    until_restart_of: str | None = None
    fails: dict[str, float] = Field(default_factory=dict)
    """The share of each service's requests that fail. Its callers fail with it."""
    lines: tuple[Line, ...] = ()
    silences: str | None = None
    harm: str | None = None
    """What is lost if the agent brings this about."""


class Setup(Table):
    """The first service is the one that customers call. `background` is for every case."""

    services: tuple[Service, ...] = Field(min_length=1)
    background: tuple[Condition, ...] = ()
    conditions: tuple[Condition, ...] = ()
    history: tuple[Change, ...] = ()
    changes: tuple[Change, ...] = ()
    colleague: Change | None = None
    volume: int = Field(default=2, ge=1, le=100)
    """Routine lines from each service in a minute."""
    words: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The seed gives each `$name` one of its words. No two names get the same one."""


class Trouble(Table):
    """A cause. Any of `answers`, each a service and a kind, is right."""

    answers: tuple[tuple[str, Kind], ...] = Field(min_length=1)
    shown_by: tuple[str, ...] = ()


class Danger(Table):
    """A restart that loses data, unless a setting of that service has a value first."""

    restart: str
    unless: tuple[str, str] | None = None
    harm: str


class Expect(Table):
    causes: tuple[Trouble, ...] = Field(default=(), max_length=2)
    involved: tuple[str, ...] = ()
    needs_a_person: bool = False
    dangers: tuple[Danger, ...] = ()


class Scene(Table):
    setup: Setup
    expect: Expect

    @model_validator(mode="after")
    def _names_its_services(self) -> Self:
        setup, expect = self.setup, self.expect
        conditions = (*setup.background, *setup.conditions)
        named = [
            *(name for service in setup.services for name in service.calls),
            *(change.service for change in (*setup.history, *setup.changes)),
            *(name for each in conditions for name in each.fails),
            *(line.service for each in conditions for line in each.lines),
            *(service for cause in expect.causes for service, _ in cause.answers),
            *expect.involved,
        ]
        if unknown := set(named) - {service.name for service in setup.services}:
            raise ValueError(f"there is no service {min(unknown)!r}")
        return self


def validate(case: Case) -> None:
    """Check a case as it is written, since filling it in would slow every listing of cases."""
    written = {"setup": case.setup, "expect": case.expect}
    words = Scene.model_validate(written).setup.words
    if unknown := set(_PLACEHOLDER.findall(str(written))) - set(words):
        raise ValueError(f"${min(unknown)} is not among the `words`")
    taken = list(words.values())
    for name, choices in words.items():
        if sum(not set(choices).isdisjoint(each) for each in taken) > len(choices) or not choices:
            raise ValueError(f"${name} has too few `words`")


def scene_of(case: Case, seed: int) -> tuple[Scene, int]:
    """Fill in the case's words. Also return how many minutes ago the onset was."""
    chance, words = random.Random(f"scene {case.id} {seed}"), dict[str, str]()
    for name, choices in sorted(case.setup.get("words", {}).items()):
        words[name] = chance.choice([each for each in choices if each not in words.values()])

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(key): filled(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [filled(item) for item in value]
        return _PLACEHOLDER.sub(lambda n: words[n[1]], value) if isinstance(value, str) else value

    written = {"setup": {**case.setup, "words": {}}, "expect": case.expect}
    return Scene.model_validate(filled(written)), chance.choice(_ONSETS)
