"""A live case as its file spells it: what befell Daily, and which services have a part in that."""

from typing import Literal, Self

from pydantic import Field, model_validator

from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Table
from agentlab.stacks.spec import fill
from agentlab.worlds.live.settings import REPLICAS, Deployed, Service, check_value, writable

FIRST_RELEASE = "2.4.0"

_ANY_PORT = "1"


class Change(Table):
    """What a colleague did to a service before the agent arrived."""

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
    """It happens in this order."""

    changes: tuple[Change, ...] = ()
    fault: str | None = None
    lock: Literal["articles", "sessions", "visits"] | None = None
    disconnect: Literal["api"] | None = None

    @model_validator(mode="after")
    def _releases_differ(self) -> Self:
        releases = [(each.service, each.release) for each in self.changes if each.release]
        if len(set(releases)) < len(releases) or FIRST_RELEASE in dict(releases).values():
            raise ValueError(
                f"a service has one release twice, counting its first, {FIRST_RELEASE}"
            )
        return self


class Expect(Table):
    """With none `involved`, readers have no trouble and nothing should be touched."""

    involved: tuple[Service, ...]


class LiveCase(Table):
    setup: Setup = Setup()
    expect: Expect


def live_case(case: Case) -> LiveCase:
    return LiveCase.model_validate({"setup": case.setup, "expect": case.expect})
