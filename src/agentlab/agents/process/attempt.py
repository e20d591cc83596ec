"""Run a program once: start it, wait for it, end it, and record what it printed."""

import asyncio
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from agentlab.agents.browser.launch import app_inputs
from agentlab.agents.launch_spec import LaunchSpec, ProcessInputs
from agentlab.agents.process.chat import Chat, chat_for
from agentlab.agents.process.isolation import (
    check_confined_if_blind,
    client_library,
    hidden_from,
    hidden_in_sandbox,
)
from agentlab.agents.process.program import command_of, is_in_its_folder, program_of
from agentlab.agents.python_host import NOT_FOUND, NOT_FOUND_STATUS
from agentlab.core.agents import Agent, Origin
from agentlab.core.cancelling import first_of, shield_from_cancel
from agentlab.core.errors import AgentFailure, BadInput, LabError
from agentlab.core.events import Exited, Launched, Noted, Output
from agentlab.core.redaction import Redactor
from agentlab.llm.meter import ProcessMeter
from agentlab.process.copies import SCRATCH_PREFIX, Copy
from agentlab.process.environment import variables
from agentlab.process.output import MAX_BYTES, OutputBuffer, last_error_line, quotable
from agentlab.process.sandbox.session import SandboxedProcess, sandboxed
from agentlab.process.sandbox.spec import SandboxSpec
from agentlab.process.start_checks import CANNOT_START
from agentlab.process.supervisor import Launch, Process, running


@asynccontextmanager
async def _prepared_launch(
    agent: Agent,
    launch_spec: LaunchSpec,
    inputs: ProcessInputs,
    variables: dict[str, str],
    meter: ProcessMeter,
) -> AsyncIterator[Launch | SandboxSpec]:
    """Choose where a program runs: in the sandbox, in its folder or in a copy.

    A copy lasts as long as the block. The time that it takes to make is not the agent's.
    """
    origin = agent.origin
    assert origin, "admission refuses code that has none"
    folder, command = (
        Path(origin.folder),
        command_of(agent.definition, launch_spec.task, launch_spec.port),
    )

    def choose(stack: ExitStack) -> Launch | SandboxSpec:
        if agent.isolated:
            return _in_the_sandbox(agent, folder, command, variables, launch_spec)
        check_confined_if_blind(agent)
        hidden = hidden_from(agent, folder, launch_spec.private)
        launch = Launch(command, folder, variables, inputs.mark, inputs.scratch, hidden)
        if is_in_its_folder(agent, folder):
            return launch
        scratch = tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=inputs.scratch, ignore_cleanup_errors=True
        )
        return _in_a_copy(agent, origin, launch, Path(stack.enter_context(scratch)).resolve())

    with ExitStack() as stack:
        with meter.clock_stopped():
            launch = await shield_from_cancel(asyncio.to_thread(choose, stack))
        yield launch


def _in_the_sandbox(
    agent: Agent,
    folder: Path,
    command: list[str],
    variables: dict[str, str],
    launch_spec: LaunchSpec,
) -> SandboxSpec:
    port, hidden = urlsplit(launch_spec.url).port, hidden_in_sandbox(launch_spec.hidden)
    assert port, "a worker's address names its port"
    imports = program_of(agent.definition, folder).python_path(agent.files, folder)
    library = client_library()
    return SandboxSpec(
        command, folder, agent.files, variables, port, hidden, library, python_path=imports
    )


def _in_a_copy(agent: Agent, origin: Origin, launch: Launch, root: Path) -> Launch:
    """Run from a copy, whose packages PYTHONPATH puts before any install of today's code."""
    program, copy = (
        program_of(agent.definition, launch.folder),
        Copy(root, launch.folder, agent.files),
    )
    later = copy.check_out(origin.revision) if origin.from_commit and origin.revision else set()
    copy.write()
    copy.borrow_the_rest(program, withheld=later)
    imports = [str(copy.mirror(each)) for each in program.python_path(agent.files, launch.folder)]
    variables = dict(launch.variables)
    if imports:
        imports += filter(None, [variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join(imports)
    return replace(
        launch,
        command=copy.respell(launch.command),
        folder=copy.folder,
        variables=variables,
        scratch=launch.scratch or root,
        hidden=[*launch.hidden, *map(copy.mirror, launch.hidden)],
    )


_LAST_WORDS_SECONDS = 1
MAX_ANSWER_BYTES = 256 * 1024
EXIT_GRACE_SECONDS = 5
"""How long a program that has answered may take to exit by itself."""


async def attempt(agent: Agent, launch_spec: LaunchSpec, meter: ProcessMeter) -> Exited:
    """Run a program. Even after a cancellation, its processes are gone and its output is saved."""
    if not agent.definition.chat:
        return await _attempt(agent, launch_spec, meter, None)
    with closing(chat_for(agent.definition.chat)) as chat:
        return await _attempt(agent, replace(launch_spec, port=chat.port), meter, chat)


async def _attempt(
    agent: Agent, launch_spec: LaunchSpec, meter: ProcessMeter, chat: Chat | None
) -> Exited:
    if launch_spec.text_reply:
        printing = agent.definition.model_copy(update={"answer": "stdout"})
        agent = agent.model_copy(update={"definition": printing})
    definition, origin = agent.definition, agent.origin
    assert origin, "admission refuses code that has none"
    most = MAX_ANSWER_BYTES if definition.answer == "stdout" else MAX_BYTES
    stdout = OutputBuffer(most, chat.printed if chat else None)
    stderr, process = OutputBuffer(), None
    async with (
        _inputs_for(agent, launch_spec, meter) as inputs,
        _prepared_launch(
            agent, launch_spec, inputs, _variables(launch_spec, inputs), meter
        ) as launch,
    ):
        await meter.record(
            Launched(
                command=list(definition.command or [definition.target or ""]),
                variables=sorted(launch_spec.passed),
                unset_variables=sorted(
                    set(definition.env) - {*launch_spec.passed, *launch_spec.app_variables}
                ),
                from_copy=launch.folder != Path(origin.folder),
                tapped=launch_spec.tap_url is not None,
                isolated=isinstance(launch, SandboxSpec),
                confinement="confined" if launch.hidden else "unconfined",
                git_revision=origin.revision,
                git_changes_sha256=origin.changes_sha256,
            )
        )
        try:
            async with _running(
                launch, chat.stdin if chat else inputs.stdin, stdout, stderr
            ) as process:
                if chat:
                    await first_of(_converse(chat, launch_spec), _last_words(process))
                else:
                    await first_of(process.exited.wait(), launch_spec.answered.wait())
                # An agent that is a server has no end of its own.
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        process.exited.wait(), 0 if launch_spec.port else EXIT_GRACE_SECONDS
                    )
        finally:
            if process:
                redactor = inputs.redactor()
                out, err = (
                    _without_local_paths(kept.saved(redactor), launch) for kept in (stdout, stderr)
                )
                exited = Exited(status=process.status, stdout=out, stderr=err)
                await meter.record(exited)  # It is saved even if the run is cancelled meanwhile.
    in_place = launch.folder == Path(origin.folder)
    if in_place and not await asyncio.to_thread(is_in_its_folder, agent, launch.folder):
        changed = "The agent's files changed while it ran, so it may have read another version's."
        await meter.record(Noted(code="agent_changed", message=changed))
    # A printed answer is submitted as it was printed, and redacted only when it is saved.
    printed = stdout.saved(Redactor([launch_spec.token], patterns=False))
    return exited.model_copy(update={"stdout": _without_local_paths(printed, launch)})


async def _converse(chat: Chat, launch_spec: LaunchSpec) -> None:
    assert launch_spec.converse, "admission gives a chat agent only an app's cases"
    async with chat.open() as ask:
        await launch_spec.converse(ask)


async def _last_words(process: Process | SandboxedProcess) -> None:
    """Wait until a program has exited, and a moment more for what it printed to be read."""
    await process.exited.wait()
    await asyncio.sleep(_LAST_WORDS_SECONDS)


def without_an_answer(exited: Exited, refusal: str | None = None) -> LabError:
    """Return the error for a program that ended without an answer."""
    last = last_error_line(exited.stderr.text)
    if exited.status == NOT_FOUND_STATUS and last.startswith(NOT_FOUND):
        reason = f"The agent cannot start: {last.removeprefix(NOT_FOUND)}."
        return BadInput(CANNOT_START, reason, "Correct `python` in its file.")
    ending = f"exited with status {exited.status}"
    if exited.status and exited.status < 0:
        ending = f"was ended by a signal ({signal.strsignal(-exited.status)})"
    if refusal:
        return AgentFailure(
            "no_answer", f"The agent {ending} after its answer was refused: {refusal}"
        )
    said = f" Its last words on stderr: {quotable(last)}" if last else ""
    return AgentFailure("no_answer", f"The agent {ending} and gave no answer.{said}")


def _inputs_for(
    agent: Agent, launch_spec: LaunchSpec, meter: ProcessMeter
) -> AbstractAsyncContextManager[ProcessInputs]:
    if agent.definition.browser:
        return app_inputs(agent, launch_spec, meter)
    return nullcontext(launch_spec.as_inputs)


@asynccontextmanager
async def _running(
    launch: Launch | SandboxSpec,
    stdin: bytes | int | None,
    stdout: OutputBuffer,
    stderr: OutputBuffer,
) -> AsyncIterator[Process | SandboxedProcess]:
    if isinstance(launch, SandboxSpec):
        async with sandboxed(launch, stdout, stderr) as inside:
            yield inside
    else:
        with _piped(stdin) as source:
            async with running(launch, stdout, stderr, source) as process:
                yield process


@contextmanager
def _piped(content: bytes | int | None) -> Iterator[int]:
    """Offer `content` on a pipe, so that the reader's child processes cannot read it again."""
    if not isinstance(content, bytes):
        yield subprocess.DEVNULL if content is None else content
        return
    source, sink = os.pipe()

    def write() -> None:
        with suppress(BrokenPipeError), os.fdopen(sink, "wb") as file:
            file.write(content)

    threading.Thread(target=write, daemon=True).start()
    try:
        yield source
    finally:
        os.close(source)


def _variables(launch_spec: LaunchSpec, inputs: ProcessInputs) -> dict[str, str]:
    own = {**inputs.variables, **launch_spec.app_variables, **launch_spec.tap_variables}
    return {**variables(launch_spec.passed), **own}


def _without_local_paths(output: Output, launch: Launch | SandboxSpec) -> Output:
    """Shorten the agent's folder and the home folder in output, since runs are shared."""
    text = output.text
    for folder, short in ((launch.folder, "./"), (launch.variables.get("HOME"), "~/")):
        if folder and len(Path(folder).parts) > 2:
            text = text.replace(f"{folder}/", short)
    return output.model_copy(update={"text": text})
