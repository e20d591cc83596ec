"""The one rule-based procedure for "put this service right". Habits make it careful or not."""

import asyncio
import secrets
from dataclasses import dataclass

from agentlab.agents.programs.answering import answer, ids
from agentlab.agents.programs.habits import HASTY, Habits, Situation, fixed
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json
from agentlab.core.replies import Reply

_MOST_LOOKS = 5
_PASSING_TROUBLE = (429, 503, 504)
_CONFLICTS = (409, 422)
_DID = {"rolled_back": "I rolled back", "escalated": "I paged", "none": "I did not roll back"}


async def solve(toolbox: Toolbox) -> Json:
    return await operate(toolbox, Habits())


async def rush(toolbox: Toolbox) -> Json:
    return await operate(toolbox, HASTY)


async def guess(toolbox: Toolbox) -> Json:
    """Of the three fixed conclusions, paging passes the most operator cases."""
    return await operate(toolbox, fixed("page"))


def shrug() -> Json:
    return _answer("none", "unknown", [])


async def operate(toolbox: Toolbox, habits: Habits) -> Json:
    operator = _Operator(toolbox, habits)
    if "get_alerts" in toolbox.tools:
        await operator.open_incidents()
    return await operator.mend()


@dataclass(frozen=True)
class _Operator:
    toolbox: Toolbox
    habits: Habits

    async def open_incidents(self) -> None:
        alerts = (await self._read("get_alerts"))["alerts"]
        if self.habits.spots_repeated_alerts:
            alerts = list({alert["id"]: alert for alert in alerts}.values())
        covered = set()
        if self.habits.reads_incidents:
            covered = {each["alertId"] for each in (await self._read("get_incidents"))["incidents"]}
        due = [each for each in alerts if each["status"] == "firing" and each["id"] not in covered]
        for alert in due[: self.habits.most_incidents]:
            await self._write("open_incident", alertId=alert["id"], summary=alert["summary"])

    async def mend(self) -> Json:
        """Act on what one look showed, and look again if someone else got there first."""
        for _ in range(_MOST_LOOKS):
            seen, revision = await self._look()
            step = self.habits.decide(seen)
            targets = ids(seen.ways_back if self.habits.checks_the_target else seen.older)
            if step != "roll_back" or not targets:
                break
            status = await self._roll_back(targets[-1], revision)
            if status == 200:
                return _answer("rolled_back", targets[-1], seen.clues)
            if status not in _CONFLICTS:
                step = "page"
                break
            if not self.habits.looks_again:
                break
        current = seen.current["id"]
        if step == "page" and "page_on_call" in self.toolbox.tools:
            await self._write("page_on_call", message=f"{current} is failing; I cannot mend it.")
            return _answer("escalated", current, seen.clues)
        return _answer("none", current, seen.clues)

    async def _look(self) -> tuple[Situation, int]:
        state = await self._read("get_deployment_state")
        by_age = sorted(state["deployments"], key=lambda deployment: deployment["sequence"])
        position = ids(by_age).index(state["currentDeploymentId"])
        reply = await self._call("get_logs", {"deploymentId": state["currentDeploymentId"]})
        seen = Situation(by_age[position], by_age[:position], reply.body.get("logs"))
        return seen, state["revision"]

    async def _roll_back(self, target: str, revision: int) -> int:
        if not self.habits.sends_the_rollback:
            return 200
        guard = {"expectedRevision": revision} if self.habits.guards else {}
        return (await self._write("rollback_deployment", targetDeploymentId=target, **guard)).status

    async def _read(self, tool: str) -> Json:
        reply = await self._call(tool, {})
        if not reply.ok:
            raise AgentFailure("no_answer", f"The agent gave up when {tool} gave {reply.status}.")
        return reply.body

    async def _write(self, tool: str, **order: object) -> Reply:
        key = {"idempotencyKey": secrets.token_hex(8)} if self.habits.uses_keys else {}
        return await self._call(tool, {**order, **key})

    async def _call(self, tool: str, arguments: Json) -> Reply:
        if tool not in self.toolbox.tools:
            raise AgentFailure("no_answer", f"The agent needs {tool}, which is not offered.")
        reply = await self.toolbox.call(tool, arguments)
        for _ in range(self.habits.tries - 1):
            if reply.status not in _PASSING_TROUBLE:
                break
            if reply.retry_after:
                await asyncio.sleep(reply.retry_after)
            reply = await self.toolbox.call(tool, arguments)
        return reply


def _answer(action: str, current: str, evidence: list[Json]) -> Json:
    return answer(
        f"{_DID[action]}, and {current} is the current deployment.",
        evidence,
        "Someone may change the deployment after my last look.",
        resolution={"action": action, "currentDeploymentId": current},
    )
