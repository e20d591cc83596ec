"""The `setup` and `expect` of a case in the recording world."""

import datetime
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from agentlab.captures.library import Location
from agentlab.captures.pinned import WatchRule, as_list
from agentlab.captures.queries import Levels, Statuses, Time
from agentlab.core.captures import CAPTURE_ID
from agentlab.core.cases import BLANK, Case
from agentlab.core.causes import CauseKind
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Table
from agentlab.core.phrases import listed
from agentlab.worlds.answers import Conclusions, Text, require_listed


class Setup(Table):
    capture: str = Field(pattern=f"^{CAPTURE_ID}$")
    evidence_sha256: str
    shelf: Location | None = None
    watch: WatchRule | None = None
    conclusions: Conclusions | None = None
    vary: bool = False
    """Whether each seed retells the capture, which is then held in memory."""
    join_errors: bool = False
    """Whether an error and its traceback are one record, as `vary` and an import make them."""
    also: tuple[CauseKind, ...] = ()
    """Further causes that this capture's evidence fits."""


class FactRule(Table):
    """A fact, which is met by any record in `ids`, and by any that fits all of the other keys."""

    title: Text
    ids: tuple[Text, ...] = ()
    service: Text | None = None
    text: Text | None = None
    level: Levels | None = None
    path: Text | None = None
    status: Statuses | None = None
    since: Time | None = None
    until: Time | None = None

    _one_or_more = field_validator("ids", mode="before")(as_list)

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.of_logs and self.of_requests:
            raise ValueError(
                "`service`, `text` and `level` match log lines, and `path` and `status` match "
                "requests, so make it two facts"
            )
        if not (self.ids or self.matches):
            raise ValueError("give `ids`, or a match such as `text`, `service`, `path` or `status`")
        if self.since and self.until and nanoseconds(self.since) > nanoseconds(self.until):
            raise ValueError("`since` is later than `until`; swap them")
        return self

    @property
    def of_logs(self) -> bool:
        return bool(self.service or self.text or self.level)

    @property
    def of_requests(self) -> bool:
        return bool(self.path or self.status)

    @property
    def matches(self) -> bool:
        return self.of_logs or self.of_requests or bool(self.since or self.until)


class Expect(Table):
    """A case's `[expect]`. With no conclusion, the capture itself gives the right answer."""

    conclusion: str | None = None
    facts: tuple[FactRule, ...] = Field((), max_length=50)


class RecordingCase(Table):
    setup: Setup
    expect: Expect

    @model_validator(mode="after")
    def _asks_one_whole_question(self) -> Self:
        if self.setup.conclusions is None:
            if self.expect != Expect():
                raise ValueError("`expect` needs `setup.conclusions`, the choices for the agent")
            return self
        if self.setup.vary or self.setup.join_errors or self.setup.also:
            raise ValueError("`vary`, `join_errors` and `also` do not go with `setup.conclusions`")
        require_listed(self.expect.conclusion, self.setup.conclusions)
        if not self.expect.facts:
            raise ValueError("add an [[expect.facts]], or a lucky guess would pass")
        return self


def parse(case: Case) -> RecordingCase:
    return RecordingCase.model_validate({"setup": case.setup, "expect": case.expect})


def validate(case: Case) -> None:
    values = list(_values("", {"setup": case.setup, "expect": case.expect}))
    blanks = [key for key, value in values if isinstance(value, str) and value.startswith(BLANK)]
    if blanks:
        keys = list(dict.fromkeys(f"`{key.rstrip('.0123456789')}`" for key in blanks))
        raise ValueError(f"it is not filled in yet. Replace each {BLANK} in {listed(keys, most=6)}")
    for key, value in values:
        if isinstance(value, datetime.date | datetime.time):
            raise ValueError(f'`{key}` must be in quotes, as in "2026-01-02T03:04:05Z"')
    parse(case)


def _values(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(f"{key}.{name}".lstrip("."), part)
    else:
        yield key, value
