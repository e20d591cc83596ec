"""Explorations: their list, their form, one's page and stream, and starting and resuming them."""

import asyncio
import uuid

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from agentlab.cases.catalogue import read_catalogue
from agentlab.core.errors import BadInput
from agentlab.core.models import Model, explain
from agentlab.core.public_errors import safe_error
from agentlab.core.settings import bundled
from agentlab.experiments.saved import find_experiment, progress_of
from agentlab.exploration import lifecycle
from agentlab.exploration.report import ExplorationReport, list_explorations, load_exploration
from agentlab.exploration.saved import RunReader
from agentlab.runner.job_requests import agent_choices, agent_on_disk
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.lab import Lab
from agentlab.web.exploration.view import exploration_values
from agentlab.web.rendering import page, render
from agentlab.web.routing import (
    CurrentWorkbench,
    Frame,
    json_reply,
    public_message,
    read_json_body,
    stream,
)

REGIONS = ("finding", "findings", "grids")

router = APIRouter()


class _Limits(Model):
    max_runs: int | None = Field(default=None, ge=1, le=100_000)
    max_cost_usd: float | None = Field(default=None, ge=0)


class _Options(_Limits):
    agent: str
    case: str
    depth: int = Field(default=lifecycle.DEFAULT_DEPTH, ge=1, le=5)


class _Start(_Options):
    request_id: str = Field(pattern=r"^[ -~]{1,200}$")


@router.get("/explorations")
def list_page(workbench: CurrentWorkbench) -> Response:
    lab = workbench.lab
    found = list(map(_public, list_explorations(lab)))
    return page(
        "exploration/list.html", explorations=found, can_launch=lab.settings.local_execution
    )


@router.get("/explorations/new")
def form(workbench: CurrentWorkbench, request: Request) -> Response:
    """Show the form. Its choices are in the address, so the server can say what they may cost."""
    lab, cases = workbench.lab, _own_cases()
    agents = [each.name for each in agent_choices() if each.kind in ("command", "python", "model")]
    agents.sort(key=lambda name: name == "investigator")
    usual = {
        "agent": next(iter(agents), ""),
        "case": next(iter(cases), ""),
        "depth": lifecycle.DEFAULT_DEPTH,
    }
    given = {name: value for name, value in request.query_params.items() if value}
    asked = {**usual, "maxRuns": None, "maxCostUsd": None, **given}
    forecast = problem = None
    try:
        if cases and lab.settings.local_execution:
            wish = _Options.model_validate(asked, by_name=False)
            forecast = lifecycle.check_request(lab, _request(wish))
    except ValidationError as error:
        problem = f"{explain(error)}."
    except BadInput as error:
        problem = public_message(error)
    with lab.database.reading() as connection:
        workers = shared_workers(connection)
    return page(
        "exploration/form.html",
        asked=asked,
        agents=agents,
        cases=cases,
        forecast=forecast,
        problem=problem,
        workers=workers,
        can_launch=lab.settings.local_execution,
    )


@router.get("/explorations/{name}")
def one_page(workbench: CurrentWorkbench, name: str) -> Response:
    lab = workbench.lab
    if (experiment_id := _find(lab, name)) != name:
        return RedirectResponse(f"/explorations/{experiment_id}")
    values = exploration_values(public_exploration(lab, name))
    return page("exploration/page.html", **values, can_launch=lab.settings.local_execution)


@router.get("/api/explorations/{name}")
def one_data(workbench: CurrentWorkbench, name: str) -> Response:
    return json_reply(public_exploration(workbench.lab, _find(workbench.lab, name)))


@router.get("/api/explorations/{name}/stream")
def one_stream(workbench: CurrentWorkbench, name: str) -> Response:
    lab = workbench.lab
    reader = RunReader(lab, _find(lab, name))

    def pulse(connection: Connection) -> object:
        return progress_of(connection, reader.experiment_id, plan=None)

    def frame() -> Frame:
        report = _public(load_exploration(lab, reader.experiment_id, reader))
        values = exploration_values(report) | {"can_launch": lab.settings.local_execution}
        regions = {name: render(f"exploration/{name}.html", **values) for name in REGIONS}
        data = report.model_dump(exclude={"tried", "not_explored", "groups"})
        return Frame(data, regions, settled=report.status != "running")

    return stream(lab, workbench.closing, pulse=pulse, frame=frame, every=1.0)


@router.post("/api/explorations")
async def start(workbench: CurrentWorkbench, request: Request) -> Response:
    lab, body = workbench.lab, await read_json_body(workbench.lab, request, _Start)
    once = str(uuid.uuid5(uuid.NAMESPACE_OID, body.request_id))
    admitted = await asyncio.to_thread(
        lambda: lifecycle.start_exploration(lab, _request(body), experiment_id=once)
    )
    return json_reply({"id": admitted.id, **admitted.forecast.model_dump()}, 202)


@router.post("/api/explorations/{name}/resume")
async def resume(workbench: CurrentWorkbench, name: str, request: Request) -> Response:
    lab, body = workbench.lab, await read_json_body(workbench.lab, request, _Limits)
    admitted = await asyncio.to_thread(
        lambda: lifecycle.resume_exploration(
            lab, _find(lab, name), max_runs=body.max_runs, max_cost_usd=body.max_cost_usd
        )
    )
    return json_reply({"id": admitted.id, **admitted.forecast.model_dump()}, 202)


def _request(options: _Options) -> lifecycle.Request:
    """Load what a browser names. It can name only what is in the lab's own folders."""
    agent, cases = agent_on_disk(options.agent), read_catalogue().cases_named(options.case)
    return lifecycle.Request(
        options.agent,
        agent,
        cases,
        options.case,
        options.depth,
        options.max_runs,
        options.max_cost_usd,
    )


def _own_cases() -> list[str]:
    ours = bundled("scenarios").resolve()
    return [
        name
        for name, (source, *_) in read_catalogue().sources.items()
        if ours not in source.path.parents
    ]


def _find(lab: Lab, name: str) -> str:
    with lab.database.reading() as connection:
        return find_experiment(connection, name)


def public_exploration(lab: Lab, experiment_id: str) -> ExplorationReport:
    return _public(load_exploration(lab, experiment_id))


def _public(report: ExplorationReport) -> ExplorationReport:
    """Hide the next step of the error that stopped it, which may name this machine's files."""
    if report.halted is None or (halted := safe_error(report.halted)) in (None, report.halted):
        return report
    raw, safe = report.halted.message, halted.message if halted else ""
    missing = [
        e.model_copy(update={"reason": e.reason.replace(raw, safe)}) for e in report.not_explored
    ]
    problem = report.problem and report.problem.replace(raw, safe)
    return report.model_copy(update={"halted": halted, "not_explored": missing, "problem": problem})
