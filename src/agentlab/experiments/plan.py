"""Plan an experiment's runs before any starts, and forecast the most that they can cost."""

import operator
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pydantic import Field

from agentlab.catalogue.agents import INVESTIGATOR, program
from agentlab.core.agents import Agent, AgentRef
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted, listed
from agentlab.core.settings import environment
from agentlab.core.worlds import HasServices
from agentlab.experiments.statistics.looks import rounds_to_look_after
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import resolve
from agentlab.llm.tap.routes import routes_of
from agentlab.reports.narration import dollars
from agentlab.runner.agent_versions import version_in
from agentlab.runner.clean_runs import MOST_CLEAN_RUNS, needs_clean_runs
from agentlab.runner.judge import evaluators
from agentlab.runner.meter import DEFAULT_COST_USD
from agentlab.worlds.abilities import claim_reader
from agentlab.worlds.registry import world_of

DEFAULT_REPEATS = 5
MAX_RUNS = 100_000


class PlannedAgent(AgentRef):
    """An agent in a plan. `label` tells apart two versions of one name."""

    label: str
    metered: bool = True
    """False for a program that may call a model where the lab cannot see it."""
    tapped: bool = Field(default=False, exclude_if=operator.not_)
    """True for a program that is metered only in the runs in which it uses its tap."""
    commit: str | None = Field(default=None, exclude_if=operator.not_)
    """The commit that it runs from, where that differs from the working tree."""

    @property
    def ref(self) -> AgentRef:
        return AgentRef(name=self.name, kind=self.kind, sha256=self.sha256)


class PlannedCase(Model):
    id: str
    version: int
    title: str
    sha256: str
    template: str | None
    fault_classes: list[str]
    evaluators: dict[str, int]
    clean_runs: int = Field(default=0, exclude_if=operator.not_)
    """The runs without faults that each agent needs first, unless it has made them before."""


@dataclass(frozen=True)
class Slot:
    """One run that the plan calls for."""

    agent: PlannedAgent
    case: PlannedCase
    repeat: int
    seed: int


class EarlierFinding(Model):
    """What the last exploration of an agent found, for the next to say whether it is still so."""

    id: str
    rule: str
    summary: str
    faults: tuple[Json, ...]
    cases: list[str]


class SearchPlan(Model):
    """Makes an experiment an exploration, whose next runs depend on its results."""

    depth: int
    stale_reads: bool = False
    earlier: list[EarlierFinding] = Field(default_factory=list)


class StopRule(Model):
    """Lets a comparison stop once its question is settled. The gate is part of that question."""

    looks: tuple[int, ...]
    """The repeats that are made by each look."""
    fail_on: Literal["worse", "not-better"] | None = None
    margin: float | None = None


class Plan(Model):
    """Which agent meets which case on which seed.

    `yardstick` is the fixed guess. It meets each case once, and is compared with no agent.
    """

    source: str
    agents: list[PlannedAgent] = Field(min_length=1)
    cases: list[PlannedCase] = Field(min_length=1)
    seeds: list[int] = Field(min_length=1)
    yardstick: PlannedAgent | None
    stop: StopRule | None = Field(default=None, exclude_if=operator.not_)
    search: SearchPlan | None = Field(default=None, exclude_if=operator.not_)

    @cached_property
    def slots(self) -> list[Slot]:
        """The runs in starting order, which never changes: attempts name a slot by position.

        Agents take turns to go first, so that a provider's drift favours none of them.
        """
        slots = []
        for repeat, seed in enumerate(self.seeds):
            for position, case in enumerate(self.cases):
                first = (repeat + position) % len(self.agents)
                turn = self.agents[first:] + self.agents[:first]
                slots += [Slot(agent, case, repeat + 1, seed) for agent in turn]
        if self.yardstick:
            slots += [Slot(self.yardstick, case, 1, self.seeds[0]) for case in self.cases]
        return slots

    def is_fixed_guess(self, slot_number: int) -> bool:
        return self.yardstick is not None and slot_number >= self.compared_runs

    def runs_in(self, repeats: int) -> int:
        return len(self.agents) * len(self.cases) * repeats

    @property
    def compared_runs(self) -> int:
        return self.runs_in(len(self.seeds))


@dataclass(frozen=True)
class Draft:
    """A plan, with the agents and cases whose hashes it holds."""

    plan: Plan
    agents: Sequence[Agent]
    cases: Sequence[Case]


class Forecast(Model):
    """A plan's size and cost. `most_cost_usd` is None where a price is unknown."""

    runs: int
    most_cost_usd: float | None
    sentence: str


def draft_plan(
    agents: Sequence[tuple[str, Agent]],
    cases: Sequence[Case],
    *,
    source: str,
    repeats: int | None = None,
    seed: int = 0,
) -> Draft:
    """Plan an experiment.

    Each agent comes with the name that it was asked for by. The first is the baseline.
    """
    repeats = repeats or DEFAULT_REPEATS
    if (runs := len(agents) * len(cases) * repeats) > MAX_RUNS:
        raise BadInput(
            "too_large",
            f"That is {runs:,} runs, and an experiment may have {MAX_RUNS:,}.",
            "Use fewer repeats, cases or agents.",
        )
    constant = program("constant")
    # The fixed guess can drive no browser, and call none of an app's services.
    measured = not any(agent.ref == constant.ref or agent.definition.browser for _, agent in agents)
    measured = measured and not any(isinstance(world_of(case), HasServices) for case in cases)
    all_agents = [*agents, *([("constant", constant)] if measured else [])]
    planned = [
        PlannedAgent(
            label=label,
            commit=_commit(agent),
            metered=_is_metered(agent),
            tapped=_may_bypass_its_tap(agent),
            **dict(agent.ref),
        )
        for label, (_, agent) in zip(_labels(all_agents), all_agents, strict=True)
    ]
    by_file = {case.file_id: case for case in cases}
    versions = {file_id: evaluators(case) for file_id, case in by_file.items()}
    plan = Plan(
        source=source,
        agents=planned[: len(agents)],
        cases=[_planned(case, versions[case.file_id]) for case in cases],
        seeds=random.Random(f"repeats {seed}").sample(range(2**31), repeats),
        yardstick=planned[-1] if measured else None,
    )
    return Draft(plan, [agent for _, agent in all_agents], cases)


def stopping_early(
    draft: Draft, fail_on: Literal["worse", "not-better"] | None = None, margin: float | None = None
) -> Draft:
    """Let a comparison stop early, unless it is too small for any look but the last."""
    plan = draft.plan
    looks = rounds_to_look_after(len(plan.cases), len(plan.seeds), len(plan.agents) - 1)
    rule = StopRule(looks=looks, fail_on=fail_on, margin=margin) if len(looks) > 1 else None
    return replace(draft, plan=plan.model_copy(update={"stop": rule}))


def source_of(asked: Sequence[str], cases: Sequence[Case]) -> str:
    """Name the cases that were asked for. A row goes by its file's ID unless it was named."""
    return listed(list(dict.fromkeys(c.id if c.id in asked else c.file_id for c in cases)))


def _labels(agents: Sequence[tuple[str, Agent]]) -> list[str]:
    """Label each agent by its name, any `@version` asked for, and a number if that repeats."""
    labels = []
    for asked, agent in agents:
        name, version = agent.definition.name, version_in(asked)
        if version:
            labels.append(f"{name}@{version}")
        else:
            labels.append(agent.definition.model or name if name == INVESTIGATOR else name)
    seen: Counter[str] = Counter()
    for position, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[position] = f"{label} #{seen[label]}"
    return labels


def _planned(case: Case, versions: dict[str, int]) -> PlannedCase:
    return PlannedCase(
        id=case.id,
        version=case.version,
        title=case.title,
        sha256=sha256(canonical(case)),
        template=case.template,
        fault_classes=case.fault_classes,
        evaluators=versions,
        clean_runs=MOST_CLEAN_RUNS if needs_clean_runs(case) else 0,
    )


def _commit(agent: Agent) -> str | None:
    return agent.origin.revision if agent.origin and agent.origin.from_commit else None


def _is_metered(agent: Agent) -> bool:
    return not agent.definition.runs_code or agent.isolated or _may_bypass_its_tap(agent)


def _may_bypass_its_tap(agent: Agent) -> bool:
    routes = routes_of(agent)
    return bool(routes.tapped) and not (routes.untapped or agent.isolated)


def same_version(one: PlannedAgent, other: PlannedAgent) -> str | None:
    """Return a sentence saying that two agents are the same version, if they are."""
    if one.sha256 != other.sha256:
        return None
    same = f"{one.label} and {other.label} are the same version, {one.sha256[:8]}"
    if one.commit == other.commit:
        return f"{same}, so any difference between them is chance."
    return f"{same}. Only files that the version does not store differ between their commits."


def forecast(
    plan: Plan,
    slots: Sequence[Slot],
    agents: Sequence[Agent],
    budget_usd: float | None,
    cases: Sequence[Case] = (),
) -> Forecast:
    compared = [slot for slot in slots if slot.agent != plan.yardstick]
    runs_of = Counter(slot.agent.sha256 for slot in compared)
    clean = {(slot.agent.sha256, slot.case.id): slot.case.clean_runs for slot in compared}
    for (digest, _), count in clean.items():
        runs_of[digest] += count
    by_hash = {agent.ref.sha256: agent for agent in agents}
    each_run = {digest: most_for_one_run(by_hash[digest]) for digest in runs_of}
    total = sum((cost or 0) * runs_of[digest] for digest, cost in each_run.items())
    each_reading = {case.id: most_for_a_cases_models(case) for case in cases}
    total += sum(each_reading.get(slot.case.id) or 0 for slot in compared)
    most = None if None in [*each_run.values(), *each_reading.values()] else total

    size = counted(len(compared), "run")
    if len(compared) == plan.compared_runs:
        factors = ((plan.agents, "agent"), (plan.cases, "case"), (plan.seeds, "repeat"))
        size += f" ({', '.join(counted(len(each), noun) for each, noun in factors)})"
    if extra := len(slots) - len(compared):
        size += f", and {counted(extra, 'free one')} of the fixed guess"
    if any(clean.values()):
        size += f", and up to {sum(clean.values()):,} clean runs to compare them with"
    if most is None and budget_usd is None:
        unknown = [by_hash[digest].definition for digest, cost in each_run.items() if cost is None]
        is_a_program = unknown and unknown[0].runs_code
        whose = f"What {unknown[0].name} spends" if is_a_program else "A model's price"
        cost = f"{whose} is unknown, so the most that it can cost is too."
    elif most == 0:
        cost = "It costs nothing."
    elif budget_usd is not None and (most is None or budget_usd < most):
        most, cost = budget_usd, f"It stops at the budget of {dollars(budget_usd)}."
    else:
        cost = f"By the agents' own limits it can cost at most about {dollars(most)}."
    twins = filter(None, (same_version(plan.agents[0], each) for each in plan.agents[1:]))
    early = ["It stops early if the answer is plain."] if plan.stop else []
    sentence = " ".join([f"{size}.", cost, *early, *twins])
    return Forecast(runs=len(compared), most_cost_usd=most, sentence=sentence)


def most_for_a_cases_models(case: Case) -> float | None:
    """Estimate the most that a case's reader of claims and its simulated user cost in one run."""
    models = filter(None, [claim_reader(case), case.user and case.user.definition])
    costs = [most_for_one_run(Agent(definition=each)) for each in models]
    return None if None in costs else sum(filter(None, costs))


def most_for_one_run(agent: Agent) -> float | None:
    """Estimate a run's highest cost from the lower of its cost and token limits.

    The call that crosses a limit may go a little past it.
    """
    definition, limits = agent.definition, agent.definition.limits.with_defaults()
    by_cost = DEFAULT_COST_USD if limits.cost_usd is None else limits.cost_usd
    if definition.runs_code:
        extractor = definition.extractor
        own = _most_for_a_program(agent, by_cost)
        reading = most_for_one_run(Agent(definition=extractor)) if extractor else 0
        return None if own is None or reading is None else own + reading
    if definition.model is None:
        return 0
    tariff = resolve(definition, environment()).tariff
    assert limits.input_tokens and limits.output_tokens
    by_tokens = tariff.usage(Tokens(limits.input_tokens, limits.output_tokens)).cost_usd
    return None if by_tokens is None else min(by_tokens, by_cost)


def _most_for_a_program(agent: Agent, cost_limit: float) -> float | None:
    """Estimate a program's highest cost. Its model, and so its price, may be unknown."""
    definition = agent.definition
    if not routes_of(agent).tapped:
        return 0 if agent.isolated else None
    if definition.price and definition.price.free:
        return 0
    if definition.price and definition.tap:
        return cost_limit
    return definition.limits.cost_usd
