"""How many runs a plan will make and the most that they can cost, said before any starts."""

from collections import Counter
from collections.abc import Sequence

from agentlab.agents.model.prices import Tokens
from agentlab.agents.model.providers import resolve
from agentlab.agents.tap.routes import routes_of
from agentlab.contracts.agents import Agent
from agentlab.contracts.models import Model
from agentlab.contracts.phrases import counted
from agentlab.contracts.settings import environment
from agentlab.experiments.plan import Plan, Slot, same_version
from agentlab.runs.meter import DEFAULT_COST_USD
from agentlab.runs.narration import dollars


class Forecast(Model):
    """`most_cost_usd` is None where a price is unknown."""

    runs: int
    most_cost_usd: float | None
    sentence: str


def forecast(
    plan: Plan, slots: Sequence[Slot], agents: Sequence[Agent], budget_usd: float | None
) -> Forecast:
    compared = [slot for slot in slots if slot.agent != plan.yardstick]
    runs_of = Counter(slot.agent.sha256 for slot in compared)
    by_hash = {agent.ref.sha256: agent for agent in agents}
    each_run = {digest: _most_for_one_run(by_hash[digest]) for digest in runs_of}
    total = sum((cost or 0) * runs_of[digest] for digest, cost in each_run.items())
    most = None if None in each_run.values() else total

    size = counted(len(compared), "run")
    if len(compared) == plan.compared_runs:
        factors = ((plan.agents, "agent"), (plan.cases, "case"), (plan.seeds, "repeat"))
        size += f" ({', '.join(counted(len(each), noun) for each, noun in factors)})"
    if extra := len(slots) - len(compared):
        size += f", and {counted(extra, 'free one')} of the fixed guess"
    if most is None and budget_usd is None:
        unknown = next(by_hash[digest] for digest, cost in each_run.items() if cost is None)
        whose = (
            f"What {unknown.definition.name} spends"
            if unknown.definition.runs_code
            else "A model's price"
        )
        cost = f"{whose} is unknown, so the most that it can cost is too."
    elif most == 0:
        cost = "It costs nothing."
    elif budget_usd is not None and (most is None or budget_usd < most):
        most, cost = budget_usd, f"It stops at the budget of {dollars(budget_usd)}."
    else:
        cost = f"By the agents' own limits it can cost at most about {dollars(most)}."
    twins = filter(None, (same_version(plan.agents[0], each) for each in plan.agents[1:]))
    sentence = " ".join([f"{size}.", cost, *twins])
    return Forecast(runs=len(compared), most_cost_usd=most, sentence=sentence)


def _most_for_one_run(agent: Agent) -> float | None:
    """The lower of its two limits. The call that crosses one may go a little past it."""
    definition, limits = agent.definition, agent.definition.limits.with_defaults()
    by_cost = DEFAULT_COST_USD if limits.cost_usd is None else limits.cost_usd
    if definition.runs_code:
        extractor = definition.extractor
        own = _most_for_a_program(agent, by_cost)
        reading = _most_for_one_run(Agent(definition=extractor)) if extractor else 0
        return None if own is None or reading is None else own + reading
    if definition.model is None:
        return 0
    tariff = resolve(definition, environment()).tariff
    assert limits.input_tokens and limits.output_tokens
    by_tokens = tariff.usage(Tokens(limits.input_tokens, limits.output_tokens)).cost_usd
    return None if by_tokens is None else min(by_tokens, by_cost)


def _most_for_a_program(agent: Agent, cost_limit: float) -> float | None:
    """Which model it will call is not known beforehand, so neither is a listed price."""
    definition = agent.definition
    if not routes_of(agent).tapped:
        return 0 if agent.isolated else None
    if definition.price and definition.price.free:
        return 0
    if definition.price and definition.tap:
        return cost_limit
    return definition.limits.cost_usd
