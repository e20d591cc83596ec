"""Play the user of a conversation, from a script or with a model, and record each turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from agentlab.agents.process.chat import CHAT_ERROR, Ask
from agentlab.core.cases import Case, SimulatedUser
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.events import USER_CALLS, Turn
from agentlab.core.settings import environment
from agentlab.gateway.proxy.run import ProxiedRun
from agentlab.llm.messages import Prompt
from agentlab.llm.providers import resolve
from agentlab.llm.warming import warm
from agentlab.runner.meter import RunMeter

User = Callable[[str | None], Awaitable[str | None]]
"""Gets the agent's last reply, and returns the next message or None to end."""

_END = "[END]"
_INSTRUCTIONS = f"""You are a person who is talking to an assistant. Your goal:

{{goal}}

Write only your next message, briefly and in your own words. Make up no fact that your goal does not
give. Once the goal is met, or plainly cannot be, write only {_END}."""


@dataclass
class Conversation:
    case: Case
    run: ProxiedRun
    meter: RunMeter
    last_reply: str | None = None
    """Set once the agent has replied to every message."""

    async def hold(self, ask: Ask) -> None:
        reply, added = None, set[str]()
        async with self._user() as user:
            while message := await user(reply):
                reply = await self._turn(ask, message)
                for said in [each.user_says for each in self.run.fired]:
                    if said and said not in added:
                        added.add(said)
                        reply = await self._turn(ask, said)
        self.last_reply = reply

    async def _turn(self, ask: Ask, message: str) -> str:
        reply = error = None
        try:
            reply = await ask(message)
        except AgentFailure as failure:
            error = failure.message if failure.code == CHAT_ERROR else None
            raise
        finally:  # A message that got no reply is kept too.
            await self.run.record(
                Turn(said=message, reply=reply, error=error, ended_at=self.run.now())
            )
        return reply

    @asynccontextmanager
    async def _user(self) -> AsyncIterator[User]:
        if self.case.user:
            async with _played_by_a_model(self.case.user, self.case.task, self.meter) as user:
                yield user
            return
        script = iter(self.case.turns or [self.case.task])

        async def scripted(_reply: str | None) -> str | None:
            return next(script, None)

        yield scripted


@asynccontextmanager
async def _played_by_a_model(
    user: SimulatedUser, goal: str, meter: RunMeter
) -> AsyncIterator[User]:
    endpoint, turns = resolve(user.definition, environment()), iter(range(user.max_turns))
    with meter.clock_stopped():
        await warm(endpoint)
    from agentlab.llm.client import open_client  # `warm` has just loaded it in a thread.

    async def next_message(reply: str | None) -> str | None:
        if next(turns, None) is None:
            return None
        opening = [Prompt("system", _INSTRUCTIONS.format(goal=goal)), Prompt("user", "Hello.")]
        try:
            with meter.clock_stopped():
                said = (
                    await client.ask(opening if reply is None else [Prompt("user", reply)])
                ).text
        except (AgentFailure, HarnessFault) as error:  # None of it is the agent's doing.
            raise HarnessFault(error.code, f"The simulated user failed. {error.message}") from None
        said = said.replace(_END, "").strip() if reply is None or _END not in said else ""
        if not said and reply is None:
            raise HarnessFault("user_failed", "The simulated user had nothing to say.")
        return said or None

    own_meter = meter.for_lab_calls(user.definition.limits, numbered_after=USER_CALLS)
    async with open_client(endpoint, own_meter) as client:
        yield next_message
