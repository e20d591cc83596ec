"""The tools that read a capture's evidence. None can reach its controller records."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from agentlab.captures.folder import Capture
from agentlab.captures.paging import Oversized, Overview, Page, overview_of
from agentlab.captures.queries import LogsQuery, ObservationsQuery, page_of
from agentlab.core.models import Json, Model
from agentlab.core.tools import Tool
from agentlab.worlds.tools import read, tools_of

_PAGING = (
    "This is a fixed recording of the past, not the present state. Records come in recorded "
    "order, a page at a time; a nextCursor that is not null means there are more."
)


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


@dataclass(frozen=True)
class RecordingTools:
    open_capture: Callable[[], Capture]

    @read(
        route="/get-logs",
        records="logs",
        flatten=True,
        description="Read the log lines that {app}'s services wrote. " + _PAGING,
    )
    def get_logs(self, query: LogsQuery) -> LogsPage:
        page = page_of(capture := self.open_capture(), query)
        return LogsPage(logs=page.records, **_envelope(capture, page))

    @read(
        route="/get-http-observations",
        records="observations",
        flatten=True,
        description="Read HTTP requests made to {app}, and how each ended. " + _PAGING,
    )
    def get_http_observations(self, query: ObservationsQuery) -> ObservationsPage:
        page = page_of(capture := self.open_capture(), query)
        return ObservationsPage(observations=page.records, **_envelope(capture, page))

    @read(
        route="/get-summary",
        description="See what the recording of {app} holds: its time span, services and paths, "
        "and counts by level and status. It has nothing to cite.",
    )
    def get_summary(self) -> Summary:
        capture = self.open_capture()
        return Summary(**_source(capture), **dict(overview_of(capture)))


def tools(app: str, open_capture: Callable[[], Capture]) -> list[Tool]:
    """Return the tools, with the recorded application in each name, route and description."""
    return [
        replace(
            tool,
            name=f"get_{app.replace('-', '_')}_{tool.name.removeprefix('get_')}",
            route=f"/{app}{tool.route}",
            description=tool.description.format(app=app),
        )
        for tool in tools_of(RecordingTools(open_capture))
    ]


def _source(capture: Capture) -> Json:
    return {"capture_id": capture.id, "evidence_sha256": capture.pins.evidence}


def _envelope(capture: Capture, page: Page) -> Json:
    return {**_source(capture), "oversized": page.oversized, "next_cursor": page.next_cursor}
