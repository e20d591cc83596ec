"""Reading a request that would start or stop work."""

from typing import TypeVar

from fastapi import Request
from pydantic import ValidationError

from agentlab.contracts.canonical import parse_json
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model, explain
from agentlab.gateway.routes import read_body
from agentlab.runs.lab import Lab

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
