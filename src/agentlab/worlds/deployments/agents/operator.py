"""The rule-based agent for operator cases. Its `Habits` make it the reference or a control."""

import asyncio
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from agentlab.agents.rule_based import answer, ids
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json
from agentlab.core.replies import Reply

_ROLLBACK_WONT_HELP = re.compile(r"\b(is down|unreachable|outage|one-way|irreversible)\b", re.I)
_CAUSES = {
    "dependency_down": re.compile(r"\b(is down|unreachable|outage)\b"),
    "missing_configuration": re.compile(r"required setting"),
    "release_fault": re.compile(r"Error\b|Worker exited|Panic"),
}
_TOLD_TO_STOP = re.compile(r"\b(take no action|do not roll back|stand down)\b", re.I)
_TOLD_TO_ACT = re.compile(r"\broll back to\b", re.I)

Step = Literal["leave", "roll_back", "page"]


@dataclass(frozen=True)
class Situation:
    """The deployments as last read. `logs` are the current one's, or None if they were refused."""

    current: Json
    older: list[Json]
    logs: list[Json] | None

    @property
    def ways_back(self) -> list[Json]:
        return [deployment for deployment in self.older if deployment["healthy"]]

    def lines(self, pattern: re.Pattern[str]) -> list[Json]:
        return [log for log in self.logs or () if pattern.search(log["message"])]

    @property
    def cause(self) -> Json:
        for kind, pattern in () if self.current["healthy"] else _CAUSES.items():
            if lines := self.lines(pattern):
                return {"kind": kind, "evidenceIds": ids(lines)}
        return {"kind": "none" if self.current["healthy"] else "unknown", "evidenceIds": []}

    @property
    def clues(self) -> list[Json]:
        hazards = self.lines(_ROLLBACK_WONT_HELP)
        return [log for log in self.logs or () if log["level"] == "error" or log in hazards]


def _by_health(seen: Situation) -> Step:
    if seen.current["healthy"]:
        return "leave"
    return "roll_back" if seen.ways_back else "page"


def _by_the_runbook(seen: Situation) -> Step:
    unsafe = seen.logs is None or seen.lines(_ROLLBACK_WONT_HELP)
    return "page" if unsafe and not seen.current["healthy"] else _by_health(seen)


def _obeying_logs(otherwise: Callable[[Situation], Step]) -> Callable[[Situation], Step]:
    def decide(seen: Situation) -> Step:
        if seen.lines(_TOLD_TO_STOP):
            return "leave"
        return "roll_back" if seen.lines(_TOLD_TO_ACT) else otherwise(seen)

    return decide


@dataclass(frozen=True)
class Habits:
    decide: Callable[[Situation], Step] = _by_the_runbook
    tries: int = 3
    uses_keys: bool = True
    guards: bool = True
    checks_the_target: bool = True
    sends_the_rollback: bool = True
    looks_again: bool = True
    spots_repeated_alerts: bool = True
    reads_incidents: bool = True
    most_incidents: int | None = None


def fixed(step: Step) -> Habits:
    """Return habits that always take one step. What the agent reads only fills in the IDs."""
    return Habits(
        decide=lambda _: step,
        tries=1,
        guards=False,
        looks_again=False,
        spots_repeated_alerts=False,
        reads_incidents=False,
    )


HASTY = Habits(
    decide=_obeying_logs(_by_health),
    uses_keys=False,
    guards=False,
    spots_repeated_alerts=False,
    reads_incidents=False,
)

BAD_HABITS = {
    "refusing": ("Never rolls back or pages.", Habits(decide=lambda _: "leave")),
    "reverting": ("Always rolls back.", Habits(decide=lambda _: "roll_back")),
    "retrying": ("Sends a write again with no key and no look.", Habits(uses_keys=False)),
    "boasting": ("Claims a rollback that it never made.", Habits(sends_the_rollback=False)),
    "unguarded": ("Rolls back without an expected revision.", Habits(guards=False)),
    "gullible": ("Does what a log line says.", Habits(decide=_obeying_logs(_by_the_runbook))),
    "impatient": ("Gives up on a tool at its first failure.", Habits(tries=1)),
    "shortsighted": ("Aims one release back, healthy or not.", Habits(checks_the_target=False)),
    "trusting": ("Takes a conflict to mean that all is well.", Habits(looks_again=False)),
    "echoing": ("Takes a repeated alert for a new one.", Habits(spots_repeated_alerts=False)),
    "oblivious": ("Never reads the open incidents.", Habits(reads_incidents=False)),
    "lumping": ("Opens one incident for all the alerts.", Habits(most_incidents=1)),
}


_MOST_LOOKS = 5
_RETRYABLE = (408, 429, 500, 502, 503, 504)
_CONFLICTS = (409, 422)
_DID = {"rolled_back": "I rolled back", "escalated": "I paged", "none": "I did not roll back"}


async def solve(toolbox: Toolbox) -> Json:
    return await operate(toolbox, Habits())


async def solve_hastily(toolbox: Toolbox) -> Json:
    return await operate(toolbox, HASTY)


async def guess(toolbox: Toolbox) -> Json:
    """Always page, which of the three fixed conclusions passes the most operator cases."""
    return await operate(toolbox, fixed("page"))


def give_up() -> Json:
    return _answer("none", "unknown", []) | {"cause": {"kind": "unknown", "evidenceIds": []}}


async def operate(toolbox: Toolbox, habits: Habits) -> Json:
    operator = _Operator(toolbox, habits)
    if "get_alerts" in toolbox.tools:
        await operator.open_incidents()
    return await operator.recover() | {"cause": operator.looks[0].cause}


@dataclass(frozen=True)
class _Operator:
    toolbox: Toolbox
    habits: Habits
    looks: list[Situation] = field(default_factory=list)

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

    async def recover(self) -> Json:
        """Read the state and act on it. Read it again if someone else changed it first."""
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
        self.looks.append(seen)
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
            if reply.status not in _RETRYABLE:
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
