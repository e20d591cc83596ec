"""Refusing at once what would fail, or overspend, in the middle of a run."""

from pathlib import Path

from agentlab.agents.browser.launch import check_app
from agentlab.agents.process.isolation import check_isolable
from agentlab.agents.process.program import check_program
from agentlab.agents.rule_based import SCRIPTED
from agentlab.catalogue.agents import SAMPLE_APP, is_bundled
from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings, environment
from agentlab.llm.providers import resolve
from agentlab.llm.tap.routes import routes_of
from agentlab.runner.prepare import is_this_program
from agentlab.runner.tamper_guard import check_outside, guarded_folders
from agentlab.worlds.abilities import drives_apps, is_solvable
from agentlab.worlds.registry import world_of
from agentlab.worlds.rule_based import PROGRAMS


def limits_of(agent: Agent, max_cost_usd: float | None) -> Limits:
    limits = agent.definition.limits
    costs = [cost for cost in (limits.cost_usd, max_cost_usd) if cost is not None]
    return limits.model_copy(update={"cost_usd": min(costs, default=None)})


def check_runnable(agent: Agent, max_cost_usd: float | None = None) -> None:
    definition, cost_limit = agent.definition, limits_of(agent, max_cost_usd).cost_usd
    if definition.model:
        _check_model(definition, cost_limit)
    elif definition.runs_code:
        check_program(agent)
        if not is_bundled(agent):  # The sample writes nothing there, and the guard still looks.
            folder = Path(agent.origin.folder if agent.origin else "")
            check_outside(folder, f"{definition.name}'s folder")
        if definition.browser:
            check_app(agent)
        if agent.isolated:
            check_isolable(agent, list(guarded_folders().values()))
        if definition.extractor:
            _check_model(definition.extractor, max_cost_usd)
        routes = routes_of(agent)
        if cost_limit is not None and not (
            agent.isolated or (routes.tapped and not routes.untapped)
        ):
            raise BadInput(
                "price_unknown",
                f"What {definition.name} spends is unknown, so a cost limit cannot be kept.",
                "Add a [tap] to its file, or remove the limit.",
            )
    elif not is_this_program(agent):
        raise BadInput(
            "invalid_agent",
            f"That version of {definition.name} is from another release, and cannot run.",
        )


def check_case(case: Case, agents: list[Agent], settings: Settings) -> None:
    world = world_of(case)
    for agent in agents:
        _check_kind(case, agent.definition)
    world.check_available(case, settings)
    for name in filter(None, (agent.definition.program for agent in agents)):
        if not (is_solvable(case) or name == SCRIPTED or PROGRAMS[name].guesses):
            raise BadInput(
                "no_program",
                f"{name} is rule-based, and cannot solve {case.id}. Choose an agent of your own, "
                "or a model.",
                "Give --agent NAME or --model provider:model.",
            )


def _check_kind(case: Case, definition: AgentDefinition) -> None:
    """Whoever holds the token of a world that drives apps can claim to have seen anything."""
    if drives_apps(case) and not definition.browser:
        raise BadInput(
            "wrong_kind",
            f"{case.id} tests an app through a browser, so only a `browser` agent can attempt it, "
            f"and {definition.name} is not one.",
            f"Run it with --agent {SAMPLE_APP}, or see `agentlab agent new NAME --kind browser`.",
        )
    if definition.browser and not drives_apps(case):
        raise BadInput(
            "wrong_kind",
            f"{definition.name} drives an app, which cannot call the tools of {case.id}.",
            "Run it with --suite workspace.",
        )


def _check_model(definition: AgentDefinition, cost_limit: float | None) -> None:
    endpoint = resolve(definition, environment())
    if cost_limit is not None and not endpoint.priced:
        raise BadInput(
            "price_unknown",
            f"The price of {definition.model} is unknown, so a cost limit cannot be kept.",
            "Add a [price] table to the agent's file, or remove the limit.",
        )
    if cost_limit == 0 and not endpoint.free:
        raise BadInput(
            "invalid_limit",
            f"A cost limit of $0 allows no call to {definition.model}.",
            "Raise the limit, or use a free model.",
        )
