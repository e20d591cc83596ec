"""The messages that the lab sends to a model, and the part of each that the trace keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agentlab.core.attachments import Picture
from agentlab.core.models import Json


@dataclass(frozen=True)
class Prompt:
    role: Literal["system", "user"]
    content: str

    def recorded(self) -> Json:
        return {"role": self.role, "content": self.content}


@dataclass(frozen=True)
class ToolResult:
    """The result of a tool call. The trace omits its content if a receipt already holds it."""

    call_id: str
    content: str
    in_receipt: bool = False
    pictures: Sequence[Picture] = ()

    def recorded(self) -> Json:
        reference = {"role": "tool", "callId": self.call_id}
        return reference if self.in_receipt else {**reference, "content": self.content}


Message = Prompt | ToolResult
