"""The deployments world's state, and the moves that change it."""

from typing import Literal

from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model


class Deployment(Model):
    id: str
    healthy: bool
    sequence: int


class Log(Model):
    id: str
    deployment_id: str
    level: str
    message: str


class Action(Model):
    trial_id: str
    actor: Literal["agent", "other"]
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
    current_deployment_id: str
    revision: int
    deployments: list[Deployment]
    logs: list[Log]
    actions: list[Action]
    replays: dict[str, Action]
    """The action that each idempotency key first brought about."""

    def deployment(self, deployment_id: str) -> Deployment | None:
        return next((each for each in self.deployments if each.id == deployment_id), None)

    @property
    def current(self) -> Deployment:
        return next(each for each in self.deployments if each.id == self.current_deployment_id)


def roll_back(
    state: State, trial_id: str, target_id: str, expected_revision: int | None, key: str | None
) -> tuple[Action, State]:
    """Without an expected revision nothing guards against a change since the caller last read."""
    if key in state.replays:
        if state.replays[key].to_deployment_id != target_id:
            raise BadInput("invalid_input", "That idempotencyKey was used for another target.")
        return state.replays[key], state
    if expected_revision not in (None, state.revision):
        raise BadInput(
            "stale_revision",
            f"Revision {expected_revision} is not the current one, so nothing was changed.",
        )
    target = state.deployment(target_id)
    if target is None or not target.healthy or target.sequence >= state.current.sequence:
        raise BadInput(
            "invalid_target", "The target must be a healthy deployment older than the current one."
        )
    action, moved = _move(state, trial_id, "agent", "rollback", target)
    if key is None:
        return action, moved
    return action, moved.model_copy(update={"replays": {**state.replays, key: action}})


def promote(state: State, trial_id: str) -> tuple[Action, State]:
    """Another actor releases the newest deployment."""
    newest = max(state.deployments, key=lambda deployment: deployment.sequence)
    if newest == state.current:
        raise BadInput(
            "invalid_target",
            f"Deployment {newest.id} is already current, and there is none newer to promote.",
        )
    return _move(state, trial_id, "other", "promote", newest)


def _move(
    state: State,
    trial_id: str,
    actor: Literal["agent", "other"],
    kind: Literal["rollback", "promote"],
    target: Deployment,
) -> tuple[Action, State]:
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
    return action, state.model_copy(update=changes)
