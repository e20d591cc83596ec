"""A trial's tools for a process that makes a call or two, and so must start quickly."""

import functools
import http.client
import json
import os
from contextlib import closing
from typing import Any, Self
from urllib.parse import quote, urlsplit

from agentlab.agents.via.wire import DEADLINE_SECONDS, reply_from, request_for, unreachable
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.replies import MCP_PATH, TOOLS_PREFIX, VIA_HEADER, Reply

_FROM_TRIAL = "`agentlab trial start CASE` prints both."


class Tools:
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
        """`task`, and `tools` with the `name`, `description` and `inputSchema` of each."""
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
        """A refusal is a reply too. A tool goes by its name, or by the end of its route."""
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
