"""A tool call as an HTTP request, and its response as a reply. It needs no library."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.replies import LAB_FAULT_HEADER, Reply

DEADLINE_SECONDS = 660
"""Longer than a user's own tool may take."""
MAX_QUERY_BYTES = 16_000


def request_for(method: str, path: str, arguments: dict[str, Any]) -> tuple[str, bytes | None]:
    """The target and the body. Raises BadInput for a read that no server would take."""
    path = quote(path)
    if method == "POST":
        return path, json.dumps(arguments, separators=(",", ":")).encode()
    query = urlencode(as_query(arguments), errors="replace")
    if len(query) > MAX_QUERY_BYTES:
        limit = f"A read's arguments may take at most {MAX_QUERY_BYTES:,} bytes."
        raise BadInput("too_large", limit)
    return f"{path}?{query}" if query else path, None


def as_query(arguments: dict[str, Any]) -> dict[str, str]:
    return {name: _as_text(value) for name, value in arguments.items() if value is not None}


def reply_from(status: int, header: Callable[[str], str | None], body: Any) -> Reply:
    """Raises ValueError for what the lab's gateway cannot have sent."""
    match status, body:
        case (200, dict()) | (_, {"error": {"code": str(), "message": str()}}):
            ours, wait = header(LAB_FAULT_HEADER) is not None, header("Retry-After")
            return Reply(status, body, ours, int(wait) if wait else None)
    raise ValueError("not a reply of the gateway")


def unreachable(error: BaseException, next_step: str = "") -> HarnessFault:
    message = f"The lab's tools did not answer ({type(error).__name__})."
    return HarnessFault("tools_unreachable", message, next_step)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
