"""Run any kind of agent in its trial until it answers, stops or reaches a limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from agentlab.agents.browser.launch import host_failure
from agentlab.agents.launch_spec import LaunchSpec
from agentlab.agents.process.attempt import attempt, without_an_answer
from agentlab.agents.process.isolation import keys_and_answers
from agentlab.agents.process.prose import plain
from agentlab.agents.toolbox import open_toolbox
from agentlab.agents.via import http
from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.core.answers import answer_from_reply
from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.cases import Case
from agentlab.core.errors import AgentFailure, HarnessFault, LabError, Tampered
from agentlab.core.events import Answered, Exited, Noted, Tampering, Via
from agentlab.core.phrases import listed
from agentlab.core.settings import environment
from agentlab.core.usage import FREE_MODEL, PARTLY_TAPPED
from agentlab.core.worlds import HasServices
from agentlab.gateway.gateway import Watch
from agentlab.gateway.grants import hash_token
from agentlab.gateway.proxy.functions import ModelWire
from agentlab.gateway.proxy.proxy import proxying
from agentlab.gateway.proxy.run import ProxiedRun
from agentlab.gateway.transactions import redactor_of
from agentlab.llm.prices import Tariff
from agentlab.llm.providers import resolve
from agentlab.llm.replay import Tape
from agentlab.llm.tap.account import Account
from agentlab.llm.tap.proxy import Tap
from agentlab.llm.tap.routes import Routes, routes_of
from agentlab.process.environment import passed_on, secrets_among
from agentlab.runner.conversation import Conversation
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import RunSpec
from agentlab.runner.lifecycle import Started, note_of
from agentlab.runner.meter import RunMeter
from agentlab.runner.prepare import prepare
from agentlab.runner.printed_answers import (
    printed_an_answer,
    printed_text,
    read_claims_with_a_model,
    submit_printed,
)
from agentlab.runner.tamper_guard import Guard, guarded_folders, start_guard
from agentlab.worlds.abilities import claim_reader
from agentlab.worlds.registry import world_of


@dataclass(frozen=True)
class _Taps:
    """A program's taps, and their addresses by the variables that carry them."""

    proxies: list[Tap]
    account: Account
    variables: dict[str, str]


@dataclass(frozen=True)
class AgentRunner:
    context: JobContext
    agent: Agent
    started: Started
    limits: Limits
    via: Via
    case: Case
    tape: Tape | None = None

    async def run(self) -> None:
        """Run the agent. Raise the reason why there is no answer, if one is known."""
        if self.agent.definition.runs_code:
            await self._run_program()
            return
        definition = self.agent.definition
        work = await prepare(self.agent)
        tariff = resolve(definition, environment()).tariff if definition.model else None
        meter = await self._meter(tariff, free=bool(tariff and tariff.free))
        try:
            server, token = self.context.server, self.started.token
            # `case check` tests each way to the tools with the rule-based agents.
            tools = (
                http.connect(server.url, token, server)
                if definition.model and self.via == "http"
                else open_toolbox(server.url, token, self.via)
            )
            with server.gateway.watching(token, Watch(meter.clock.stopped)):
                async with tools as toolbox, meter.clock.running():
                    await work(toolbox, meter)
        except TimeoutError:
            raise meter.out_of_time() from None

    async def _run_program(self) -> None:
        definition, passed = self.agent.definition, passed_on(self.agent.definition.env)
        meter = await self._meter(None, free=bool(definition.price and definition.price.free))
        watch = Watch(meter.clock.stopped)
        guard = await asyncio.to_thread(start_guard, self.case.used_files)
        routes = await asyncio.to_thread(routes_of, self.agent)
        if routes.tapped and routes.untapped:
            message = f"Calls made with {listed(routes.untapped)} do not go through the tap."
            await meter.record(Noted(code=PARTLY_TAPPED, message=message))
        app = self._as_an_app(watch, meter)
        talk = Conversation(self.case, app, meter) if app and definition.chat else None
        async with self._tapped(routes, watch, meter, app) as taps:
            with self.context.server.gateway.watching(self.started.token, watch):
                working = asyncio.create_task(self._attempt(passed, watch, meter, taps, app, talk))
                try:
                    either: list[asyncio.Future[Any]] = [working, watch.failure]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await shield_from_cancel(_stop_and_check_files(working, guard, watch, meter))
            failure = watch.failure.result() if watch.failure.done() else None
            error = None if working.cancelled() else working.exception()
            if taps and (watch.answered.is_set() or not isinstance(error, TimeoutError)):
                await asyncio.gather(*(tap.drain() for tap in taps.proxies))
        if failure and not isinstance(failure, AgentFailure):
            raise failure
        model_failure = await _model_failure(taps.account, meter) if taps else None
        if failure:
            raise failure
        answered = watch.answered.is_set()
        if answered and error and not isinstance(error, LabError | TimeoutError):
            raise error
        if not answered:
            if isinstance(error, TimeoutError):
                raise meter.out_of_time()
            if (
                definition.extract
                and isinstance(model_failure, HarnessFault)
                and taps
                and taps.account.served
            ):
                model_failure = (
                    None  # Its prose may still be right, and the note excuses it if not.
                )
            if not talk:
                await self._answer_from_output(working.result(), model_failure, watch, meter)
            elif talk.last_reply:
                await self._answer_with(talk.last_reply, meter)
            elif model_failure and (error is None or isinstance(error, AgentFailure)):
                raise model_failure
            else:
                raise without_an_answer(working.result())
        if taps and definition.browser:
            require_a_model(definition, taps.account)
        elif taps and not (definition.tap or self.agent.isolated):
            await meter.require_seen_calls()

    async def _attempt(
        self,
        passed: dict[str, str],
        watch: Watch,
        meter: RunMeter,
        taps: _Taps | None,
        app: ProxiedRun | None,
        talk: Conversation | None,
    ) -> Exited:
        settings = self.context.lab.settings
        launch_spec = LaunchSpec(
            url=self.context.server.url,
            task=self.started.snapshot.task,
            answered=watch.answered,
            text_reply=self.started.snapshot.text_reply,
            token=self.started.token,
            passed=passed,
            tap_variables=taps.variables if taps else {},
            hidden=[settings.home, *guarded_folders().values(), *self.case.answer_files],
            private=keys_and_answers(settings, self.case.answer_files),
            converse=talk.hold if talk else None,
        )
        world = world_of(self.case)
        own = world.agent_variables(self.started.snapshot) if isinstance(world, HasServices) else {}
        async with AsyncExitStack() as stack:
            given = await stack.enter_async_context(proxying(app)) if app else {}
            launch_spec = replace(launch_spec, app_variables={**own, **given})
            async with meter.clock.running():
                return await attempt(self.agent, launch_spec, meter)

    def _as_an_app(self, watch: Watch, meter: RunMeter) -> ProxiedRun | None:
        """Gather what it takes to stand between a program and its services, in an app's case."""
        snapshot, world = self.started.snapshot, world_of(self.case)
        if not isinstance(world, HasServices):
            return None
        return ProxiedRun(
            services=world.services(snapshot),
            plan=snapshot.faults,
            call_limit=self.limits.tool_calls,
            key_name=self.case.idempotency_key,
            redactor=meter.redactor,
            has_own_state="state" in self.case.setup,
            save=meter.record,
            fail=watch.fail,
            check_services=lambda: world.check_services(snapshot),
            out_of_time=lambda: meter.clock.ran_out,
        )

    async def _answer_from_output(
        self, exited: Exited, model_failure: LabError | None, watch: Watch, meter: RunMeter
    ) -> None:
        """Take the answer from the output of a program that did not call `submit_answer`."""
        definition = self.agent.definition
        if definition.browser:
            raise host_failure(exited)
        if self.started.snapshot.text_reply:
            if model_failure and not (exited.status == 0 and plain(exited.stdout.text)):
                raise model_failure
            await self._answer_with(printed_text(exited), meter)
            return
        prints = definition.answer == "stdout"
        # A program that gives up because its provider is failing has not failed.
        if model_failure and not (prints and exited.status == 0 and printed_an_answer(exited)):
            raise model_failure
        if not prints:
            raise without_an_answer(exited, watch.refusal)
        await submit_printed(self.context, self.started, definition, exited, meter)

    async def _answer_with(self, reply: str, meter: RunMeter) -> None:
        # A call that the program left in flight comes before its answer.
        async with self.context.server.gateway.paused(hash_token(self.started.token)):
            await meter.record(Answered(answer=answer_from_reply(reply)))
        # A run that is made only to compare with, or to check the case, needs no reader.
        spec = RunSpec.model_validate(self.context.job.spec)
        if (reader := claim_reader(self.case)) and not (spec.clean or spec.rehearsal):
            await read_claims_with_a_model(reply, reader, meter)

    @asynccontextmanager
    async def _tapped(
        self, routes: Routes, watch: Watch, meter: RunMeter, app: ProxiedRun | None
    ) -> AsyncIterator[_Taps | None]:
        if not routes.tapped:
            yield None
            return

        def stop_agent(error: LabError) -> None:
            if not meter.clock.over:
                watch.fail(error)

        definition, server = self.agent.definition, self.context.server
        secrets = [self.started.token, *secrets_among(passed_on(definition.env))]
        wire = ModelWire(app) if app else None
        taps = _Taps([], Account(definition, meter, secrets, wire), {})
        async with AsyncExitStack() as stack:
            for route in routes.tapped:
                confined = route.declared or self.agent.isolated
                tap = Tap(taps.account, route.upstream, stop_agent, confined=confined)
                # The port is closed last, or it would wait for calls that the tap is about to end.
                if definition.browser:
                    url = await stack.enter_async_context(server.serve_tap_on_own_port(tap))
                else:
                    url = stack.enter_context(server.serve_tap(tap))
                taps.variables[route.variable] = url
                taps.proxies.append(await stack.enter_async_context(tap.open()))
            yield taps

    async def _meter(self, tariff: Tariff | None, *, free: bool) -> RunMeter:
        context, definition = self.context, self.agent.definition
        meter = RunMeter(
            context.lab.database,
            self.started.run.id,
            self.limits,
            context.job.experiment_id,
            tariff,
            sets_caps=not definition.runs_code,
            # A program that asked for no tap ran without these limits, and still does.
            default_limits=not definition.runs_code or bool(definition.tap),
            redactor=redactor_of(self.agent.definition.env, self.started.snapshot.case),
            tape=self.tape,
        )
        if free:
            model = self.agent.definition.model or "its model"
            await meter.record(Noted(code=FREE_MODEL, message=f"Calls to {model} are priced at $0"))
        return meter


async def _model_failure(account: Account, meter: RunMeter) -> LabError | None:
    """Find the failed call that may explain how a program ended.

    A provider's is noted in the run.
    """
    faults = account.faults
    if faults.truncation:
        raise faults.truncation
    if fault := faults.harness_fault:
        await meter.record(note_of(fault))
    return fault or faults.agent_failure


def require_a_model(definition: AgentDefinition, account: Account) -> None:
    """Raise if a browser agent's app got no model, or its provider failed.

    The host answers whatever became of the app's calls, so the tap must say if they count.
    """
    if fault := account.faults.harness_fault:
        raise fault
    if definition.app.live and not account.served:
        raise HarnessFault(
            "not_live",
            "The run is declared live, but no model answered through the tap.",
            "Check that the app is on no mock, and takes its model's address from [tap].",
        )


async def _stop_and_check_files(
    working: asyncio.Task[Exited], guard: Guard, watch: Watch, meter: RunMeter
) -> None:
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    if paths := await asyncio.to_thread(guard.changed):
        await meter.record(Tampering(paths=paths))
        watch.fail(Tampered("tampered", "Guarded files changed while the agent ran."))
