"""What the gateway answers, before it is spelt for any one transport."""

from dataclasses import dataclass
from typing import Self

from agentlab.contracts.errors import BadInput, LabError, error_body, http_status
from agentlab.contracts.models import Json


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json
    lab_fault: bool = False
    retry_after: int | None = None

    @classmethod
    def refusing(cls, error: LabError) -> Self:
        # A capture that is gone or changed is the lab's loss, whatever status it is given.
        ours = not isinstance(error, BadInput) or error.code.startswith("capture_")
        status = http_status(error)
        code = "unavailable" if status == 503 else error.code
        return cls(status, error_body(code, error.message), ours)
