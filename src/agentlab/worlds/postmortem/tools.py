"""The postmortem world's one tool, a search of the logs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from agentlab.captures.paging import PageSize
from agentlab.captures.queries import Time
from agentlab.core.models import Model
from agentlab.worlds.postmortem.logs import Line, Telling, matcher
from agentlab.worlds.tools import read


class Search(Model):
    words: str = Field(default="", max_length=200)
    service: str | None = None
    level: Literal["info", "error"] | None = None
    since: Time | None = Field(default=None, description="Such as 2026-01-02T03:04:05.678Z.")
    until: Time | None = None
    limit: PageSize = 30


class Log(Model):
    id: str
    time: str
    service: str
    level: str
    message: str


class Found(Model):
    logs: list[Log]
    total: int


@dataclass(frozen=True)
class PostmortemTools:
    telling: Telling

    @read(route="/get-logs", records="logs", flatten=True)
    def get_logs(self, search: Search) -> Found:
        """Read the oldest log lines that match, and how many match in all. Each of `words` must be
        part of the message, in any letter case, as in `checkout -status=200 ms>500`: FIELD= needs
        the field's whole name, FIELD>N or FIELD<N compares a number, and a minus reverses a word.
        `service` is one replica, or all."""
        matches = matcher(search.words)
        since, until = (at and datetime.fromisoformat(at) for at in (search.since, search.until))

        def is_wanted(line: Line) -> bool:
            return (
                (not search.service or search.service in (line.service, service_of(line.service)))
                and search.level in (None, line.level)
                and (not since or datetime.fromisoformat(line.time) >= since)
                and (not until or datetime.fromisoformat(line.time) <= until)
                and matches(line.message)
            )

        found = list(filter(is_wanted, self.telling.lines))
        logs = [Log(**line._asdict()) for line in found[: search.limit]]
        return Found(logs=logs, total=len(found))


def service_of(replica: str) -> str:
    return replica.rstrip("0123456789").removesuffix("-")
