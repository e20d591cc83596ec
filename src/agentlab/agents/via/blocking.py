"""Call a trial's tools with the standard library alone, which starts quickly and fits a sandbox.

The other clients share its functions for building a request and reading a reply.
"""

import functools
import http.client
import json
import os
from collections.abc import Callable
from contextlib import closing
from typing import Any, Self
from urllib.parse import quote, urlencode, urlsplit

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.replies import LAB_FAULT_HEADER, MCP_PATH, TOOLS_PREFIX, VIA_HEADER, Reply

DEADLINE_SECONDS = 660
"""How long a client waits for a reply, which is longer than a tool or a delay may take."""
MAX_QUERY_BYTES = 16_000


def request_for(method: str, path: str, arguments: dict[str, Any]) -> tuple[str, bytes | None]:
    """Return the target and body of a call. Raise BadInput for a read that is too long to send."""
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
    """Turn a response into a reply. Raise ValueError if the lab's gateway cannot have sent it."""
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


_FROM_TRIAL = "`agentlab trial start CASE` prints both."


class Tools:
    """A blocking client for a trial's tools."""

    def __init__(self, url: str, token: str, via: str = "http") -> None:
        url, token = url.strip().rstrip("/"), token.strip()
        try:
            self._address = urlsplit(url.removesuffix(TOOLS_PREFIX).removesuffix(MCP_PATH))
            usable = self._address.scheme in ("http", "https") and self._address.port != 0
        except ValueError:
            usable = False
        if not (usable and self._address.hostname and token.isascii() and token.isprintable()):
            raise BadInput(
                "invalid_setting",
                "AGENTLAB_URL must be an address such as http://127.0.0.1:8600, and "
                "AGENTLAB_TOKEN a trial's token.",
                _FROM_TRIAL,
            )
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._headers[VIA_HEADER] = via

    @classmethod
    def from_environment(cls, via: str = "http") -> Self:
        names = ("AGENTLAB_URL", "AGENTLAB_TOKEN")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise BadInput("invalid_setting", f"Export {' and '.join(missing)}.", _FROM_TRIAL)
        return cls(os.environ[names[0]], os.environ[names[1]], via)

    @functools.cached_property
    def briefing(self) -> dict[str, Any]:
        """The trial's `task`, and its `tools` with `name`, `description` and `inputSchema`."""
        reply = self._send("GET", TOOLS_PREFIX)
        if not reply.ok:
            error = reply.body["error"]
            raise (HarnessFault if reply.lab_fault else BadInput)(error["code"], error["message"])
        if not {"task", "tools"} <= reply.body.keys():
            raise BadInput(
                "invalid_setting", "What answers at AGENTLAB_URL is not a lab.", _FROM_TRIAL
            )
        return reply.body

    def call(self, name: str, arguments: dict[str, Any] | None = None, /, **more: Any) -> Reply:
        """Call a tool by its name or by the end of its route. A refusal is returned as a reply."""
        offered = self.briefing["tools"]
        routes = {tool["path"].rpartition("/")[2]: tool for tool in offered}
        routes |= {tool["name"]: tool for tool in offered}
        unknown = {"method": "POST", "path": f"{TOOLS_PREFIX}/{quote(name, '', errors='replace')}"}
        tool = routes.get(name, unknown)
        try:
            target, body = request_for(tool["method"], tool["path"], {**(arguments or {}), **more})
        except BadInput as error:
            return Reply.refusing(error)
        return self._send(tool["method"], target, body)

    def _send(self, method: str, target: str, body: bytes | None = None) -> Reply:
        address = self._address
        secure = address.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        try:
            with closing(connect(address.netloc, timeout=DEADLINE_SECONDS)) as connection:
                connection.request(method, address.path + target, body, self._headers)
                response = connection.getresponse()
                return reply_from(response.status, response.getheader, json.loads(response.read()))
        except (OSError, ValueError, http.client.HTTPException) as error:
            advice = "Check AGENTLAB_URL, and that `agentlab serve` is running."
            raise unreachable(error, advice) from None
