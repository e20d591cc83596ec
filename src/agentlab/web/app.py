"""The workbench's application: its routes, and one handler for every error."""

import asyncio

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from sqlalchemy import select
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from agentlab.core.errors import (
    BadInput,
    HarnessFault,
    LabError,
    disk_full,
    http_status,
    is_out_of_room,
)
from agentlab.core.settings import bundled
from agentlab.gateway.routes import tool_routes
from agentlab.store.lab import Lab
from agentlab.trials.lifecycle import gateway_for_trials
from agentlab.web import captures, home, launch, recordings
from agentlab.web.experiment import routes as experiment
from agentlab.web.exploration import routes as exploration
from agentlab.web.guards import Access, Guard
from agentlab.web.rendering import page
from agentlab.web.repair import routes as repair
from agentlab.web.routing import Workbench, error_reply, json_reply, public_message
from agentlab.web.run import routes as run
from agentlab.web.trial import routes as trial


def create_app(
    lab: Lab, access: Access | None = None, closing: asyncio.Event | None = None
) -> ASGIApp:
    """Build the workbench.

    Setting `closing` ends the open streams, which would otherwise hold up a shutdown.
    """
    app = FastAPI(openapi_url=None)
    gateway = gateway_for_trials(lab)
    app.state.workbench = Workbench(lab, gateway, closing or asyncio.Event())
    app.router.routes += tool_routes(gateway)
    for feature in (
        home,
        run,
        launch,
        experiment,
        exploration,
        repair,
        captures,
        recordings,
        trial,
    ):
        app.include_router(feature.router)
    app.mount("/static", StaticFiles(directory=bundled("static")))
    for kind in (LabError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refuse)

    @app.get("/healthz")
    def health() -> Response:
        with lab.database.reading() as connection:
            connection.execute(select(1))
        return json_reply({"status": "ok"})

    return Guard(app, access or Access())


def _refuse(request: Request, raised: Exception) -> Response:
    error = _as_lab_error(raised)
    if request.scope["path"].startswith(("/api/", "/healthz")):
        return error_reply(error)
    status = http_status(error)
    return page("error.html", status, code=status, message=public_message(error))


def _as_lab_error(error: Exception) -> LabError:
    match error:
        case LabError():
            return error
        case HTTPException(status_code=405):
            return BadInput("method_not_allowed", "This address does not take that method.")
        case HTTPException():
            return BadInput("not_found", "There is nothing at this address.")
        case RequestValidationError():
            wrong = error.errors()[0]
            return BadInput("invalid_input", f"`{wrong['loc'][-1]}`: {wrong['msg']}.")
    if is_out_of_room(error):
        return disk_full()
    return HarnessFault("internal", "The lab crashed. The terminal that runs it shows why.")
