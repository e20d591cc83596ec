"""One attempt by a program: start it, wait for it, end it, and record what it printed."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

from agentlab.agents.browser.handover import app_handover
from agentlab.agents.process.host import NOT_FOUND, NOT_FOUND_STATUS
from agentlab.agents.process.layout import laid_out
from agentlab.agents.process.posting import Handover, Posting
from agentlab.agents.process.program import is_in_its_folder
from agentlab.contracts.agents import Agent
from agentlab.contracts.errors import AgentFailure, BadInput, LabError
from agentlab.contracts.events import Exited, Launched, Noted, Output
from agentlab.contracts.meter import FilingMeter
from agentlab.contracts.redaction import Redactor
from agentlab.sandbox.cells import Cell
from agentlab.sandbox.confinement import Confined, confined
from agentlab.sandbox.output import MAX_BYTES, Kept, last_words, quotable
from agentlab.sandbox.processes import Launch, Process, running
from agentlab.sandbox.starting import CANNOT_START
from agentlab.sandbox.surroundings import variables

MAX_ANSWER_BYTES = 256 * 1024
PARTING_SECONDS = 5
"""How long a program that has answered may take to exit by itself."""


async def attempt(agent: Agent, posting: Posting, meter: FilingMeter) -> Exited:
    """However it ends, cancellation included, its processes are gone and its output is saved."""
    definition, origin = agent.definition, agent.origin
    assert origin, "admission refuses code that has none"
    stdout = Kept(MAX_ANSWER_BYTES if definition.answer == "stdout" else MAX_BYTES)
    stderr, process = Kept(), None
    async with (
        _handed_over(agent, posting, meter) as handover,
        laid_out(agent, posting, handover, _variables(posting, handover), meter) as launch,
    ):
        await meter.record(
            Launched(
                command=list(definition.command or [definition.target or ""]),
                variables=sorted(posting.passed),
                unset_variables=sorted(set(definition.env) - set(posting.passed)),
                from_copy=launch.folder != Path(origin.folder),
                tapped=posting.tap_url is not None,
                isolated=isinstance(launch, Cell),
                confinement="confined" if launch.hidden else "unconfined",
                git_revision=origin.revision,
                git_changes_sha256=origin.changes_sha256,
            )
        )
        try:
            async with _running(launch, handover.stdin, stdout, stderr) as process:
                await _first(process.exited, posting.answered)
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.exited.wait(), PARTING_SECONDS)
        finally:
            if process:
                redactor = handover.redactor()
                out, err = (_placeless(kept.saved(redactor), launch) for kept in (stdout, stderr))
                exited = Exited(status=process.status, stdout=out, stderr=err)
                await meter.record(exited)  # It is saved even if the run is cancelled meanwhile.
    in_place = launch.folder == Path(origin.folder)
    if in_place and not await asyncio.to_thread(is_in_its_folder, agent, launch.folder):
        changed = "The agent's files changed while it ran, so it may have read another version's."
        await meter.record(Noted(code="agent_changed", message=changed))
    # A printed answer is submitted as it was printed, and redacted only when it is saved.
    printed = stdout.saved(Redactor([posting.token], patterns=False))
    return exited.model_copy(update={"stdout": _placeless(printed, launch)})


def without_an_answer(exited: Exited) -> LabError:
    last = last_words(exited.stderr.text)
    if exited.status == NOT_FOUND_STATUS and last.startswith(NOT_FOUND):
        reason = f"The agent cannot start: {last.removeprefix(NOT_FOUND)}."
        return BadInput(CANNOT_START, reason, "Correct `python` in its file.")
    ending = f"exited with status {exited.status}"
    if exited.status and exited.status < 0:
        ending = f"was ended by a signal ({signal.strsignal(-exited.status)})"
    said = f" Its last words on stderr: {quotable(last)}" if last else ""
    return AgentFailure("no_answer", f"The agent {ending} and gave no answer.{said}")


def _handed_over(
    agent: Agent, posting: Posting, meter: FilingMeter
) -> AbstractAsyncContextManager[Handover]:
    if agent.definition.browser:
        return app_handover(agent, posting, meter)
    return nullcontext(posting.in_variables)


@asynccontextmanager
async def _running(
    launch: Launch | Cell, stdin: bytes | None, stdout: Kept, stderr: Kept
) -> AsyncIterator[Process | Confined]:
    if isinstance(launch, Cell):
        async with confined(launch, stdout, stderr) as inside:
            yield inside
    else:
        with _piped(stdin) as source:
            async with running(launch, stdout, stderr, source) as process:
                yield process


@contextmanager
def _piped(content: bytes | None) -> Iterator[int]:
    """What is read from a pipe is gone, so nothing that the reader starts can read it again."""
    if content is None:
        yield subprocess.DEVNULL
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


def _variables(posting: Posting, handover: Handover) -> dict[str, str]:
    return {**variables(posting.passed), **handover.variables, **posting.tap_variables}


def _placeless(output: Output, launch: Launch | Cell) -> Output:
    """A traceback names the agent's folder, and runs are shown and sent to other people."""
    text = output.text
    for folder, short in ((launch.folder, "./"), (launch.variables.get("HOME"), "~/")):
        if folder and len(Path(folder).parts) > 2:
            text = text.replace(f"{folder}/", short)
    return output.model_copy(update={"text": text})


async def _first(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
