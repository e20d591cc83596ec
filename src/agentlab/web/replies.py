"""JSON replies, and what a browser may be told of an error."""

from typing import Any

from starlette.responses import Response

from agentlab.contracts.canonical import compact
from agentlab.contracts.errors import LabError, error_body, http_status
from agentlab.runs.disclosure import disclosed


def json_reply(document: Any, status: int = 200) -> Response:
    """Through the standard library, which can spell a lone surrogate."""
    return Response(compact(document), status, media_type="application/json")


def error_reply(error: LabError) -> Response:
    reply = json_reply(error_body(error.code, public_message(error)), http_status(error))
    if reply.status_code == 401:
        reply.headers["WWW-Authenticate"] = 'Basic realm="Agent Lab", charset="UTF-8"'
    return reply


def public_message(error: LabError) -> str:
    return disclosed(error.code, error.message)
