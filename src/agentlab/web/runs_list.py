"""The list of runs, under a strip of the jobs that are active."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from agentlab.reports.progress import lab_pulse, whole_queue
from agentlab.reports.run import RunFilter, list_runs, recent_names
from agentlab.store.lab import Lab
from agentlab.web.live import Frame, stream
from agentlab.web.rendering import page, render
from agentlab.web.routing import Bench, Word, json_reply

router = APIRouter()


@dataclass(frozen=True)
class Listing:
    only: RunFilter
    after: str


async def _listing(
    source: Word = "", verdict: Word = "", agent: Word = "", after: Word = ""
) -> Listing:
    return Listing(RunFilter(source, verdict, agent), after)


Asked = Annotated[Listing, Depends(_listing)]


@router.get("/runs")
def runs_page(bench: Bench, asked: Asked) -> Response:
    with bench.lab.database.reading() as connection:
        sources, agents = ([(name, name) for name in names] for names in recent_names(connection))
    return page("runs/page.html", sources=sources, agents=agents, **_values(bench.lab, asked))


@router.get("/api/runs")
def runs_data(
    bench: Bench, asked: Asked, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> Response:
    found = list_runs(bench.lab, asked.only, limit=limit, after=asked.after)
    return json_reply({"runs": found.runs, "nextCursor": found.next_cursor})


@router.get("/api/runs/stream")
async def runs_stream(bench: Bench, asked: Asked) -> Response:
    def frame() -> Frame:
        values = _values(bench.lab, asked)
        regions = {name: render(f"runs/{name}.html", **values) for name in ("queue", "table")}
        return Frame({}, regions, settled=False)

    return stream(bench.lab, bench.closing, pulse=lab_pulse, frame=frame, every=0.5)


def _values(lab: Lab, asked: Listing) -> dict[str, Any]:
    with lab.database.reading() as connection:
        queue = whole_queue(connection)
    return {
        "queue": queue,
        "found": list_runs(lab, asked.only, after=asked.after),
        "filters": asdict(asked.only),
        "after": asked.after,
        "can_launch": lab.settings.local_execution,
    }
