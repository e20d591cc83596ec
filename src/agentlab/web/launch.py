"""The cases page, the launch form, and the routes that queue, report and cancel jobs."""

import asyncio
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from agentlab.captures.library import Library
from agentlab.cases.catalogue import read_catalogue
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.reports.progress import job_report
from agentlab.runner.job_requests import JobRequest, agent_choices, launch
from agentlab.runner.jobs import Job, cancel, get_job
from agentlab.runner.meter import DEFAULT_COST_USD
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.runs import require_visible
from agentlab.web.rendering import page
from agentlab.web.routing import CurrentWorkbench, json_reply, read_json_body, require_execution
from agentlab.worlds.abilities import drives_apps, is_solvable

router = APIRouter()


@router.get("/cases")
def cases(workbench: CurrentWorkbench) -> Response:
    return page(
        "cases.html", cases=shown_cases(), can_launch=workbench.lab.settings.local_execution
    )


def shown_cases(found: dict[str, Case | BadInput] | None = None) -> dict[str, Case | None]:
    """Return the cases by name without their answers, and None for one with a broken file."""
    hidden: Json = {"setup": {}, "expect": {}, "faults": (), "stages": (), "row": {}}
    found = found or read_catalogue().load_all()
    # Those written by hand come first, since they are the ones to begin with.
    files = {name: name.partition("/")[0] for name in found}
    names = sorted(found, key=lambda name: (files[name].rpartition("-")[2].isdigit(), files[name]))
    return {
        name: case.model_copy(update=hidden) if isinstance(case := found[name], Case) else None
        for name in names
    }


@router.get("/launch")
def form(
    workbench: CurrentWorkbench, case: str = "", capture: str = "", agent: str = ""
) -> Response:
    lab = workbench.lab
    with lab.database.reading() as connection:
        workers = shared_workers(connection)
    found = read_catalogue().load_all()
    cases, agents = shown_cases(found), agent_choices()
    unsolvable = {
        name: drives_apps(each)
        for name, each in found.items()
        if isinstance(each, Case) and not is_solvable(each)
    }
    captures = Library(lab.settings.captures).summaries()
    # In the form's order. Bundled captures look alike and each has a case, so they come last.
    whole = [(f"captureId={each.capture_id}", each.bundled) for each in captures if each.available]
    sources = [
        *(source for source, bundled in whole if not bundled),
        *(f"caseId={quote(name)}" for name, shown in cases.items() if shown),
        *(source for source, bundled in whole if bundled),
    ]
    asked = f"caseId={quote(case)}" if case else f"captureId={capture}"
    usable = [choice.name for choice in agents if not choice.problem]
    return page(
        "launch.html",
        cases=cases,
        unsolvable=unsolvable,
        captures=captures,
        agents=agents,
        chosen_source=asked if asked in sources else next(iter(sources), ""),
        chosen_agent=agent if agent in usable else "" if case in unsolvable else "reference",
        default_cost_usd=DEFAULT_COST_USD,
        workers=workers,
        can_launch=lab.settings.local_execution,
    )


@router.post("/api/jobs")
async def queue_job(workbench: CurrentWorkbench, request: Request) -> Response:
    body = await read_json_body(workbench.lab, request, JobRequest)
    return json_reply(job_report(await asyncio.to_thread(launch, workbench.lab, body)), 202)


@router.get("/api/jobs/{job_id}")
def one_job(workbench: CurrentWorkbench, job_id: str) -> Response:
    with workbench.lab.database.reading() as connection:
        return json_reply(job_report(_visible_job(connection, job_id)))


@router.post("/api/jobs/{job_id}/cancel")
def cancel_job(workbench: CurrentWorkbench, job_id: str) -> Response:
    require_execution(workbench.lab)
    with workbench.lab.database.transaction() as connection:
        return json_reply(job_report(cancel(connection, _visible_job(connection, job_id).id)))


def _visible_job(connection: Connection, job_id: str) -> Job:
    job = get_job(connection, job_id)
    require_visible(connection, job.run_id)
    return job
