"""Meter one run: check its limits before each model call, and record every step."""

import asyncio
import math
from contextlib import AbstractContextManager

from sqlalchemy import Connection

from agentlab.core.agents import Limits
from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import AgentFailure, HarnessFault, LabError, Stopped
from agentlab.core.events import Event, ModelFailed, ModelReplied, ModelRequested
from agentlab.core.redaction import Redactor
from agentlab.core.results import RunError
from agentlab.core.usage import Tally
from agentlab.llm.prices import Tariff, Tokens
from agentlab.llm.replay import Tape
from agentlab.runner.budget import halt_if_budgeted, hold_charge, reserve_charge, settle_charge
from agentlab.runner.clock import AgentClock, loop_time
from agentlab.runner.pacing import Pace, wait_for_turn
from agentlab.store.database import Database
from agentlab.store.runs import append_event, event_row
from agentlab.store.trials import RunShelf

DEFAULT_COST_USD = 1.0
_WAIT_SECONDS = 0.2
_UNSEEN = RunError(
    code="cost_unknown",
    message="The program made no call through its tap, so a cost limit cannot be kept. Have it "
    "take its model's address from a variable such as OPENAI_BASE_URL, or remove the limit.",
    blame="lab",
)


class RunMeter:
    def __init__(
        self,
        database: Database,
        run_id: str,
        limits: Limits,
        experiment_id: str | None = None,
        tariff: Tariff | None = None,
        *,
        sets_caps: bool = True,
        redactor: Redactor | None = None,
        default_limits: bool = True,
        tape: Tape | None = None,
    ) -> None:
        """Meter a run under these limits.

        In an experiment, each call is also reserved in that experiment's ledger.

        A program writes its own requests, so their output caps are not the meter's to lower.
        Without `default_limits`, model calls are held only to the limits that were set.
        """
        self._sets_caps = sets_caps
        self.tape = tape
        self.redactor = redactor or Redactor()
        self._turn, self._saving = asyncio.Lock(), asyncio.Lock()
        self._in_flight: dict[int, ModelRequested] = {}
        self._paces: dict[int, Pace] = {}
        self._calls_before = self._last_call = 0
        self._experiment_id = experiment_id
        self._tariff = tariff
        self.clock = AgentClock(limits.seconds)
        self._sent: dict[int, tuple[float, float]] = {}
        """By call, when its first attempt and its latest one were sent."""
        self._database = database
        self._run_id = run_id
        self._limits = limits.with_defaults() if default_limits else limits
        self._default_cost = DEFAULT_COST_USD if default_limits else math.inf
        self._used = Tally()
        self._provider_failure: ModelFailed | None = None

    async def reserve(self, request: ModelRequested) -> int:
        request = request.model_copy(update={"call": self._calls_before + request.call})
        if self._experiment_id:
            with self.clock.stopped():
                pace = await wait_for_turn(self._database, self._experiment_id, request.model)
            self._paces[request.call] = pace
        # A program may make several calls at once, and each must see the others.
        async with self._turn:
            with self.clock.stopped():
                while (granted := await self._grant(request)) is None:
                    await asyncio.sleep(_WAIT_SECONDS)
            request = granted
            self._used.add(request)
            self._in_flight[request.call] = request
            sent = loop_time()
            first, _ = self._sent.get(request.call, (sent, sent))
            self._sent[request.call] = first, sent
            self._last_call = max(self._last_call, request.call)
        return request.max_output_tokens

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        result = result.model_copy(update={"call": self._calls_before + result.call})
        first, latest = self._sent.get(result.call, (0, 0))
        self._provider_failure = None
        if isinstance(result, ModelReplied):
            self.clock.excuse(first, latest)
        elif result.retry_in_seconds is not None:
            self._provider_failure = result
            self.clock.excuse(first, loop_time() + result.retry_in_seconds)
        await shield_from_cancel(self._save(result))  # It may have been paid for.
        self._in_flight.pop(result.call, None)
        if pace := self._paces.pop(result.call, None):
            if isinstance(result, ModelReplied):
                pace.served()
            elif result.status == 429:
                await pace.refused()

    async def require_seen_calls(self) -> None:
        """Refuse a cost limit if the program made no call through its tap."""
        if self._used.model_calls:
            return
        if experiment := self._experiment_id:
            await self._database.write(lambda to: halt_if_budgeted(to, experiment, _UNSEEN))
        if self._limits.cost_usd is not None:
            raise HarnessFault(_UNSEEN.code, _UNSEEN.message)

    def allow_wait(self, seconds: float) -> None:
        """Stop the agent's clock for as long as its provider has told it to wait."""
        self.clock.excuse(loop_time(), loop_time() + seconds)

    def clock_stopped(self) -> AbstractContextManager[None]:
        return self.clock.stopped()

    def for_lab_calls(self, limits: Limits, *, numbered_after: int = 0) -> "RunMeter":
        """Make a meter for the lab's own calls: the same budget, but not the agent's limits."""
        meter = RunMeter(self._database, self._run_id, limits, self._experiment_id)
        meter._calls_before, meter.redactor = numbered_after or self._last_call, self.redactor
        return meter

    async def record(self, note: Event) -> None:
        await shield_from_cancel(self._save(note))

    async def attach(self, name: str, content: bytes) -> None:
        await self._database.write(
            lambda connection: RunShelf(connection, self._run_id).attach(name, content)
        )

    def out_of_time(self) -> LabError:
        """Build the error for a timeout. It is not the agent's if the provider was failing."""
        if failure := self._provider_failure:
            return HarnessFault(
                "provider_error",
                f"The run's {self._limits.seconds:g} s ran out while the provider was failing: "
                f"{failure.message}",
            )
        if self.clock.outlasted_the_grant:
            return HarnessFault(
                "provider_error" if self.clock.was_excused else "grant_expired",
                f"Waiting for the {'provider' if self.clock.was_excused else 'lab'} took the run "
                "past the hour that its tools stay open.",
            )
        limit = f"{self._limits.seconds:g} s"
        call = f", still waiting for model call {self._used.model_calls}"
        waiting = call if self._used.unsettled else ""
        return AgentFailure(
            "limit_reached", f"The agent went past its time limit of {limit}{waiting}."
        )

    @property
    def _cost_limit(self) -> float:
        return self._default_cost if self._limits.cost_usd is None else self._limits.cost_usd

    async def _grant(self, request: ModelRequested) -> ModelRequested | None:
        """Reserve a call and return its request, or None to retry once others have settled."""
        if self.clock.over:
            raise Stopped("closed", "The run has ended.")
        self._check_limits(request)
        if self._could_be_spent():
            return None
        if self._sets_caps:
            request = self._within_what_is_left(request)
        granted = await self._try_to_reserve(request)
        if isinstance(granted, RunError):
            raise Stopped(granted.code, granted.message)
        return request if granted else None

    def _could_be_spent(self) -> bool:
        """Tell whether the calls in flight could use up a limit.

        Output caps are left out: most are above the limit, so no two calls could overlap.
        """
        used, calls = self._used, self._in_flight.values()
        cost = sum(call.most_cost_usd or 0 for call in calls)
        tokens = sum(call.estimated_input_tokens for call in calls)
        return (cost > 0 and used.cost_usd + cost >= self._cost_limit) or (
            used.input_tokens + tokens >= (self._limits.input_tokens or math.inf)
            or used.input_tokens + used.output_tokens + tokens >= (self._limits.tokens or math.inf)
        )

    def _check_limits(self, request: ModelRequested) -> None:
        used, limits, cost = self._used, self._limits, self._cost_limit
        if limits.cost_usd is not None and request.most_cost_usd is None and not self._sets_caps:
            raise HarnessFault(
                "cost_unknown",
                f"The price of {request.model} is unknown, so the run's cost limit cannot be kept.",
                "Add a [price] table to the agent's file, or remove the limit.",
            )
        if limits.cost_usd == 0 and request.most_cost_usd:
            raise HarnessFault(
                "invalid_limit",
                f"A cost limit of $0 allows no call to {request.model}.",
                "Raise the limit, or use a free model.",
            )
        if limits.cost_usd is not None and not (used.free or used.charges_known):
            raise HarnessFault(
                "cost_unknown",
                "The cost of a model call is unknown, so the run's cost limit cannot be kept.",
                "Use a server that reports usage and a model with a price, or remove the limit.",
            )
        reached = [
            f"{limit:,} {unit}"
            for so_far, limit, unit in (
                (
                    used.model_calls if request.attempt == 1 else 0,
                    limits.model_calls,
                    "model calls",
                ),
                (used.input_tokens + used.output_tokens, limits.tokens, "tokens"),
                (used.input_tokens, limits.input_tokens, "input tokens"),
                (used.output_tokens, limits.output_tokens, "output tokens"),
            )
            if limit and so_far >= limit
        ]
        if used.cost_usd >= cost and (used.cost_usd or request.most_cost_usd):
            reached.append(f"${cost:g}")
        if reached:
            raise AgentFailure(
                "limit_reached", f"The agent reached its limit of {reached[0]} without answering."
            )

    def _within_what_is_left(self, request: ModelRequested) -> ModelRequested:
        assert self._limits.output_tokens, "the lab's own calls have the default limits"
        cap, most = self._limits.output_tokens - self._used.output_tokens, request.most_cost_usd
        if cap >= request.max_output_tokens:
            return request
        if self._tariff:
            most = self._tariff.usage(Tokens(request.estimated_input_tokens, cap)).cost_usd
        return request.model_copy(update={"max_output_tokens": cap, "most_cost_usd": most})

    async def _try_to_reserve(self, request: ModelRequested) -> bool | RunError:
        if self._experiment_id:
            return await reserve_charge(
                self._database, self._experiment_id, self._run_id, request, self.redactor
            )
        await self._database.run(lambda to: self._append(to, request))
        return True

    async def _save(self, event: Event) -> None:
        with self.clock.stopped():
            async with self._saving:  # One run takes one of the database's threads at a time.
                if self._experiment_id and isinstance(event, ModelReplied | ModelFailed):
                    await self._save_with_its_charge(self._experiment_id, event)
                else:
                    await self._database.run(lambda to: self._append(to, event))
        self._used.add(event)

    async def _save_with_its_charge(
        self, experiment_id: str, result: ModelReplied | ModelFailed
    ) -> None:
        def hold(connection: Connection) -> None:
            self._append(connection, result)
            hold_charge(connection, experiment_id, self._run_id, result.call)

        def settle(connection: Connection, usd: float) -> None:
            row = event_row(connection, self._run_id, result, self.redactor)
            settle_charge(connection, row, result.call, usd)

        if (cost := _cost(result)) is None:
            await self._database.write(hold)
        else:
            await self._database.run(lambda connection: settle(connection, cost))

    def _append(self, connection: Connection, event: Event) -> None:
        append_event(connection, self._run_id, event, self.redactor)


def _cost(result: ModelReplied | ModelFailed) -> float | None:
    if isinstance(result, ModelFailed) and result.usage is None:
        return None if result.maybe_billed else 0
    return result.usage.cost_usd if result.usage else None
