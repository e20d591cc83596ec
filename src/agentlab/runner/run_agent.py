"""Run any kind of agent in its trial until it answers, stops or reaches a limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from agentlab.agents.browser.launch import host_failure
from agentlab.agents.process.attempt import MAX_ANSWER_BYTES, attempt, without_an_answer
from agentlab.agents.process.isolation import keys_and_answers
from agentlab.agents.process.launch_spec import LaunchSpec
from agentlab.agents.process.prose import citing_only, instructions_for, is_answer, json_in, plain
from agentlab.agents.toolbox import open_toolbox
from agentlab.agents.via import http
from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.core.answers import Answer, answer_from_reply
from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.cases import Case
from agentlab.core.errors import AgentFailure, HarnessFault, LabError, Tampered
from agentlab.core.events import Answered, Exited, Extracting, ModelReplied, Noted, Tampering, Via
from agentlab.core.models import Json, explain
from agentlab.core.phrases import listed
from agentlab.core.settings import environment
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.core.usage import FREE_MODEL, PARTLY_TAPPED
from agentlab.gateway.gateway import Watch
from agentlab.gateway.grants import hash_token
from agentlab.gateway.schemas import input_schema
from agentlab.gateway.transactions import redactor_of
from agentlab.llm.messages import Prompt
from agentlab.llm.prices import Tariff
from agentlab.llm.providers import resolve
from agentlab.llm.tap.routes import Routes, routes_of
from agentlab.llm.warming import warm
from agentlab.process.environment import passed_on, secrets_among
from agentlab.runner.job_context import JobContext
from agentlab.runner.lifecycle import Started, note_of
from agentlab.runner.meter import RunMeter
from agentlab.runner.prepare import prepare
from agentlab.runner.tamper_guard import Guard, guarded_folders, post_guard
from agentlab.worlds.abilities import answer_shape

if TYPE_CHECKING:
    from agentlab.llm.tap.account import Account
    from agentlab.llm.tap.proxy import Tap


SECONDS = 300


async def submit_printed(
    context: JobContext,
    started: Started,
    definition: AgentDefinition,
    exited: Exited,
    meter: RunMeter,
) -> None:
    text = plain(exited.stdout.text)
    answer = json_in(text)
    if answer is None or (definition.extract and not is_answer(answer)):
        extractor, prose = _extractor_for(definition, exited), meter.redactor.text(text)
        shape = answer_shape(started.snapshot) or Answer
        answer = await _extract(prose, extractor, shape, meter.apart(extractor.limits))
    async with open_toolbox(context.server.url, started.token) as toolbox:
        reply = await toolbox.call(SUBMIT_ANSWER, answer)
    if not reply.ok:
        reason = reply.body["error"]["message"]
        raise AgentFailure("no_answer", f"The answer that it printed was refused: {reason}")


def _printed_text(exited: Exited) -> str:
    """Return all that a program printed. Raise if it failed, or printed nothing or too much."""
    text = plain(exited.stdout.text)
    if exited.status != 0 or not text:
        raise without_an_answer(exited)
    if exited.stdout.omitted_bytes:
        raise AgentFailure(
            "no_answer",
            f"The agent printed {exited.stdout.bytes:,} bytes, and its conclusion may take "
            f"{MAX_ANSWER_BYTES:,}.",
            "Send its logs to stderr.",
        )
    return text


def _extractor_for(definition: AgentDefinition, exited: Exited) -> AgentDefinition:
    """Return the model that reads a program's prose. Raise if there is none, or nothing to read."""
    _printed_text(exited)
    if definition.extractor is None:
        raise AgentFailure(
            "no_answer",
            "The agent printed prose, and no JSON answer.",
            "To have prose read, name a model under [extract] in its file.",
        )
    return definition.extractor


async def _extract(
    prose: str, extractor: AgentDefinition, shape: type[Answer], meter: RunMeter
) -> Json:
    reply = await _ask(prose, extractor, shape, meter)
    text = plain(reply.text)
    if text.strip("`").removeprefix("json").strip() == "null":
        raise AgentFailure("no_answer", "What the agent printed states no conclusion.")
    try:
        read = shape.model_validate(json_in(text), by_name=False)
    except ValidationError as error:
        raise HarnessFault(
            "extraction_failed",
            f"The extracting model's reply is no answer: {explain(error)}.",
            "Name a stronger model under [extract].",
        ) from None
    answer, dropped = citing_only(prose, read.model_dump(exclude_unset=True))
    if dropped:
        message = (
            f"Left out {listed(dropped)}, which the extracting model cited and the agent did not."
        )
        await meter.record(Noted(code="citations_dropped", message=message))
    return answer


async def _ask(
    prose: str, extractor: AgentDefinition, shape: type[Answer], meter: RunMeter
) -> ModelReplied:
    endpoint = resolve(extractor, environment())
    await warm(endpoint)
    from agentlab.llm.client import open_client

    await meter.record(Extracting(model=endpoint.model))
    if endpoint.free:
        await meter.record(Noted(code=FREE_MODEL, message=f"{endpoint.model} is priced at $0"))
    messages = [Prompt("system", instructions_for(input_schema(shape))), Prompt("user", prose)]
    try:
        async with open_client(endpoint, meter) as client, asyncio.timeout(SECONDS):
            return await client.ask(messages)
    except TimeoutError:
        raise HarnessFault(
            "extraction_failed", f"The extracting model did not reply in {SECONDS} s."
        ) from None
    except AgentFailure as error:
        # The context or the limit that was reached is the extractor's, and not the agent's.
        raise HarnessFault("extraction_failed", f"The extraction failed. {error.message}") from None


@dataclass(frozen=True)
class _Taps:
    """A program's taps, and their addresses by the variables that carry them."""

    taps: list["Tap"]
    account: "Account"
    variables: dict[str, str]


@dataclass(frozen=True)
class Driver:
    context: JobContext
    agent: Agent
    started: Started
    limits: Limits
    via: Via
    case: Case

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

    async def _drive_program(self) -> None:
        definition, passed = self.agent.definition, passed_on(self.agent.definition.env)
        meter = await self._meter(None, free=bool(definition.price and definition.price.free))
        watch = Watch(meter.clock.stopped)
        guard = await asyncio.to_thread(post_guard, self.case.used_files)
        routes = await asyncio.to_thread(routes_of, self.agent)
        if routes.tapped and routes.untapped:
            message = f"Calls made with {listed(routes.untapped)} do not go through the tap."
            await meter.record(Noted(code=PARTLY_TAPPED, message=message))
        async with self._tapped(routes, watch, meter) as line:
            with self.context.server.gateway.watching(self.started.token, watch):
                working = asyncio.create_task(self._attempt(passed, watch, meter, line))
                try:
                    either: list[asyncio.Future[Any]] = [working, watch.doomed]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await shield_from_cancel(_stop_and_inspect(working, guard, watch, meter))
            doom = watch.doomed.result() if watch.doomed.done() else None
            error = None if working.cancelled() else working.exception()
            if line and (watch.answered.is_set() or not isinstance(error, TimeoutError)):
                await asyncio.gather(*(tap.drain() for tap in line.taps))
        if doom and not isinstance(doom, AgentFailure):
            raise doom
        trouble = await _trouble(line.account, meter) if line else None
        if doom:
            raise doom
        answered = watch.answered.is_set()
        if answered and error and not isinstance(error, LabError | TimeoutError):
            raise error
        if not answered:
            if isinstance(error, TimeoutError):
                raise meter.out_of_time()
            if (
                definition.extract
                and isinstance(trouble, HarnessFault)
                and line
                and line.account.served
            ):
                trouble = None  # Its prose may still be right, and the note excuses it if not.
            await self._conclude(working.result(), trouble, meter)
        if line and definition.browser:
            require_a_model(definition, line.account)
        elif line and not (definition.tap or self.agent.isolated):
            await meter.require_seen_calls()

    async def _attempt(
        self,
        passed: dict[str, str],
        watch: Watch,
        meter: RunMeter,
        line: _Taps | None,
    ) -> Exited:
        settings = self.context.lab.settings
        launch_spec = LaunchSpec(
            url=self.context.server.url,
            task=self.started.snapshot.task,
            answered=watch.answered,
            text_reply=self.started.snapshot.text_reply,
            token=self.started.token,
            passed=passed,
            tap_variables=line.variables if line else {},
            hidden=[settings.home, *guarded_folders().values(), *self.case.answer_files],
            private=keys_and_answers(settings, self.case.answer_files),
        )
        async with meter.clock.running():
            return await attempt(self.agent, launch_spec, meter)

    async def _conclude(self, exited: Exited, trouble: LabError | None, meter: RunMeter) -> None:
        """For a program that has ended without calling `submit_answer`."""
        definition = self.agent.definition
        if definition.browser:
            raise host_failure(exited)
        if self.started.snapshot.text_reply:
            if trouble and not (exited.status == 0 and plain(exited.stdout.text)):
                raise trouble
            # A call that the program left in flight comes before its answer.
            async with self.context.server.gateway.paused(hash_token(self.started.token)):
                await meter.record(Answered(answer=answer_from_reply(_printed_text(exited))))
            return
        prints = definition.answer == "stdout"
        # A program that gives up because its provider is failing has not failed.
        if trouble and not (prints and exited.status == 0 and _holds_an_answer(exited)):
            raise trouble
        if not prints:
            raise without_an_answer(exited)
        await submit_printed(self.context, self.started, definition, exited, meter)

    @asynccontextmanager
    async def _tapped(
        self, routes: Routes, watch: Watch, meter: RunMeter
    ) -> AsyncIterator[_Taps | None]:
        if not routes.tapped:
            yield None
            return
        from agentlab.llm.tap.account import Account
        from agentlab.llm.tap.proxy import Tap

        def stop_agent(error: LabError) -> None:
            if not meter.clock.over:
                watch.doom(error)

        definition, server = self.agent.definition, self.context.server
        secrets = [self.started.token, *secrets_among(passed_on(definition.env))]
        line = _Taps([], Account(definition, meter, secrets), {})
        async with AsyncExitStack() as stack:
            for route in routes.tapped:
                confined = route.declared or self.agent.isolated
                tap = Tap(line.account, route.upstream, stop_agent, confined=confined)
                # The port is closed last, or it would wait for calls that the tap is about to end.
                if definition.browser:
                    url = await stack.enter_async_context(server.plugged_apart(tap))
                else:
                    url = stack.enter_context(server.plugged(tap))
                line.variables[route.variable] = url
                line.taps.append(await stack.enter_async_context(tap.open()))
            yield line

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
        )
        if free:
            model = self.agent.definition.model or "its model"
            await meter.record(Noted(code=FREE_MODEL, message=f"Calls to {model} are priced at $0"))
        return meter


async def _trouble(account: "Account", meter: RunMeter) -> LabError | None:
    """The failed call that may explain how a program ended. A provider's is noted in the run."""
    faults = account.faults
    if faults.truncation:
        raise faults.truncation
    if fault := faults.harness_fault:
        await meter.record(note_of(fault))
    return fault or faults.agent_failure


def require_a_model(definition: AgentDefinition, account: "Account") -> None:
    """The host answers whatever became of the app's calls, so the tap must say if they count."""
    if fault := account.faults.harness_fault:
        raise fault
    if definition.app.live and not account.served:
        raise HarnessFault(
            "not_live",
            "The run is declared live, but no model answered through the tap.",
            "Check that the app is on no mock, and takes its model's address from [tap].",
        )


def _holds_an_answer(exited: Exited) -> bool:
    """A program may as well print the provider's error as JSON."""
    return is_answer(json_in(plain(exited.stdout.text)))


async def _stop_and_inspect(
    working: asyncio.Task[Exited], guard: Guard, watch: Watch, meter: RunMeter
) -> None:
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    if paths := await asyncio.to_thread(guard.changed):
        await meter.record(Tampering(paths=paths))
        watch.doom(Tampered("tampered", "Guarded files changed while the agent ran."))
