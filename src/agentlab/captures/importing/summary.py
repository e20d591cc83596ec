"""What an import is asked, and what it reports."""

from typing import Literal

from agentlab.contracts.models import Model

DateOrder = Literal["dmy", "mdy", "ymd"]


class Options(Model):
    name: str | None = None
    service: str | None = None
    timezone: str | None = None
    year: int | None = None
    date_order: DateOrder | None = None
    redact: tuple[str, ...] = ()


class FileSummary(Model):
    """`formats` counts records by how each was read, and `format` is the commonest."""

    name: str
    format: str
    formats: dict[str, int]
    logs: int
    observations: int
    untimed: int
    started_at: str | None
    ended_at: str | None


class Imported(Model):
    capture_id: str
    app: str
    status: Literal["completed"] = "completed"
    logs: int
    observations: int
    untimed: int
    warnings: list[str]
    files: list[FileSummary]
    redactions: dict[str, int]
