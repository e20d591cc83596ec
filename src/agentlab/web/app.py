"""The workbench's application: its routes, and one handler for every error."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader
from sqlalchemy import select

from agentlab.contracts.canonical import compact
from agentlab.contracts.errors import LabError, error_body, http_status
from agentlab.contracts.settings import bundled
from agentlab.gateway.routes import tool_routes
from agentlab.runs.finish import gateway_of
from agentlab.runs.lab import Lab
from agentlab.runs.listing import list_runs
from agentlab.runs.narration import narrate
from agentlab.runs.report import report
from agentlab.runs.saved import load_run


def create_app(lab: Lab) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.router.routes += tool_routes(gateway_of(lab))
    templates = Environment(loader=FileSystemLoader(bundled("templates")), autoescape=True)

    def page(name: str, **values: object) -> Response:
        return HTMLResponse(templates.get_template(name).render(values).encode(errors="replace"))

    @app.exception_handler(LabError)
    def refuse(_request: Request, error: LabError) -> Response:
        body = compact(error_body(error.code, error.message))
        return Response(body, http_status(error), media_type="application/json")

    @app.get("/healthz")
    def health() -> dict[str, str]:
        with lab.database.reading() as connection:
            connection.execute(select(1))
        return {"status": "ok"}

    @app.get("/")
    def home() -> Response:
        return RedirectResponse("/runs")

    @app.get("/runs")
    def runs() -> Response:
        return page("runs.html", runs=list_runs(lab).runs)

    @app.get("/runs/{name}")
    def run(name: str) -> Response:
        saved = load_run(lab, name)
        return page("run.html", run=report(saved), steps=map(narrate, saved.trace.events))

    return app
