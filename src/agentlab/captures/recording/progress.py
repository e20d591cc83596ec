"""Report a recording's progress: each phase so far, and the latest requests in it."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from agentlab.captures.manifest import Outcome
from agentlab.core.models import Model
from agentlab.stacks.spec import Fault

LATEST_REQUESTS = 60

State = Literal["running", "done", "failed", "cancelled"]


class ProbeResult(Model):
    summary: str
    passed: bool


class Step(Model):
    """One phase. `sent` and `failed` count every request, and `latest` holds only the last few."""

    phase: str
    what: str
    state: State = "running"
    sent: int = 0
    failed: int = 0
    latest: tuple[ProbeResult, ...] = ()
    checks: dict[str, Outcome] = Field(default_factory=dict)


class RecordingProgress(Model):
    capture_id: str | None = None
    steps: tuple[Step, ...] = ()


def phases_of(fault: Fault) -> list[str]:
    """List the phases of a recording in which nothing goes wrong."""
    episodes = ["outage", "restore", "recovery"] * (2 if fault.shape == "relapses" else 1)
    return ["start-up", "baseline", *episodes, "collection", "clean-up"]


class ProgressReporter:
    """Passes the whole progress to `follow` at each change, on the recorder's own thread."""

    def __init__(self, capture_id: str, follow: Callable[[RecordingProgress], None]) -> None:
        self._capture_id = capture_id
        self._follow = follow
        self._steps: list[Step] = []

    def enter(self, phase: str, what: str) -> None:
        self.leave()
        self._steps.append(Step(phase=phase, what=what))
        self._change(-1)

    def leave(self) -> None:
        if self._steps and self._steps[-1].state == "running":
            failed = not all(check.passed for check in self._steps[-1].checks.values())
            self._change(-1, state="failed" if failed else "done")

    def saw(self, request: ProbeResult) -> None:
        step = self._steps[-1]
        latest = (*step.latest, request)[-LATEST_REQUESTS:]
        self._change(
            -1, sent=step.sent + 1, failed=step.failed + (not request.passed), latest=latest
        )

    def judged(self, name: str, outcome: Outcome) -> None:
        self._change(-1, checks=self._steps[-1].checks | {name: outcome})

    def cut_short(self, phase: str, state: State) -> None:
        """Mark a phase as ended early, even if the phases that always run have followed it."""
        self._change(
            max(n for n, step in enumerate(self._steps) if step.phase == phase), state=state
        )

    def _change(self, position: int, **changes: Any) -> None:
        self._steps[position] = self._steps[position].model_copy(update=changes)
        self._follow(RecordingProgress(capture_id=self._capture_id, steps=tuple(self._steps)))
