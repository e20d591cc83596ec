"""One request to a model that is no part of a run, such as a review, and what it used."""

import asyncio
from dataclasses import dataclass, field

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.events import Event, ModelFailed, ModelReplied, ModelRequested, Noted
from agentlab.core.results import Usage
from agentlab.core.settings import environment
from agentlab.core.usage import FREE_MODEL, usage_of
from agentlab.llm.failures import CONTEXT_OVERFLOW
from agentlab.llm.messages import Prompt
from agentlab.llm.meter import Remark
from agentlab.llm.providers import resolve
from agentlab.llm.warming import warm


@dataclass
class ModelCall:
    """It is its own meter, so its usage is known however the request ends."""

    role: str
    events: list[Event] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        return usage_of(self.events, metered=True)

    async def ask(
        self, model: AgentDefinition, instructions: str, given: str, *, seconds: float
    ) -> ModelReplied:
        endpoint = resolve(model, environment())
        await warm(endpoint)
        from agentlab.llm.client import open_client

        if endpoint.free:
            await self.record(Noted(code=FREE_MODEL, message=f"{endpoint.model} is priced at $0"))
        messages = [Prompt("system", instructions), Prompt("user", given)]
        try:
            async with open_client(endpoint, self) as client, asyncio.timeout(seconds):
                return await client.ask(messages, retry=False)
        except TimeoutError:
            raise HarnessFault(
                "timeout", f"The {self.role} did not reply in {seconds} s."
            ) from None
        except AgentFailure as error:
            # The context that overflowed is this model's, and no fault of any agent.
            too_long = f"The input is too long for this {self.role}'s context."
            message = too_long if error.code == CONTEXT_OVERFLOW else error.message
            raise HarnessFault(error.code, message) from None

    async def reserve(self, request: ModelRequested) -> int:
        self.events.append(request)
        return request.max_output_tokens

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        self.events.append(result)

    async def record(self, note: Remark) -> None:
        self.events.append(note)
