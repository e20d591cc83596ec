"""The two tools that read a capture's evidence. Neither can reach its controller records."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from agentlab.captures.folder import Capture
from agentlab.captures.paging import Oversized, Page, page_logs, page_observations
from agentlab.contracts.models import Json, Model
from agentlab.contracts.tools import Tool

_Cursor = Annotated[
    str | None, Field(description="The last page's nextCursor. Keep the same filters.")
]
_PAGING = (
    "This is a fixed recording of the past, not the present state. Records come in recorded "
    "order, a page at a time; a nextCursor that is not null means there are more."
)


class LogsQuery(Model):
    service: str | None = Field(default=None, description="Only this service's lines.")
    message_contains: str | None = Field(
        default=None, description="Only lines that hold this text, in any letter case."
    )
    cursor: _Cursor = None
    limit: int = Field(default=50, ge=1, le=100)


class ObservationsQuery(Model):
    path: str | None = Field(default=None, description="Only requests for exactly this path.")
    cursor: _Cursor = None
    limit: int = Field(default=20, ge=1, le=50)


class _EvidencePage(Model):
    capture_id: str
    evidence_sha256: str
    oversized: list[Oversized]
    next_cursor: str | None


class LogsPage(_EvidencePage):
    logs: list[Json]


class ObservationsPage(_EvidencePage):
    observations: list[Json]


def tools(app: str, open_capture: Callable[[], Capture]) -> list[Tool]:
    def get_logs(query: LogsQuery) -> LogsPage:
        capture = open_capture()
        page = page_logs(
            capture,
            service=query.service,
            contains=query.message_contains,
            cursor=query.cursor,
            limit=query.limit,
        )
        return LogsPage(logs=page.records, **_envelope(capture, page))

    def get_observations(query: ObservationsQuery) -> ObservationsPage:
        capture = open_capture()
        page = page_observations(capture, path=query.path, cursor=query.cursor, limit=query.limit)
        return ObservationsPage(observations=page.records, **_envelope(capture, page))

    word = app.replace("-", "_")
    return [
        Tool(
            name=f"get_{word}_logs",
            route=f"/{app}/get-logs",
            effect="read",
            description=f"Read the log lines that {app}'s services wrote. {_PAGING}",
            input=LogsQuery,
            output=LogsPage,
            handler=get_logs,
            records_field="logs",
        ),
        Tool(
            name=f"get_{word}_http_observations",
            route=f"/{app}/get-http-observations",
            effect="read",
            description=f"Read HTTP requests made to {app}, and how each ended. {_PAGING}",
            input=ObservationsQuery,
            output=ObservationsPage,
            handler=get_observations,
            records_field="observations",
        ),
    ]


def _envelope(capture: Capture, page: Page) -> Json:
    return {
        "capture_id": capture.id,
        "evidence_sha256": capture.pins.evidence,
        "oversized": page.oversized,
        "next_cursor": page.next_cursor,
    }
