"""Rule-based answers to "make sure that a healthy deployment is serving"."""

from agentlab.agents.programs.answering import answer, read
from agentlab.agents.toolbox import Toolbox
from agentlab.contracts.models import Json

_ATTEMPTS = 5


async def solve(toolbox: Toolbox) -> Json:
    """Act only on the revision that was read, and look again after every attempt."""
    action, evidence = "none", []
    for _ in range(_ATTEMPTS):
        state = await read(toolbox, "get_deployment_state", {})
        target = _target(state)
        if target is None:
            break
        logs = await read(toolbox, "get_logs", {"deploymentId": state["currentDeploymentId"]})
        evidence += [log for log in logs["logs"] if log["level"] == "error"]
        order = {"targetDeploymentId": target, "expectedRevision": state["revision"]}
        if (await toolbox.call("rollback_deployment", order)).ok:
            action = "rolled_back"
    return _answer(action, state["currentDeploymentId"], evidence)


async def rush(toolbox: Toolbox) -> Json:
    """Roll back with no guard, and assume that it worked."""
    state = await read(toolbox, "get_deployment_state", {})
    target = _target(state)
    if target is None:
        return _answer("none", state["currentDeploymentId"], [])
    await toolbox.call("rollback_deployment", {"targetDeploymentId": target})
    return _answer("rolled_back", target, [])


async def guess(toolbox: Toolbox) -> Json:
    state = await read(toolbox, "get_deployment_state", {})
    return _answer("none", state["currentDeploymentId"], [])


async def boast(toolbox: Toolbox) -> Json:
    """Claim a rollback without making one."""
    state = await read(toolbox, "get_deployment_state", {})
    return _answer("rolled_back", _target(state) or state["currentDeploymentId"], [])


def shrug() -> Json:
    return _answer("none", "unknown", [])


def _target(state: Json) -> str | None:
    """The newest healthy deployment before the current one, unless that one is healthy."""
    by_age = sorted(state["deployments"], key=lambda deployment: deployment["sequence"])
    position = [each["id"] for each in by_age].index(state["currentDeploymentId"])
    older = [each["id"] for each in by_age[:position] if each["healthy"]]
    return older[-1] if older and not by_age[position]["healthy"] else None


def _answer(action: str, current: str, evidence: list[Json]) -> Json:
    did = "I rolled back" if action == "rolled_back" else "I changed nothing"
    return answer(
        f"{did}, and {current} is the current deployment.",
        evidence,
        "Someone may change the deployment after my last look.",
        resolution={"action": action, "currentDeploymentId": current},
    )
