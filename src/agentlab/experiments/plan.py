"""An experiment's plan, frozen before anything runs: which agent meets which case on which seed."""

import operator
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from agentlab.agents.catalogue import INVESTIGATOR, program
from agentlab.agents.tap.routes import routes_of
from agentlab.contracts.agents import Agent, AgentRef
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model
from agentlab.runs.judge import evaluators
from agentlab.runs.versions import version_in

DEFAULT_REPEATS = 5
MAX_RUNS = 100_000


class PlannedAgent(AgentRef):
    """`label` tells apart two versions of one name."""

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


@dataclass(frozen=True)
class Slot:
    """One run that the plan calls for."""

    agent: PlannedAgent
    case: PlannedCase
    repeat: int
    seed: int


class Plan(Model):
    """`yardstick` is the fixed guess. It meets each case once, and is compared with nobody."""

    source: str
    agents: list[PlannedAgent] = Field(min_length=1)
    cases: list[PlannedCase] = Field(min_length=1)
    seeds: list[int] = Field(min_length=1)
    yardstick: PlannedAgent | None

    @cached_property
    def slots(self) -> list[Slot]:
        """In running order. Saved attempts name a slot by position, so this order never changes.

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

    def is_yardstick(self, slot_number: int) -> bool:
        return slot_number >= self.compared_runs

    @property
    def compared_runs(self) -> int:
        return len(self.agents) * len(self.cases) * len(self.seeds)


@dataclass(frozen=True)
class Draft:
    """A plan, with the agents and cases whose hashes it holds."""

    plan: Plan
    agents: Sequence[Agent]
    cases: Sequence[Case]


def draft_plan(
    agents: Sequence[tuple[str, Agent]],
    cases: Sequence[Case],
    *,
    source: str,
    repeats: int | None = None,
    seed: int = 0,
) -> Draft:
    """Each agent comes with the name that it was asked for by. The first is the baseline."""
    repeats = repeats or DEFAULT_REPEATS
    if (runs := len(agents) * len(cases) * repeats) > MAX_RUNS:
        raise BadInput(
            "too_large",
            f"That is {runs:,} runs, and an experiment may have {MAX_RUNS:,}.",
            "Use fewer repeats, cases or agents.",
        )
    constant = program("constant")
    # Only a `browser` agent may attempt what a `browser` agent does, so no guess can stand by one.
    measured = not any(agent.ref == constant.ref or agent.definition.browser for _, agent in agents)
    entrants = [*agents, *([("constant", constant)] if measured else [])]
    planned = [
        PlannedAgent(
            label=label,
            commit=_commit(agent),
            metered=_is_metered(agent),
            tapped=_may_go_round_its_tap(agent),
            **dict(agent.ref),
        )
        for label, (_, agent) in zip(_labels(entrants), entrants, strict=True)
    ]
    plan = Plan(
        source=source,
        agents=planned[: len(agents)],
        cases=[_planned(case) for case in cases],
        seeds=random.Random(f"repeats {seed}").sample(range(2**31), repeats),
        yardstick=planned[-1] if measured else None,
    )
    return Draft(plan, [agent for _, agent in entrants], cases)


def _is_metered(agent: Agent) -> bool:
    return not agent.definition.runs_code or agent.isolated or _may_go_round_its_tap(agent)


def _may_go_round_its_tap(agent: Agent) -> bool:
    routes = routes_of(agent)
    return bool(routes.tapped) and not (routes.untapped or agent.isolated)


def same_version(one: PlannedAgent, other: PlannedAgent) -> str | None:
    """A sentence that says so, if they are."""
    if one.sha256 != other.sha256:
        return None
    same = f"{one.label} and {other.label} are the same version, {one.sha256[:8]}"
    if one.commit == other.commit:
        return f"{same}, so any difference between them is chance."
    return f"{same}. Only files that the version does not store differ between their commits."


def _commit(agent: Agent) -> str | None:
    return agent.origin.revision if agent.origin and agent.origin.from_commit else None


def _planned(case: Case) -> PlannedCase:
    return PlannedCase(
        id=case.id,
        version=case.version,
        title=case.title,
        sha256=sha256(canonical(case)),
        template=case.template,
        fault_classes=case.fault_classes,
        evaluators=evaluators(case),
    )


def _labels(agents: Sequence[tuple[str, Agent]]) -> list[str]:
    """An agent's own name, then any `@version` asked for, then a number if it is still a twin."""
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
