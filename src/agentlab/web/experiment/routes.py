"""Experiments: their list, their form, one's page and stream, and starting and stopping them."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from agentlab.cases.suites import suite_sizes
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model, explain
from agentlab.core.public_errors import safe_error
from agentlab.experiments.launch import (
    PREVIOUS,
    ExperimentOptions,
    ExperimentRequest,
    draft_for,
    launch_experiment,
)
from agentlab.experiments.lifecycle import cancel_experiment, check_draft, resume_experiment
from agentlab.experiments.plan import DEFAULT_REPEATS
from agentlab.experiments.remembered import loaded_once
from agentlab.experiments.report import list_experiments, report_experiment
from agentlab.experiments.saved import find_experiment, is_exploration, progress_of
from agentlab.experiments.stability import histories
from agentlab.runner.agent_versions import agent_named
from agentlab.runner.job_requests import agent_choices
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.lab import Lab
from agentlab.web.experiment.view import experiment_values
from agentlab.web.rendering import page, render
from agentlab.web.routing import (
    CurrentWorkbench,
    Frame,
    json_reply,
    public_message,
    read_json_body,
    require_execution,
    stream,
)

REGIONS = ("finding", "plot", "grid", "groups")
_LATEST_HISTORIES = 4
_USUAL = {"baseline": "hasty", "candidate": "reference", "suite": "quick"}

router = APIRouter()


class _ResumeRequest(Model):
    max_cost_usd: float | None = Field(default=None, ge=0)


@router.get("/experiments")
def list_page(workbench: CurrentWorkbench) -> Response:
    with workbench.lab.database.reading() as connection:
        found = list_experiments(connection)
    return page(
        "experiment/list.html",
        experiments=found,
        histories=histories(workbench.lab, limit=_LATEST_HISTORIES),
        can_launch=workbench.lab.settings.local_execution,
    )


@router.get("/experiments/history")
def history_page(workbench: CurrentWorkbench, suite: str = "", agent: str = "") -> Response:
    return page(
        "experiment/history.html",
        suite=suite,
        histories=histories(workbench.lab, suite=suite or None, agent=agent or None),
        can_launch=workbench.lab.settings.local_execution,
    )


@router.get("/experiments/new")
def form(workbench: CurrentWorkbench, request: Request) -> Response:
    """Show the form. Its choices are in the address, so the server can forecast time and cost."""
    lab = workbench.lab
    given = {name: value for name, value in request.query_params.items() if value}
    asked = {**_USUAL, "repeats": DEFAULT_REPEATS, "maxCostUsd": None, **given}
    forecast = problem = None
    try:
        wish = ExperimentOptions.model_validate(asked, by_name=False)
        forecast = check_draft(lab, draft_for(lab, wish), wish.max_cost_usd)
    except ValidationError as error:
        problem = f"{explain(error)}."
    except BadInput as error:
        problem = public_message(error)
    with lab.database.reading() as connection:
        workers = shared_workers(connection)
    return page(
        "experiment/form.html",
        asked=asked,
        agents=_agents(lab),
        suites=suite_sizes(),
        forecast=forecast,
        problem=problem,
        workers=workers,
        can_launch=lab.settings.local_execution,
    )


@router.get("/experiments/{name}")
def one_page(workbench: CurrentWorkbench, name: str) -> Response:
    if (experiment_id := _find(workbench.lab, name)) != name:
        return RedirectResponse(f"/experiments/{experiment_id}")
    with workbench.lab.database.reading() as connection:
        if is_exploration(connection, experiment_id):
            return RedirectResponse(f"/explorations/{experiment_id}")
    return page("experiment/page.html", **_values(workbench.lab, experiment_id))


@router.get("/api/experiments")
def list_data(workbench: CurrentWorkbench) -> Response:
    with workbench.lab.database.reading() as connection:
        return json_reply({"experiments": list_experiments(connection)})


@router.get("/api/experiments/history")
def history_data(workbench: CurrentWorkbench, suite: str = "", agent: str = "") -> Response:
    return json_reply(
        {"histories": histories(workbench.lab, suite=suite or None, agent=agent or None)}
    )


@router.get("/api/experiments/{name}")
def one_data(workbench: CurrentWorkbench, name: str) -> Response:
    return json_reply(_values(workbench.lab, _find(workbench.lab, name))["experiment"])


@router.get("/api/experiments/{name}/stream")
def one_stream(workbench: CurrentWorkbench, name: str) -> Response:
    lab = workbench.lab
    experiment_id = _find(lab, name)

    def pulse(connection: Connection) -> object:
        return progress_of(connection, experiment_id, plan=None)

    def frame() -> Frame:
        values = _values(lab, experiment_id)
        report = values["experiment"]
        regions = {name: render(f"experiment/{name}.html", **values) for name in REGIONS}
        data = report.model_dump(exclude={"cases"})
        return Frame(data, regions, settled=report.status != "running")

    return stream(lab, workbench.closing, pulse=pulse, frame=frame, every=1.0)


@router.post("/api/experiments")
async def start(workbench: CurrentWorkbench, request: Request) -> Response:
    body = await read_json_body(workbench.lab, request, ExperimentRequest)
    admitted = await asyncio.to_thread(launch_experiment, workbench.lab, body)
    return json_reply(_started(admitted.id, admitted.forecast), 202)


@router.post("/api/experiments/{name}/resume")
async def resume(workbench: CurrentWorkbench, name: str, request: Request) -> Response:
    lab, body = workbench.lab, await read_json_body(workbench.lab, request, _ResumeRequest)
    admitted = await asyncio.to_thread(
        lambda: resume_experiment(lab, _find(lab, name), max_cost_usd=body.max_cost_usd)
    )
    return json_reply(_started(admitted.id, admitted.forecast), 202)


@router.post("/api/experiments/{name}/cancel")
def cancel(workbench: CurrentWorkbench, name: str) -> Response:
    require_execution(workbench.lab)
    experiment_id = _find(workbench.lab, name)
    return json_reply(
        {"id": experiment_id, "cancelled": cancel_experiment(workbench.lab, experiment_id)}
    )


def _started(experiment_id: str, forecast: Model) -> Json:
    return {"id": experiment_id, **forecast.model_dump()}


def _find(lab: Lab, name: str) -> str:
    with lab.database.reading() as connection:
        return find_experiment(connection, name)


def _values(lab: Lab, experiment_id: str) -> Json:
    values = loaded_once(lab, experiment_id, _reported_values)
    return values | {"can_launch": lab.settings.local_execution}


def _reported_values(lab: Lab, experiment_id: str) -> Json:
    report = loaded_once(lab, experiment_id, report_experiment)
    return experiment_values(lab, report.model_copy(update={"halted": safe_error(report.halted)}))


def _agents(lab: Lab) -> list[tuple[str, str]]:
    """List each agent's name and label, followed by its previous version if it has one."""
    found = []
    for choice in agent_choices():
        found.append((choice.name, f"{choice.name} ({choice.model or choice.kind or 'broken'})"))
        if choice.kind not in (None, "rule-based"):
            with suppress(BadInput):
                agent_named(earlier := choice.name + PREVIOUS, lambda: lab)
                found.append((earlier, earlier))
    return found
