"""Make a model agent or a rule-based one ready to work, before its clock starts."""

from collections.abc import Awaitable, Callable

from agentlab.agents.model_agent import run_model_agent
from agentlab.agents.rule_based import SCRIPT_FILE, SCRIPTED, follow
from agentlab.agents.toolbox import Toolbox
from agentlab.catalogue.agents import program, scripted
from agentlab.core.agents import Agent
from agentlab.core.errors import HarnessFault
from agentlab.core.scripts import Script
from agentlab.core.settings import environment
from agentlab.llm.meter import Meter
from agentlab.llm.providers import resolve
from agentlab.llm.warming import warm
from agentlab.worlds.rule_based import PROGRAMS, run_program, submit

Work = Callable[[Toolbox, Meter], Awaitable[None]]


def is_current_program(agent: Agent) -> bool:
    """Return whether a rule-based agent is this release's version, the only one that can run."""
    name = agent.definition.program or ""
    if script := _script_of(agent):
        return scripted(script).ref == agent.ref
    return name in PROGRAMS and program(name).ref == agent.ref


async def prepare(agent: Agent) -> Work:
    definition = agent.definition
    if definition.model:
        endpoint = resolve(definition, environment())
        await warm(endpoint)
        return lambda toolbox, meter: run_model_agent(agent, endpoint, toolbox, meter)
    name = definition.program or ""
    if not is_current_program(agent):
        raise HarnessFault("agent_changed", f"This worker has another version of {name}.")
    if script := _script_of(agent):
        return lambda toolbox, _meter: _run_script(script, toolbox)
    return lambda toolbox, meter: run_program(name, toolbox, meter)


def _script_of(agent: Agent) -> Script | None:
    if agent.definition.program != SCRIPTED:
        return None
    try:
        return Script.model_validate_json(agent.files.get(SCRIPT_FILE, ""))
    except ValueError:
        return None


async def _run_script(script: Script, toolbox: Toolbox) -> None:
    await submit(await follow(script, toolbox), toolbox)
