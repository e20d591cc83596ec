"""The tools that read a capture's evidence. None can reach its controller records."""

from collections.abc import Callable

from agentlab.captures.folder import Capture
from agentlab.captures.paging import Oversized, Overview, Page, overview_of
from agentlab.captures.queries import LogsQuery, ObservationsQuery, page_of
from agentlab.core.models import Json, Model
from agentlab.core.tools import Tool

_PAGING = (
    "This is a fixed recording of the past, not the present state. Records come in recorded "
    "order, a page at a time; a nextCursor that is not null means there are more."
)


class NoQuery(Model):
    pass


class _Evidence(Model):
    capture_id: str
    evidence_sha256: str


class _EvidencePage(_Evidence):
    oversized: list[Oversized]
    next_cursor: str | None


class LogsPage(_EvidencePage):
    logs: list[Json]


class ObservationsPage(_EvidencePage):
    observations: list[Json]


class Summary(Overview, _Evidence):
    pass


def tools(app: str, open_capture: Callable[[], Capture]) -> list[Tool]:
    def get_logs(query: LogsQuery) -> LogsPage:
        page = page_of(capture := open_capture(), query)
        return LogsPage(logs=page.records, **_envelope(capture, page))

    def get_observations(query: ObservationsQuery) -> ObservationsPage:
        page = page_of(capture := open_capture(), query)
        return ObservationsPage(observations=page.records, **_envelope(capture, page))

    def get_summary(_: NoQuery) -> Summary:
        capture = open_capture()
        return Summary(**_source(capture), **dict(overview_of(capture)))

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
        Tool(
            name=f"get_{word}_summary",
            route=f"/{app}/get-summary",
            effect="read",
            description=f"See what the recording of {app} holds: its time span, services and "
            "paths, and counts by level and status. It has nothing to cite.",
            input=NoQuery,
            output=Summary,
            handler=get_summary,
        ),
    ]


def _source(capture: Capture) -> Json:
    return {"capture_id": capture.id, "evidence_sha256": capture.pins.evidence}


def _envelope(capture: Capture, page: Page) -> Json:
    return {**_source(capture), "oversized": page.oversized, "next_cursor": page.next_cursor}
