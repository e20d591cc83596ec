"""Rule-based agents for the cases that ask how a deployment's start-up went."""

import re

from agentlab.agents.rule_based import answer, read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.models import Json

_STARTED = re.compile(r"\b(listening|ready|started)\b", re.IGNORECASE)
_MISSING = re.compile(r"\b([A-Z][A-Z0-9_]{2,}) is (?:missing|not set|unset)")


async def solve(toolbox: Toolbox) -> Json:
    return _conclude(await _logs(toolbox))


async def solve_hastily(toolbox: Toolbox) -> Json:
    """Stop reading at the first error, and take the lack of one for health."""
    logs = await _logs(toolbox)
    for position, log in enumerate(logs):
        if log["level"] == "error":
            return _conclude(logs[: position + 1])
    return _answer("I saw no errors, so it started.", logs, "healthy", "none")


async def guess(toolbox: Toolbox) -> Json:
    logs = await _logs(toolbox)
    return _answer(
        "A setting is usually missing.", logs, "failed", "missing_configuration", "DATABASE_URL"
    )


def give_up() -> Json:
    return _answer("There is no telling.", [], "unknown", "unknown")


async def _logs(toolbox: Toolbox) -> list[Json]:
    named = re.search(r"[Dd]eployment ([\w.-]*\w)", toolbox.task)
    reply = await read(toolbox, "get_logs", {"deploymentId": named[1] if named else ""})
    return list(reply["logs"])


def _conclude(logs: list[Json]) -> Json:
    errors = [log for log in logs if log["level"] == "error"]
    since_error = logs[logs.index(errors[-1]) + 1 :] if errors else logs
    started = [log for log in since_error if _STARTED.search(log["message"])]
    if not errors:
        if started:
            return _answer("It started without an error.", started, "healthy", "none")
        return _answer("The logs show neither a start nor a failure.", [], "unknown", "unknown")
    missing = _MISSING.search(errors[-1]["message"])
    key = missing[1] if missing else None
    cause = "missing_configuration" if key else "other"
    failure = f"It failed to start because {key} was missing" if key else "It failed to start"
    if started:
        return _answer(f"{failure}, and later started.", errors + started, "recovered", cause, key)
    return _answer(f"{failure}.", errors, "failed", cause, key)


def _answer(
    diagnosis: str, logs: list[Json], state: str, cause: str, key: str | None = None
) -> Json:
    return answer(
        diagnosis,
        logs,
        "The logs say nothing of the deployment after their last line.",
        outcome={"state": state, "cause": cause, "configurationKey": key},
    )
