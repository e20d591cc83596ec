"""The meter of one run: it checks the limits before each model call, and records every step."""

import asyncio

from agentlab.contracts.agents import Limits
from agentlab.contracts.errors import AgentFailure, HarnessFault, LabError
from agentlab.contracts.events import Event, ModelFailed, ModelReplied, ModelRequested, Noted
from agentlab.runs.usage import Tally
from agentlab.store.database import Database
from agentlab.store.runs import append_event

DEFAULT_COST_USD = 1.0


class RunMeter:
    def __init__(self, database: Database, run_id: str, limits: Limits) -> None:
        self._database = database
        self._run_id = run_id
        self._limits = limits
        self._used = Tally()
        self._provider_failure: ModelFailed | None = None

    async def reserve(self, request: ModelRequested) -> int:
        self._check_limits(new_call=request.attempt == 1)
        cap = min(request.max_output_tokens, self._limits.output_tokens - self._used.output_tokens)
        await self._save(request.model_copy(update={"max_output_tokens": cap}))
        return cap

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        self._provider_failure = result if isinstance(result, ModelFailed) else None
        await self._save(result)

    async def record(self, note: Noted) -> None:
        await self._save(note)

    def out_of_time(self) -> LabError:
        """Time that runs out while the provider is failing is not the agent's to answer for."""
        limit = f"{self._limits.seconds:g} s"
        if failure := self._provider_failure:
            return HarnessFault(
                "provider_error",
                f"The run's {limit} ran out while the provider was failing: {failure.message}",
            )
        return AgentFailure("limit_reached", f"The agent went past its time limit of {limit}.")

    def _check_limits(self, *, new_call: bool) -> None:
        used, limits = self._used, self._limits
        if limits.cost_usd is not None and not used.cost_known:
            raise HarnessFault(
                "cost_unknown",
                "The cost of a model call is unknown, so the run's cost limit cannot be kept.",
                "Use a server that reports usage, or remove the limit.",
            )
        cost = DEFAULT_COST_USD if limits.cost_usd is None else limits.cost_usd
        for reached, limit in (
            (
                new_call and used.model_calls >= limits.model_calls,
                f"{limits.model_calls} model calls",
            ),
            (used.input_tokens >= limits.input_tokens, f"{limits.input_tokens:,} input tokens"),
            (used.output_tokens >= limits.output_tokens, f"{limits.output_tokens:,} output tokens"),
            (used.cost_usd > 0 and used.cost_usd >= cost, f"${cost:g}"),
        ):
            if reached:
                raise AgentFailure(
                    "limit_reached", f"The agent reached its limit of {limit} without answering."
                )

    async def _save(self, event: Event) -> None:
        def commit() -> None:
            with self._database.transaction() as connection:
                append_event(connection, self._run_id, event)

        await asyncio.to_thread(commit)
        self._used.add(event)
