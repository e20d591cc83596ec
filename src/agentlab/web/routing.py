"""What every route uses: the lab, reading a JSON request, and writing a reply or an error."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from pydantic import ValidationError
from starlette.responses import Response

from agentlab.core.canonical import compact, parse_json
from agentlab.core.errors import BadInput, LabError, error_body, http_status
from agentlab.core.models import Model, explain
from agentlab.core.public_errors import safe_message
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.routes import read_body
from agentlab.store.lab import Lab


@dataclass(frozen=True)
class Workbench:
    lab: Lab
    gateway: Gateway
    closing: asyncio.Event


async def _workbench(request: Request) -> Workbench:
    workbench: Workbench = request.app.state.workbench
    return workbench


Bench = Annotated[Workbench, Depends(_workbench)]
Word = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]
"""A query value that may go into a database query."""


def json_reply(document: Any, status: int = 200) -> Response:
    """Build a JSON response with the standard library, which can escape a lone surrogate."""
    return Response(compact(document), status, media_type="application/json")


def error_reply(error: LabError) -> Response:
    reply = json_reply(error_body(error.code, public_message(error)), http_status(error))
    if reply.status_code == 401:
        reply.headers["WWW-Authenticate"] = 'Basic realm="Agent Lab", charset="UTF-8"'
    return reply


def public_message(error: LabError) -> str:
    return safe_message(error.code, error.message)


M = TypeVar("M", bound=Model)


async def read_order(lab: Lab, request: Request, shape: type[M]) -> M:
    require_execution(lab)
    try:
        return shape.model_validate(parse_json(await read_body(request)), by_name=False)
    except ValidationError as error:
        raise BadInput("invalid_input", f"{explain(error)}.") from None
    except ValueError as error:
        raise BadInput("invalid_input", f"The body is not usable JSON: {error}.") from None


def require_execution(lab: Lab) -> None:
    if not lab.settings.local_execution:
        raise BadInput("forbidden", "This workbench only shows: AGENTLAB_LOCAL_EXECUTION is 0.")
