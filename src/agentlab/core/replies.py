"""The gateway's reply to a tool call, and its form on transports with no status or headers."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from agentlab.core.errors import BadInput, LabError, error_body, http_status

TOOLS_PREFIX = "/api/tools"
MCP_PATH = "/mcp"
LAB_FAULT_HEADER = "Agentlab-Fault"
"""The header that marks an error as the lab's own failure, for which no agent is to blame."""
VIA_HEADER = "Agentlab-Via"
"""The header in which the lab's own clients say `http`, `cli` or `mcp`."""


@dataclass(frozen=True)
class Broken:
    """How a planned fault breaks a reply on the socket, and the body that was to be sent."""

    how: Literal["hang", "reset", "cut", "html"]
    body: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    status: int
    body: dict[str, Any]
    lab_fault: bool = False
    retry_after: int | None = None
    outcome: Literal["happened", "did_not_happen", "unknown"] | None = None
    """Whether a write took effect. It goes into the receipt, and is never sent."""
    delay: float = 0
    """The seconds for which a planned fault holds it back."""
    broken: Broken | None = None
    """What a program meets on the socket in place of this error."""

    @classmethod
    def refusing(cls, error: LabError) -> Self:
        # A capture that is gone or changed is the lab's loss, whatever status it is given.
        ours = not isinstance(error, BadInput) or error.code.startswith("capture_")
        status = http_status(error)
        code = "unavailable" if status == 503 else error.code
        return cls(status, error_body(code, error.message), ours)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        if "error" not in document:
            return cls(200, document)
        error = document["error"]
        body = error_body(error["code"], error["message"])
        return cls(error["status"], body, error.get("labFault", False), error.get("retryAfter"))

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def code(self) -> str | None:
        """The error's code. A planned fault may have any status, so clients go by this."""
        return None if self.ok else str(self.body["error"]["code"])

    @property
    def is_error(self) -> bool:
        """Whether the call was refused, or a user's own tool answered it with an error."""
        return not self.ok or self.body.get("isError") is True

    @property
    def document(self) -> dict[str, Any]:
        """The body, in which an error also holds what HTTP says in its status and headers."""
        if self.ok:
            return self.body
        error = {**self.body["error"], "status": self.status}
        if self.retry_after is not None:
            error["retryAfter"] = self.retry_after
        if self.lab_fault:
            error["labFault"] = True
        return {"error": error}
