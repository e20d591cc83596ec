"""Test the checks of cases: the reference must pass each one, and every control must fail."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentlab.agents.browser.chromium import NO_CHROMIUM
from agentlab.catalogue.agents import find_agent, program, scripted
from agentlab.core.agents import Agent
from agentlab.core.cases import Case
from agentlab.core.errors import MISTAKES_IN_FILES, BadInput, LabError
from agentlab.core.events import Via
from agentlab.core.models import Model
from agentlab.core.settings import Settings, bundled
from agentlab.core.worlds import Rehearses
from agentlab.process.sandbox.choice import NO_SANDBOX
from agentlab.runner.admission import check_case, require_same_case_version
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import Job, get_job
from agentlab.runner.shared_servers import refuse_shared_state
from agentlab.runner.worker import open_worker
from agentlab.store.lab import Lab
from agentlab.store.runs import delete_run
from agentlab.store.saved_run import load_run
from agentlab.worlds.abilities import is_solvable
from agentlab.worlds.registry import world_of
from agentlab.worlds.rule_based import PROGRAMS

_CONCURRENCY = 6
_BATCH = 40


class Attempt(Model):
    """One agent's run on a case. The run and `run_id` are kept only if its verdict was wrong."""

    agent: str
    seed: int
    expected: str
    verdict: str
    reason: str
    ok: bool
    run_id: str | None


@dataclass(frozen=True)
class _Candidate:
    name: str
    agent: Agent
    expected: str


def missing_requirements(cases: Sequence[Case], settings: Settings) -> dict[str, BadInput]:
    """Return, by case, the extra, sandbox or browser that it needs and this machine lacks."""
    lacking = {}
    for case in cases:
        try:
            world_of(case).check_available(case, settings)
        except BadInput as error:
            if error.code not in ("missing_extra", NO_SANDBOX, NO_CHROMIUM):
                raise
            lacking[case.id] = error
    return lacking


async def check_cases(
    lab: Lab,
    cases: Sequence[Case],
    stop: asyncio.Event,
    *,
    seeds: int = 1,
    via: Via = "http",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, list[Attempt]]:
    """Run every case's agents on each seed from 0. Runs go in batches, so few are ever stored."""
    agents: dict[str, Agent] = {}
    by_case = {case.id: _candidates_for(lab, case, agents) for case in cases}
    refuse_shared_state((case, seeds * len(by_case[case.id])) for case in cases)
    planned = [
        (case, candidate, seed)
        for seed in range(seeds)
        for case in cases
        for candidate in by_case[case.id]
    ]
    attempts: dict[str, list[Attempt]] = {case.id: [] for case in cases}
    async with open_worker(lab, shared=False) as worker:
        for start in range(0, len(planned), _BATCH):
            batch = planned[start : start + _BATCH]
            jobs = [
                enqueue_run(
                    lab,
                    case,
                    candidate.agent,
                    seed=seed,
                    worker=worker.number,
                    via=via,
                    rehearsal=True,
                )
                for case, candidate, seed in batch
            ]
            await worker.work(concurrency=_CONCURRENCY, stop=stop)
            if stop.is_set():
                with lab.database.transaction() as connection:
                    for job in jobs:
                        delete_run(connection, job.run_id)
                raise LabError("cancelled", "Cancelled before every case was checked.")
            for (case, candidate, seed), job in zip(batch, jobs, strict=True):
                attempts[case.id].append(_attempt(lab, candidate, seed, job))
            progress(start + len(batch), len(planned))
    return attempts


def _candidates_for(lab: Lab, case: Case, agents: dict[str, Agent]) -> list[_Candidate]:
    """List the agents that the world derives, then those the case names. `agents` is a cache."""
    candidates: list[_Candidate] = []
    named = [(case.reference, "pass"), *((name, "fail") for name in case.controls)]
    world = world_of(case)
    if isinstance(world, Rehearses) and (rehearsal := world.rehearsal(case, lab.settings)):
        scripts = [(rehearsal.right, "pass"), *((each, "fail") for each in rehearsal.wrong)]
        candidates = [_Candidate(each.name, scripted(each), expected) for each, expected in scripts]
        named = named[1:] if case.reference == "reference" else named
    else:
        _require_controls(case)
    for name, expected in named:
        if name in PROGRAMS and case.folder and case.folder.is_relative_to(bundled("scenarios")):
            agent = program(name)  # A bundled case ignores an agent of that name in ./agents.
        else:
            agent = agents[name] = agents.get(name) or _free_agent(name, case)
        candidates.append(_Candidate(name, agent, expected))
    check_case(case, [candidate.agent for candidate in candidates], lab.settings)
    require_same_case_version(lab, case)
    return candidates


def _require_controls(case: Case) -> None:
    if not is_solvable(case) and _is_bundled(case.reference):
        raise BadInput(
            "invalid_case",
            f"No bundled program knows the tools of {case.id}, so it needs its own reference.",
            "Set `reference` and `controls` to agents in ./agents that must pass and fail it.",
        )
    if not case.controls or case.reference in case.controls:
        raise _needs_controls(
            case, f"Case {case.id} must list wrong controls that its check rejects."
        )


def _is_bundled(name: str) -> bool:
    return name in PROGRAMS and find_agent(name).origin is None


def _free_agent(name: str, case: Case) -> Agent:
    try:
        agent = find_agent(name)
    except BadInput as error:
        raise _needs_controls(
            case, f"Case {case.id} names {name[:80]!r}. {error.message}"
        ) from None
    if agent.definition.model or agent.definition.tap or agent.definition.extract:
        raise _needs_controls(case, f"{name} calls a model, and checking {case.id} must be free.")
    return agent


def _needs_controls(case: Case, problem: str) -> BadInput:
    wrong = ", ".join(name for name in PROGRAMS if name != "reference")
    choices = f", or some of: {wrong}" if is_solvable(case) else ""
    return BadInput("invalid_case", problem, f"Set `controls` to programs in ./agents{choices}.")


def _attempt(lab: Lab, candidate: _Candidate, seed: int, job: Job) -> Attempt:
    agent, expected = candidate.name, candidate.expected
    try:
        run = load_run(lab, job.run_id)
    except BadInput:
        with lab.database.reading() as connection:
            error = get_job(connection, job.id).error
        if error and error.code in MISTAKES_IN_FILES:
            raise BadInput(error.code, error.message) from None
        reason = error.message if error else "It never started."
        return Attempt(
            agent=agent,
            seed=seed,
            expected=expected,
            verdict="not_assessed",
            reason=reason,
            ok=False,
            run_id=None,
        )
    ok = run.verdict == expected
    if ok:
        with lab.database.transaction() as connection:
            delete_run(connection, job.run_id)
    return Attempt(
        agent=agent,
        seed=seed,
        expected=expected,
        verdict=run.verdict,
        reason=run.result.judgement.reason if run.result else run.integrity.reason,
        ok=ok,
        run_id=None if ok else job.run_id,
    )
