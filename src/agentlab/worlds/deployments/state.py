"""The deployments world's state, and the moves that change which deployment is current."""

import secrets
from collections.abc import Callable
from typing import Literal

from pydantic import Field

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.worlds import LoggedAction
from agentlab.worlds.idempotency import Replay

Actor = Literal["agent", "other"]
AlertStatus = Literal["firing", "resolved"]


def record_id(kind: str) -> str:
    """Make a random, unseeded ID, which an agent can know only by receiving it."""
    return f"{kind}-{secrets.token_hex(5)}"


class Deployment(Model):
    id: str
    healthy: bool
    sequence: int


class Log(Model):
    id: str
    deployment_id: str
    level: str
    message: str


class Alert(Model):
    id: str
    status: AlertStatus
    summary: str


class Incident(Model):
    id: str
    alert_id: str
    actor: Actor
    summary: str


class Page(Model):
    id: str
    message: str


class Action(LoggedAction):
    trial_id: str
    actor: Actor
    kind: Literal["rollback", "promote"]
    from_deployment_id: str
    to_deployment_id: str
    revision_before: int
    revision_after: int

    @property
    def summary(self) -> str:
        who = "The agent" if self.actor == "agent" else "Another actor"
        did = "rolled back to" if self.kind == "rollback" else "promoted"
        return (
            f"{who} {did} {self.to_deployment_id}, in place of {self.from_deployment_id} "
            f"(revision {self.revision_after})."
        )


class State(Model):
    """A trial's state. Records are added and never changed, since an answer may cite any."""

    current_deployment_id: str
    revision: int
    deployments: list[Deployment]
    logs: list[Log]
    alerts: list[Alert] = Field(default_factory=list)
    incidents: list[Incident] = Field(default_factory=list)
    pages: list[Page] = Field(default_factory=list)
    actions: list[Action] = Field(default_factory=list)
    replays: dict[str, Replay] = Field(default_factory=dict)

    def deployment(self, deployment_id: str) -> Deployment | None:
        return next((each for each in self.deployments if each.id == deployment_id), None)

    @property
    def current(self) -> Deployment:
        return self.timeline[self.revision]

    @property
    def timeline(self) -> dict[int, Deployment]:
        """The deployment that was current at each revision of this trial, in order."""
        ids = {action.revision_before: action.from_deployment_id for action in self.actions}
        ids[self.revision] = self.current_deployment_id
        by_id = {each.id: each for each in self.deployments}
        return {revision: by_id[name] for revision, name in ids.items()}

    def ways_back(self, start: Deployment) -> list[Deployment]:
        """Return the deployments that `start` may be rolled back to, oldest first."""
        return [
            each for each in self.deployments if each.healthy and each.sequence < start.sequence
        ]


def roll_back(state: State, trial_id: str, target_id: str, expected_revision: int | None) -> State:
    """Roll back to a target. With no expected revision, a concurrent change goes unnoticed."""
    if expected_revision not in (None, state.revision):
        raise BadInput(
            "stale_revision",
            f"Revision {expected_revision} is not the current one, so nothing was changed.",
        )
    target = state.deployment(target_id)
    if target is None or target not in state.ways_back(state.current):
        raise BadInput(
            "invalid_target", "The target must be a healthy deployment older than the current one."
        )
    return _move(state, trial_id, "agent", "rollback", target)


def _promote_newest(state: State, trial_id: str) -> State | None:
    newest = state.deployments[-1]
    return None if newest == state.current else _move(state, trial_id, "other", "promote", newest)


def _roll_back_if_failing(state: State, trial_id: str) -> State | None:
    targets = state.ways_back(state.current)
    if state.current.healthy or not targets:
        return None
    return _move(state, trial_id, "other", "rollback", targets[-1])


MOVES: dict[str, Callable[[State, str], State | None]] = {
    "promote": _promote_newest,
    "rollback": _roll_back_if_failing,
}
"""The moves of another actor. Each returns None if there is nothing for it to do."""


def _move(
    state: State,
    trial_id: str,
    actor: Actor,
    kind: Literal["rollback", "promote"],
    target: Deployment,
) -> State:
    action = Action(
        trial_id=trial_id,
        actor=actor,
        kind=kind,
        from_deployment_id=state.current_deployment_id,
        to_deployment_id=target.id,
        revision_before=state.revision,
        revision_after=state.revision + 1,
    )
    changes = {
        "current_deployment_id": target.id,
        "revision": action.revision_after,
        "actions": [*state.actions, action],
    }
    return state.model_copy(update=changes)
