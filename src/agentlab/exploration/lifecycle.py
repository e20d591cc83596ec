"""Start and resume an exploration, and follow it to its end."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agentlab.cases.catalogue import cases_named
from agentlab.cases.suites import load_suite
from agentlab.core.agents import Agent
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.phrases import counted
from agentlab.experiments.foreground import Update, run_experiment
from agentlab.experiments.lifecycle import (
    Admitted,
    frozen_case,
    lock_idle_experiment,
    require_runnable,
    require_same_evaluators,
    save_draft,
)
from agentlab.experiments.plan import (
    MAX_RUNS,
    EarlierFinding,
    Forecast,
    SearchPlan,
    draft_plan,
    most_for_a_cases_models,
    most_for_one_run,
    source_of,
)
from agentlab.experiments.saved import Progress, read_experiment
from agentlab.exploration.report import ExplorationReport, load_exploration, saved_explorations
from agentlab.exploration.saved import ExploreSpec, RunReader, steering_job
from agentlab.reports.narration import dollars
from agentlab.runner.budget import reopen
from agentlab.runner.jobs import enqueue
from agentlab.runner.repeated_faults import Fault
from agentlab.runner.shared_servers import refuse_shared_state
from agentlab.store.files import get_agent
from agentlab.store.lab import Lab
from agentlab.store.records import new_id
from agentlab.worlds.abilities import drives_apps

DEFAULT_DEPTH = 2
DEFAULT_FAULTED_RUNS = 300
"""The runs that an exploration may make beyond one for each task, unless it is told a limit."""
DEFAULT_BUDGET_USD = 5.0

OnUpdate = Callable[[Admitted | ExplorationReport | Fault], None]


@dataclass(frozen=True)
class Request:
    """What to explore. `name` is the agent as it was asked for."""

    name: str
    agent: Agent
    cases: Sequence[Case]
    source: str
    depth: int = DEFAULT_DEPTH
    max_runs: int | None = None
    max_cost_usd: float | None = None
    seed: int = 0
    concurrency: int = 8
    stale_reads: bool = False

    @property
    def run_limit(self) -> int:
        return min(self.max_runs or len(self.cases) + DEFAULT_FAULTED_RUNS, MAX_RUNS)


def cases_to_explore(named: Sequence[str], suite: str | None) -> tuple[str, list[Case]]:
    """Load the cases that were asked for, after a phrase that names them."""
    if bool(named) == bool(suite):
        raise BadInput(
            "usage",
            "Name either cases or a suite.",
            "`agentlab case list` shows them, and `agentlab init` writes one for your project.",
        )
    cases = load_suite(suite) if suite else cases_named(named)
    return suite or source_of(named, cases), cases


def check_request(lab: Lab, request: Request) -> Forecast:
    """Refuse whatever is sure to fail, and say what the rest may take. It changes nothing."""
    for case in request.cases:
        if drives_apps(case):
            raise BadInput("wrong_kind", f"{case.id} drives a browser, and has no calls to fail.")
    refuse_shared_state((case, 2) for case in request.cases)
    require_runnable(lab, [request.agent], request.cases, request.max_cost_usd)
    return _forecast(request.agent, request.cases, request.run_limit, request.max_cost_usd)


def start_exploration(
    lab: Lab, request: Request, *, worker: int | None = None, experiment_id: str | None = None
) -> Admitted:
    """Save an exploration and queue its job. Repeating an `experiment_id` starts nothing."""
    admitted = Admitted(experiment_id or new_id(), check_request(lab, request))
    draft = draft_plan(
        [(request.name, request.agent)], request.cases, source=request.source, repeats=1
    )
    earlier = _earlier_findings(lab, request, admitted.id)
    search = SearchPlan(depth=request.depth, stale_reads=request.stale_reads, earlier=earlier)
    plan = draft.plan.model_copy(
        update={"search": search, "yardstick": None, "seeds": [request.seed]}
    )
    spec = ExploreSpec(
        title=f"{plan.agents[0].label} on {plan.source}",
        origin=request.agent.origin,
        read_from={case.file_id: case.read_from for case in request.cases},
        max_runs=request.run_limit,
        known_cost_limit_usd=DEFAULT_BUDGET_USD if request.max_cost_usd is None else None,
        concurrency=request.concurrency,
    )
    with lab.database.transaction() as connection:
        draft = replace(draft, plan=plan, agents=[request.agent])
        if save_draft(connection, admitted.id, draft, request.max_cost_usd):
            enqueue(connection, "explore", None, spec, worker=worker, experiment_id=admitted.id)
    return admitted


def resume_exploration(
    lab: Lab,
    experiment_id: str,
    *,
    max_runs: int | None = None,
    max_cost_usd: float | None = None,
    concurrency: int | None = None,
    worker: int | None = None,
) -> Admitted:
    """Go on from the runs so far. A limit that is given replaces the old one, as a total."""
    with lab.database.transaction() as connection:
        lock_idle_experiment(connection, experiment_id, worker)
        saved, job = (
            read_experiment(connection, experiment_id),
            steering_job(connection, experiment_id),
        )
        if job is None:
            raise BadInput(
                "foreign_code",
                "That exploration was imported, and would run code that came with it.",
                "Check its agent and cases out, read them, and explore those.",
            )
        budget = saved.max_cost_usd if max_cost_usd is None else max_cost_usd
        changed = {"max_runs": max_runs, "concurrency": concurrency}
        spec = ExploreSpec.model_validate(job.spec).model_copy(
            update={name: value for name, value in changed.items() if value}
            | ({} if budget is None else {"known_cost_limit_usd": None})
        )
        agent = get_agent(connection, saved.plan.agents[0].sha256)
        agent = agent.model_copy(update={"origin": spec.origin})
        cases = [frozen_case(connection, each.sha256) for each in saved.plan.cases]
        require_same_evaluators(saved.plan, cases)
        require_runnable(lab, [agent], [_in_its_folder(case, spec) for case in cases], budget)
        reopen(connection, experiment_id, budget)
        enqueue(connection, "explore", None, spec, worker=worker, experiment_id=experiment_id)
    return Admitted(experiment_id, _forecast(agent, cases, spec.max_runs, budget))


async def run_exploration(
    lab: Lab,
    begin: Callable[[int], Admitted],
    *,
    concurrency: int,
    stop: asyncio.Event,
    on_update: OnUpdate,
) -> str:
    """Run an exploration on a worker in this process, and return its ID once it has ended."""
    follow = following(lab, on_update)
    return await run_experiment(lab, begin, concurrency=concurrency, stop=stop, on_update=follow)


def following(lab: Lab, on_update: OnUpdate, experiment_id: str = "") -> Callable[[Update], None]:
    """Turn an experiment's counts into the exploration's report so far."""
    reader = RunReader(lab, experiment_id)

    def follow(update: Update) -> None:
        if isinstance(update, Admitted):
            reader.experiment_id = update.id
        if isinstance(update, Progress):
            on_update(load_exploration(lab, reader.experiment_id, reader))
        else:
            on_update(update)

    return follow


def _in_its_folder(case: Case, spec: ExploreSpec) -> Case:
    folders = [Path(own).parent for own in spec.read_from[case.file_id][:1]]
    return case.model_copy(update={"folder": next(filter(Path.is_dir, folders), None)})


def _earlier_findings(lab: Lab, request: Request, own_id: str) -> list[EarlierFinding]:
    """List what the last exploration of this agent left open on any of these cases' files."""
    files = {case.file_id for case in request.cases}

    def is_on_them(names: Sequence[str]) -> bool:
        return any(name.partition("/")[0] in files for name in names)

    with lab.database.reading() as connection:
        for saved in saved_explorations(connection):
            if saved.id == own_id and saved.plan.search:
                return saved.plan.search.earlier
            same_agent = saved.plan.agents[0].name == request.agent.definition.name
            if same_agent and is_on_them([case.id for case in saved.plan.cases]):
                last = load_exploration(lab, saved.id)
                found = [
                    EarlierFinding.model_validate(
                        each.model_dump(include={*EarlierFinding.model_fields})
                    )
                    for each in last.findings
                ]
                return [each for each in (*found, *last.not_retried) if is_on_them(each.cases)]
    return []


def _forecast(agent: Agent, cases: Sequence[Case], runs: int, budget: float | None) -> Forecast:
    size = f"{counted(len(cases), 'task')}, in at most {counted(runs, 'run')}."
    if most_for_one_run(agent) == 0 and all(most_for_a_cases_models(case) == 0 for case in cases):
        return Forecast(runs=runs, most_cost_usd=0, sentence=f"{size} It costs nothing.")
    if budget is not None:
        cost = f"It stops at the budget of {dollars(budget)}."
    else:
        cost = (
            f"It stops before it has spent {dollars(DEFAULT_BUDGET_USD)} on model calls whose "
            "price is known. Others are bounded by the runs alone."
        )
    return Forecast(runs=runs, most_cost_usd=budget, sentence=f"{size} {cost}")
