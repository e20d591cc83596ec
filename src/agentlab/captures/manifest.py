"""The model of `manifest.json`: what a capture is, how it was made, and its files' hashes."""

from typing import Literal

from pydantic import ConfigDict, Field

from agentlab.core.captures import CAPTURE_ID, Watch
from agentlab.core.instants import Instant
from agentlab.core.models import Json, Model

MANIFEST = "manifest.json"
EVIDENCE = "evidence.jsonl"
CONTROLLER = "controller.jsonl"
VERSION = 1

APP_NAME = r"^[a-z][a-z0-9-]{0,30}$"

CaptureStatus = Literal["recording", "completed", "failed", "cancelled", "interrupted"]


class Artifact(Model):
    """A file's hash and counts. `records` are the lines that parse, and the rest are invalid."""

    sha256: str
    bytes: int
    records: int
    invalid_lines: int


class Window(Model):
    started_at: Instant
    ended_at: Instant | None


class CaptureSettings(Model):
    """The settings of a capture. Readers need only `watch`, and its maker adds the rest."""

    model_config = ConfigDict(extra="allow")

    watch: Watch


class Outcome(Model):
    """One of the recorder's checks on itself. `passed` is None for a phase that never ran."""

    passed: bool | None
    detail: str


class Manifest(Model):
    version: Literal[1] = 1
    capture_id: str = Field(pattern=f"^{CAPTURE_ID}$")
    app: str = Field(pattern=APP_NAME)
    status: CaptureStatus
    settings: CaptureSettings
    window: Window
    outcomes: dict[str, Outcome]
    cleanup: Json
    environment: Json
    redactions: dict[str, int]
    artifacts: dict[str, Artifact]
    warnings: list[str] = Field(default_factory=list)
    logs: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """How many records are log lines. With this count, listing a capture need only hash it."""

    @property
    def whole(self) -> bool:
        """Whether agents may read it. A failed outage or recovery is still evidence."""
        collected = self.outcomes.get("evidenceComplete")
        return (
            self.status == "completed"
            and (collected is None or collected.passed is True)
            and not any(artifact.invalid_lines for artifact in self.artifacts.values())
        )
