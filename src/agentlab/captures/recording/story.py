"""A recording as an onlooker follows it: each phase so far, and the latest requests in it."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from agentlab.captures.manifest import Outcome
from agentlab.core.models import Model
from agentlab.stacks.spec import Fault

LATEST_REQUESTS = 60

State = Literal["running", "done", "failed", "cancelled"]


class Sighting(Model):
    summary: str
    passed: bool


class Step(Model):
    """`sent` and `failed` count every request, also those too old to be among the `latest`."""

    phase: str
    what: str
    state: State = "running"
    sent: int = 0
    failed: int = 0
    latest: tuple[Sighting, ...] = ()
    checks: dict[str, Outcome] = Field(default_factory=dict)


class Story(Model):
    capture_id: str | None = None
    steps: tuple[Step, ...] = ()


def phases_of(fault: Fault) -> list[str]:
    """Those of a recording in which nothing goes wrong."""
    episodes = ["outage", "restore", "recovery"] * (2 if fault.shape == "relapses" else 1)
    return ["start-up", "baseline", *episodes, "collection", "clean-up"]


class Teller:
    """Hands the whole story to `follow` at each change, on the recorder's own thread."""

    def __init__(self, capture_id: str, follow: Callable[[Story], None]) -> None:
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

    def saw(self, request: Sighting) -> None:
        step = self._steps[-1]
        latest = (*step.latest, request)[-LATEST_REQUESTS:]
        self._change(
            -1, sent=step.sent + 1, failed=step.failed + (not request.passed), latest=latest
        )

    def judged(self, name: str, outcome: Outcome) -> None:
        self._change(-1, checks=self._steps[-1].checks | {name: outcome})

    def cut_short(self, phase: str, state: State) -> None:
        """By now the story may have moved on, to the phases that run however a recording ends."""
        self._change(
            max(n for n, step in enumerate(self._steps) if step.phase == phase), state=state
        )

    def _change(self, position: int, **changes: Any) -> None:
        self._steps[position] = self._steps[position].model_copy(update=changes)
        self._follow(Story(capture_id=self._capture_id, steps=tuple(self._steps)))
