"""Who may reach the workbench, and what a browser may do with its pages."""

import base64
import hmac
import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentlab.core.errors import BadInput
from agentlab.core.replies import MCP_PATH, TOOLS_PREFIX
from agentlab.core.settings import Settings
from agentlab.web.routing import error_reply

MIN_TOKEN_LENGTH = 16
UPLOAD_PATH = "/api/captures/import"

_HOST = re.compile(r"(?:\[([0-9a-f]*:[0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    names: frozenset[str] = frozenset({"localhost"})
    any_address: bool = False
    token: str | None = field(default=None, repr=False)

    def knows(self, host_header: str) -> bool:
        """Say whether a Host header names this workbench.

        A page elsewhere can point a name of its own at this machine, but not an address.
        """
        host = _host_in(host_header)
        if host is None:
            return False
        with suppress(ValueError):
            if ipaddress.ip_address(host).is_loopback or self.any_address:
                return True
        return host in self.names

    def admits(self, authorization: str) -> bool:
        """Check the operator token, which programs send as a bearer and browsers as a password."""
        if self.token is None:
            return True
        scheme, _, given = authorization.encode("latin-1").partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        return hmac.compare_digest(given.strip(), self.token.strip().encode())


def access_for(settings: Settings, host: str) -> Access:
    """Build the access rules, raising if `host` reaches beyond this machine with no token."""
    names = {_allowed(entry) for entry in settings.allowed_hosts.split(",") if entry.strip()}
    exposed = not _is_loopback(host)
    token = settings.operator_token
    if (exposed or names or token) and len((token or "").strip()) < MIN_TOKEN_LENGTH:
        raise BadInput(
            "operator_token_needed",
            "Beyond loopback the workbench needs an operator token, of at least "
            f"{MIN_TOKEN_LENGTH} characters.",
            "Set AGENTLAB_OPERATOR_TOKEN, for example to the output of `openssl rand -hex 24`.",
        )
    if exposed:
        names |= {host.lower(), socket.gethostname().lower()}
    return Access(frozenset({"localhost", *names}), exposed, token)


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope)
        await (error_reply(refusal) if refusal else self.app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> BadInput | None:
        headers, path = Headers(scope=scope), scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self.access.knows(host):
            return BadInput("forbidden", "That Host is not among AGENTLAB_ALLOWED_HOSTS.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return BadInput("forbidden", "Requests from another site are refused.")
        # A trial's tools have their own token, and an agent must never need the operator's.
        if path == "/healthz" or f"{path}/".startswith((f"{TOOLS_PREFIX}/", f"{MCP_PATH}/")):
            return None
        if not self.access.admits(headers.get("authorization", "")):
            return BadInput("unauthorized", "Give the operator token as the password.")
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        # No page elsewhere can send either type without asking first.
        wanted = "application/octet-stream" if path == UPLOAD_PATH else "application/json"
        if scope["method"] not in ("GET", "HEAD") and media_type != wanted:
            return BadInput("unsupported_media_type", f"Send `Content-Type: {wanted}`.")
        return None


def _host_in(authority: str) -> str | None:
    match = _HOST.fullmatch(authority.lower())
    return match and (match[1] or match[2])


def _allowed(entry: str) -> str:
    """Extract the host from an allowed entry, which may be a pasted URL with scheme and port."""
    host = _host_in(re.sub(r"^https?://|/$", "", entry.strip().lower()))
    if host is None:
        raise BadInput(
            "invalid_setting",
            "AGENTLAB_ALLOWED_HOSTS holds something that is not a host name.",
            "Write whole names with commas between them, such as lab.example.com,lab.internal.",
        )
    return host


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"
