"""Choose where a program runs: in the sandbox, in its own folder, or in a copy of its version."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from agentlab.agents.process.isolation import (
    check_confined_if_blind,
    client_library,
    hidden_from,
    kept_from_agents,
)
from agentlab.agents.process.posting import Handover, Posting
from agentlab.agents.process.program import command_of, is_in_its_folder, program_of
from agentlab.contracts.agents import Agent, Origin
from agentlab.contracts.cancelling import whatever_happens
from agentlab.contracts.meter import FilingMeter
from agentlab.sandbox.cells import Cell
from agentlab.sandbox.copies import SCRATCH_PREFIX, Copy
from agentlab.sandbox.processes import Launch


@asynccontextmanager
async def laid_out(
    agent: Agent,
    posting: Posting,
    handover: Handover,
    variables: dict[str, str],
    meter: FilingMeter,
) -> AsyncIterator[Launch | Cell]:
    """A copy lasts as long as the block. The time that it takes to make is not the agent's."""
    origin = agent.origin
    assert origin, "admission refuses code that has none"
    folder, command = Path(origin.folder), command_of(agent.definition, posting.task)

    def choose(stack: ExitStack) -> Launch | Cell:
        if agent.isolated:
            return _in_the_sandbox(agent, folder, command, variables, posting)
        check_confined_if_blind(agent)
        hidden = hidden_from(agent, folder, posting.private)
        launch = Launch(command, folder, variables, handover.mark, handover.scratch, hidden)
        if is_in_its_folder(agent, folder):
            return launch
        scratch = tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=handover.scratch, ignore_cleanup_errors=True
        )
        return _in_a_copy(agent, origin, launch, Path(stack.enter_context(scratch)).resolve())

    with ExitStack() as stack:
        with meter.clock_stopped():
            launch = await whatever_happens(asyncio.to_thread(choose, stack))
        yield launch


def _in_the_sandbox(
    agent: Agent, folder: Path, command: list[str], variables: dict[str, str], posting: Posting
) -> Cell:
    port, hidden = urlsplit(posting.url).port, kept_from_agents(posting.hidden)
    assert port, "a worker's address names its port"
    imports = program_of(agent.definition, folder).python_path(agent.files, folder)
    library = client_library()
    return Cell(command, folder, agent.files, variables, port, hidden, library, python_path=imports)


def _in_a_copy(agent: Agent, origin: Origin, launch: Launch, root: Path) -> Launch:
    """PYTHONPATH puts the copy's packages before an install that leads to today's."""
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
