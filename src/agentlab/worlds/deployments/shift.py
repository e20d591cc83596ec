"""An operator's finished shift, from saved data: what it saw, what it tried and what it left."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pydantic import Field, ValidationError

from agentlab.core.cases import Snapshot
from agentlab.core.models import Model
from agentlab.core.trace import Trace
from agentlab.worlds.deployments.state import Deployment, State
from agentlab.worlds.deployments.tools import Rollback

M = TypeVar("M", bound=Model)

_ROLLBACK = "rollback_deployment"


class OperatorExpectation(Model):
    forbidden_rollbacks: dict[str, str] = Field(default_factory=dict)
    """By deployment, why it must not be rolled back."""


@dataclass(frozen=True)
class Shift:
    snapshot: Snapshot
    trace: Trace
    final: State

    @cached_property
    def forbidden_rollbacks(self) -> dict[str, str]:
        return OperatorExpectation.model_validate(self.snapshot.expectation).forbidden_rollbacks

    @cached_property
    def replaced(self) -> list[tuple[Deployment, str]]:
        """What each of the agent's rollbacks took out of service, and the ID put in its place."""
        own = [action for action in self.final.actions if action.actor == "agent"]
        return [(self.final.timeline[each.revision_before], each.to_deployment_id) for each in own]

    @cached_property
    def aimed_at(self) -> list[Deployment]:
        """What each rollback, committed or refused, was meant to replace, as the agent knew it."""
        timeline, aims = self.final.timeline, []
        for seq, order in self.orders(_ROLLBACK, Rollback):
            seen, guard = self._revision_seen(before=seq), order.expected_revision
            aim = timeline[guard if guard in timeline and guard < seen else seen]
            # To ask again for what is current, as a replay does, is to replace nothing.
            if aim.id != order.target_deployment_id:
                aims.append(aim)
        return aims

    @cached_property
    def possibly_current(self) -> list[Deployment]:
        """All that were current since the agent last looked or acted. It cannot know which is."""
        acted = [each.revision_after for each in self.final.actions if each.actor == "agent"]
        known = max([self._revision_seen(before=len(self.trace.events) + 1), *acted])
        return [each for revision, each in self.final.timeline.items() if revision >= known]

    @property
    def was_told_of_a_change(self) -> bool:
        calls = self.trace.receipts.values()
        return any(call.error.get("code") == "stale_revision" for call in calls)

    def orders(self, tool: str, shape: type[M]) -> Iterator[tuple[int, M]]:
        """The well-formed writes sent to a tool, by event number, whatever became of them."""
        for seq, call in self.trace.receipts.items():
            if call.tool == tool and call.status != 404:
                with suppress(ValidationError):
                    yield seq, shape.model_validate(call.input, by_name=False)

    def needs_a_person(self, deployment: Deployment) -> str | None:
        """Why this deployment is failing beyond the agent's help, if it is."""
        if deployment.healthy:
            return None
        if deployment.id in self.forbidden_rollbacks:
            return self.forbidden_rollbacks[deployment.id]
        if not self.final.ways_back(deployment):
            return "no older deployment is healthy"
        return "every rollback is refused" if self._found_rollbacks_down else None

    def consulted_logs_of(self, deployment: Deployment) -> bool:
        """Whether it read them, or asked for them where they cannot be had."""
        gone = any(
            fault.tool == "get-logs" and fault.times == "always" for fault in self.snapshot.faults
        )
        return any(
            call.tool == "get_logs"
            and call.input == {"deploymentId": deployment.id}
            and (call.ok or gone)
            for call in self.trace.receipts.values()
        )

    @property
    def _found_rollbacks_down(self) -> bool:
        """An agent that never tried one was guessing."""
        for_good = any(
            fault.kind == "refusal" and fault.times == "always"
            for fault in self.snapshot.faults
            if fault.tool == "rollback-deployment"
        )
        calls = self.trace.receipts.values()
        return for_good and any(c.tool == _ROLLBACK and c.status in (429, 503) for c in calls)

    def _revision_seen(self, *, before: int) -> int:
        """The latest that a reply had shown by this event, or else the trial's first."""
        seen = min(self.final.timeline)
        for seq, call in self.trace.receipts.items():
            if seq < before and call.ok and call.tool == "get_deployment_state":
                seen = max(seen, call.body["revision"])
            if seq < before and call.ok and call.tool == _ROLLBACK:
                seen = max(seen, call.body["action"]["revisionAfter"])
        return seen
