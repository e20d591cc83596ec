"""Refuse a run before it starts if it would fail, overspend, or use a case that has changed."""

import json
from pathlib import Path

from sqlalchemy import exists, func, select

from agentlab.agents.browser.launch import check_app
from agentlab.agents.process.isolation import check_isolable
from agentlab.agents.process.program import check_program
from agentlab.agents.rule_based import SCRIPTED
from agentlab.catalogue.agents import SAMPLE_APP, is_bundled
from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.phrases import listed
from agentlab.core.settings import Settings, environment
from agentlab.core.worlds import HasServices
from agentlab.llm.providers import resolve
from agentlab.llm.tap.routes import routes_of
from agentlab.runner.prepare import is_current_program
from agentlab.runner.tamper_guard import check_outside, guarded_folders
from agentlab.store.files import fetch_files
from agentlab.store.lab import Lab
from agentlab.store.tables import grants, jobs, runs
from agentlab.worlds.abilities import claim_reader, drives_apps, is_solvable
from agentlab.worlds.registry import world_of
from agentlab.worlds.rule_based import PROGRAMS

_EXEMPT = {"title", "suites", "template", "reference", "controls", "code"}
"""Keys that may change within a version. Code has its own, and the rest affect no run."""
_FROM_THE_ROW = {"row", "task", "turns", "stages"}
_REHEARSED, _VARIED = b'"rehearsal":true', b'"varied":true'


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
    elif not is_current_program(agent):
        raise BadInput(
            "invalid_agent",
            f"That version of {definition.name} is from another release, and cannot run.",
        )


def check_case_models(case: Case, max_cost_usd: float | None) -> None:
    if reader := claim_reader(case):
        _check_model(reader, max_cost_usd, "Add `price` to [expect.rules.false_report]")
    if case.user:
        _check_model(case.user.definition, max_cost_usd, "Add `price` to [user]")


def check_case(case: Case, agents: list[Agent], settings: Settings) -> None:
    world = world_of(case)
    for agent in agents:
        _check_kind(case, agent.definition)
        if isinstance(world, HasServices):
            _check_can_reach_services(case, agent)
            for fault in world.faults_for_the_tap(case) if not routes_of(agent).tapped else ():
                raise BadInput(
                    "invalid_fault",
                    f"A fault in {fault.tool[:80]} goes by the model's wire, and "
                    f"{agent.definition.name} is not tapped.",
                    "Name its provider's key or address in its `env`, or aim at METHOD /path.",
                )
        elif agent.definition.chat:
            raise BadInput(
                "wrong_kind", f'An agent with `chat` needs `world = "app"`, unlike {case.id}.'
            )
    world.check_available(case, settings)
    for name in filter(None, (agent.definition.program for agent in agents)):
        if not (is_solvable(case) or name == SCRIPTED or PROGRAMS[name].guesses):
            raise BadInput(
                "no_program",
                f"{name} is rule-based, and cannot solve {case.id}. Choose an agent of your own, "
                "or a model.",
                "Give --agent NAME or --model provider:model.",
            )


def require_same_case_version(lab: Lab, case: Case) -> None:
    """Refuse a case that has changed since its version was run.

    Only a case read from a file can have changed, and only this lab's judged runs count.

    An imported run has no grant, the runs of `case check` are part of drafting, and those of an
    exploration have other faults.
    """
    if case.folder is None:
        return
    apart = jobs.c.spec.contains(_REHEARSED) | jobs.c.spec.contains(_VARIED)
    set_apart = exists().where(jobs.c.run_id == runs.c.id, apart)
    judged = (
        select(runs.c.snapshot_sha256)
        .where(runs.c.case_id == case.id, runs.c.verdict.in_(("pass", "fail")), ~set_apart)
        .where(exists().where(grants.c.trial_id == runs.c.trial_id))
    )
    # The newest run nearly always settles it, and then the others are not read.
    queries = (
        judged.order_by(runs.c.started_at.desc()).limit(1),
        judged.group_by(runs.c.snapshot_sha256).order_by(func.max(runs.c.started_at).desc()),
    )
    used = set()
    with lab.database.reading() as connection:
        for digest in (each for query in queries for each in connection.scalars(query).all()):
            earlier = _case_in(fetch_files(connection, [digest]).get(digest, b""))
            used.add(earlier.version if earlier else 0)
            if earlier and earlier.version == case.version:
                if not (keys := _changed(earlier, case)):
                    return
                raise BadInput(
                    "case_changed",
                    f"Case {case.id} has changed in {listed(keys)} since version {case.version} "
                    f"was run. Raise `version` to {max(used) + 1} in the file that defines it, or "
                    "undo the change.",
                )


def _check_kind(case: Case, definition: AgentDefinition) -> None:
    """Match `browser` agents with the cases that test an app.

    Whoever holds the token of a world that drives apps can claim to have seen anything.
    """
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


def _check_can_reach_services(case: Case, agent: Agent) -> None:
    name = agent.definition.name
    if not agent.definition.runs_code:
        raise BadInput(
            "wrong_kind",
            f"{case.id} tests your own program against its services, and {name} is no program.",
            "Give --agent NAME. `agentlab init` writes the file for one.",
        )
    if case.is_a_conversation and not agent.definition.chat:
        raise BadInput(
            "wrong_kind",
            f"{case.id} is a conversation, and {name} takes only one task.",
            'Say in its file how it talks, as in chat = "stdio".',
        )
    if agent.isolated:
        raise BadInput(
            "wrong_kind",
            f"{name} runs in the sandbox, from which the services of {case.id} cannot be reached.",
            "Leave out `isolate`, or validate a repair with --unisolated.",
        )


def _check_model(
    definition: AgentDefinition,
    cost_limit: float | None,
    how_to_price: str = "Add a [price] table to the agent's file",
) -> None:
    endpoint = resolve(definition, environment())
    if cost_limit is not None and not endpoint.priced:
        raise BadInput(
            "price_unknown",
            f"The price of {definition.model} is unknown, so a cost limit cannot be kept.",
            f"{how_to_price}, or remove the limit.",
        )
    if cost_limit == 0 and not endpoint.free:
        raise BadInput(
            "invalid_limit",
            f"A cost limit of $0 allows no call to {definition.model}.",
            "Raise the limit, or use a free model.",
        )


def _case_in(snapshot: bytes) -> Case | None:
    """Read a snapshot's case. Return None if it is damaged, which its run's seal reports."""
    try:
        return Case.model_validate(json.loads(snapshot)["case"])
    except (ValueError, KeyError, TypeError):
        return None


def _changed(earlier: Case, case: Case) -> list[str]:
    # An edited row is a new case under the same ID. Its hash keeps it apart from the old one.
    exempt = _EXEMPT if canonical(earlier.row) == canonical(case.row) else _EXEMPT | _FROM_THE_ROW
    before: Json = earlier.model_dump(exclude=exempt)
    now: Json = case.model_dump(exclude=exempt)
    keys = now | before
    return [f"`{key}`" for key in keys if canonical(now.get(key)) != canonical(before.get(key))]
