"""Reading a whole capture back through its tools, to see exactly what an agent could get."""

from agentlab.captures.folder import Capture
from agentlab.captures.paging import Oversized
from agentlab.core.models import Json, Model
from agentlab.worlds.recording.tools import tools


class ReadBack(Model):
    capture_id: str
    logs: list[Json]
    observations: list[Json]
    oversized: list[Oversized]


def read_back(capture: Capture) -> ReadBack:
    found: dict[str, list[Json]] = {"logs": [], "observations": [], "oversized": []}
    for tool in tools(capture.manifest.app, lambda: capture):
        cursor = None
        while tool.records_field:
            reply = tool.handler(tool.input.model_validate({"cursor": cursor}))
            assert isinstance(reply, Model), "a read changes nothing"
            page = reply.model_dump()
            for name, records in found.items():
                records += page.get(name, [])
            if (cursor := page["nextCursor"]) is None:
                break
    return ReadBack.model_validate({"captureId": capture.id, **found})
