"""Letting any kind of agent work in its trial, until it answers, stops or reaches a limit."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from agentlab.agents.model.prices import Tariff
from agentlab.agents.model.providers import resolve
from agentlab.agents.prepare import prepare
from agentlab.agents.process.attempt import Posting, attempt, without_an_answer
from agentlab.agents.process.prose import json_in, plain
from agentlab.agents.toolbox import Via, open_toolbox
from agentlab.contracts.agents import Agent, Limits
from agentlab.contracts.errors import LabError, Tampered
from agentlab.contracts.events import Exited, Noted, Tampering
from agentlab.contracts.settings import environment
from agentlab.gateway.desk import Watch
from agentlab.runs.duty import Duty
from agentlab.runs.guard import Guard, post_guard
from agentlab.runs.meter import RunMeter
from agentlab.runs.printed import submit_printed
from agentlab.runs.start import Started
from agentlab.runs.usage import FREE_MODEL
from agentlab.sandbox.processes import whatever_happens
from agentlab.sandbox.surroundings import passed_on, secrets_among


@dataclass(frozen=True)
class Driver:
    duty: Duty
    agent: Agent
    started: Started
    limits: Limits
    via: Via

    async def drive(self) -> None:
        """Raises the reason why there is no answer, if it knows one."""
        if self.agent.definition.runs_code:
            await self._drive_program()
            return
        definition = self.agent.definition
        work = await prepare(self.agent)
        tariff = resolve(definition, environment()).tariff if definition.model else None
        meter = await self._meter(tariff, free=bool(tariff and tariff.free))
        try:
            url, token = self.duty.switchboard.url, self.started.token
            async with open_toolbox(url, token, self.via) as toolbox, meter.clock():
                await work(toolbox, meter)
        except TimeoutError:
            raise meter.out_of_time() from None

    async def _drive_program(self) -> None:
        definition, passed = self.agent.definition, passed_on(self.agent.definition.env)
        watch = Watch(secrets_among(passed))
        meter = await self._meter(None, free=bool(definition.price and definition.price.free))
        guard = await asyncio.to_thread(post_guard)
        with self.duty.switchboard.desk.watching(self.started.token, watch):
            working = asyncio.create_task(self._attempt(passed, watch, meter, guard))
            try:
                either: list[asyncio.Future[Any]] = [working, watch.doomed]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await whatever_happens(_stop_and_inspect(working, guard, watch, meter))
        if watch.doomed.done():
            raise watch.doomed.result()
        if not watch.answered.is_set():
            exited = working.result()
            if definition.answer != "stdout":
                raise without_an_answer(exited)
            await submit_printed(self.duty, self.started, definition, exited, meter)
        elif (error := working.exception()) and not isinstance(error, LabError):
            raise error

    async def _attempt(
        self, passed: dict[str, str], watch: Watch, meter: RunMeter, guard: Guard
    ) -> Exited:
        from agentlab.agents.tap.account import Account
        from agentlab.agents.tap.proxy import Tap

        switchboard, started = self.duty.switchboard, self.started
        account = Account(self.agent.definition, meter, [started.token, *watch.secrets])
        try:
            async with meter.clock(), AsyncExitStack() as stack:
                tap_url = None
                if self.agent.definition.tap:
                    tap = await stack.enter_async_context(Tap(account, watch.doom).open())
                    tap_url = stack.enter_context(switchboard.plugged(tap))
                hidden = [self.duty.lab.settings.home, *guard.folders.values()]
                posting = Posting(
                    url=switchboard.url,
                    task=started.snapshot.task,
                    answered=watch.answered,
                    token=started.token,
                    passed=passed,
                    tap_url=tap_url,
                    hidden=hidden,
                )
                exited = await attempt(self.agent, posting, meter)
        except TimeoutError:
            raise meter.out_of_time() if account.trouble else meter.over_time() from None
        # A program that gives up because its provider is failing has not failed.
        printed = self.agent.definition.answer == "stdout" and exited.status == 0
        if account.trouble and not (printed and json_in(plain(exited.stdout.text))):
            raise account.trouble
        return exited

    async def _meter(self, tariff: Tariff | None, *, free: bool) -> RunMeter:
        duty = self.duty
        meter = RunMeter(
            duty.lab.database,
            self.started.run.id,
            self.limits,
            duty.job.experiment_id,
            tariff,
            sets_caps=not self.agent.definition.runs_code,
        )
        if free:
            model = self.agent.definition.model or "its model"
            await meter.record(Noted(code=FREE_MODEL, message=f"Calls to {model} are priced at $0"))
        return meter


async def _stop_and_inspect(
    working: asyncio.Task[Exited], guard: Guard, watch: Watch, meter: RunMeter
) -> None:
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    if paths := await asyncio.to_thread(guard.changed):
        await meter.record(Tampering(paths=paths))
        watch.doom(Tampered("tampered", "Guarded files changed while the agent ran."))
