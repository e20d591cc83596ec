"""Start, resume and cancel an experiment. Its runs are ordinary jobs."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from agentlab.cases.catalogue import read_catalogue
from agentlab.core.agents import Agent, Origin
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.results import Ending, RunError
from agentlab.experiments.plan import Draft, Forecast, Plan, Slot, forecast
from agentlab.experiments.report import report_experiment
from agentlab.experiments.saved import (
    SavedExperiment,
    lock_experiment,
    progress_of,
    read_experiment,
)
from agentlab.experiments.stopping import SETTLED
from agentlab.runner.admission import (
    check_case,
    check_case_models,
    check_runnable,
    require_same_case_version,
)
from agentlab.runner.budget import halt, reopen
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import ACTIVE, RunSpec, enqueue, enqueue_runs, settle
from agentlab.runner.judge import evaluators
from agentlab.runner.prepare import is_current_program
from agentlab.runner.shared_servers import refuse_shared_state
from agentlab.store.files import get_agent, get_file, put_agents
from agentlab.store.lab import Lab
from agentlab.store.records import new_id
from agentlab.store.tables import attempts, experiments, jobs
from agentlab.worlds.abilities import runs_code

_CANCELLED = RunError(code="cancelled", message="The experiment was cancelled.", blame="nobody")
_NO_WORKER = Ending.stopped("interrupted", "No worker was running to take it.")


@dataclass(frozen=True)
class Admitted:
    id: str
    forecast: Forecast


@dataclass(frozen=True)
class _OnDisk:
    """Where agents were read, by label, and cases, by ID. A plan is exported, so has no path."""

    origins: Mapping[str, Origin | None]
    cases: Mapping[str, tuple[str, ...]]


def check_draft(lab: Lab, draft: Draft, max_cost_usd: float | None) -> Forecast:
    """Refuse whatever is sure to fail, and say what the rest will take. It changes nothing."""
    require_runnable(lab, draft.agents, draft.cases, max_cost_usd)
    runs_of_each = len(draft.plan.agents) * len(draft.plan.seeds)
    refuse_shared_state((case, runs_of_each) for case in draft.cases)
    for case in draft.cases:
        require_same_case_version(lab, case)
    return forecast(draft.plan, draft.plan.slots, draft.agents, max_cost_usd, draft.cases)


def start_experiment(
    lab: Lab,
    draft: Draft,
    *,
    max_cost_usd: float | None = None,
    worker: int | None = None,
    experiment_id: str | None = None,
    holdout_of: str | None = None,
) -> Admitted:
    """Save an experiment and queue its runs. Repeating an `experiment_id` starts nothing."""
    admitted = Admitted(experiment_id or new_id(), check_draft(lab, draft, max_cost_usd))
    with lab.database.transaction() as connection:
        if not save_draft(connection, admitted.id, draft, max_cost_usd, holdout_of):
            return admitted
        labels = [each.label for each in draft.plan.agents]
        origins = {label: agent.origin for label, agent in zip(labels, draft.agents, strict=False)}
        plan = draft.plan
        first = plan.runs_in(plan.stop.looks[0]) if plan.stop else plan.compared_runs
        numbers = [*range(first), *range(plan.compared_runs, len(plan.slots))]
        on_disk = _OnDisk(origins, {case.id: case.read_from for case in draft.cases})
        _queue(connection, admitted.id, draft.plan, on_disk, numbers, 1, worker)
        _queue_its_looks(connection, admitted.id, plan, worker)
    return admitted


def save_draft(
    connection: Connection,
    experiment_id: str,
    draft: Draft,
    max_cost_usd: float | None,
    holdout_of: str | None = None,
) -> bool:
    """Save a plan with its agents and cases. Return False if it was saved under that ID before."""
    plan = canonical(draft.plan)
    row = {"id": experiment_id, "plan": plan, "max_cost_usd": max_cost_usd}
    new = insert(experiments).values({**row, "created_at": func.now(), "holdout_of": holdout_of})
    if connection.scalar(new.on_conflict_do_nothing().returning(experiments.c.id)) is None:
        earlier = read_experiment(connection, experiment_id)
        if (canonical(earlier.plan), earlier.max_cost_usd) != (plan, max_cost_usd):
            raise BadInput("conflict", "That requestId was used for another experiment.")
        return False
    put_agents(connection, draft.agents, beside=map(canonical, draft.cases))
    return True


def resume_experiment(
    lab: Lab, experiment_id: str, *, max_cost_usd: float | None = None, worker: int | None = None
) -> Admitted:
    """Queue what has no judged run, from the frozen plan. `max_cost_usd` replaces the budget.

    With a `worker`, that includes jobs that have been waiting with no worker left to take them.
    """
    with lab.database.transaction() as connection:
        lock_idle_experiment(connection, experiment_id, worker)
        saved = read_experiment(connection, experiment_id)
        saved.require_fixed_plan()
        budget = saved.max_cost_usd if max_cost_usd is None else max_cost_usd
        numbers = _to_run(connection, saved)
        slots = [saved.plan.slots[number] for number in numbers]
        on_disk = _on_disk(connection, saved)
        origins = on_disk.origins
        agents = [
            get_agent(connection, each.sha256).model_copy(
                update={"origin": origins.get(each.label)}
            )
            for each in {slot.agent for slot in slots}
        ]
        cases = [frozen_case(connection, each) for each in {slot.case.sha256 for slot in slots}]
        if not origins and any(case.code or runs_code(case) for case in cases):
            raise BadInput(
                "foreign_code",
                "That experiment was imported, and its cases name code or servers of their own.",
                "Check the cases out, read them, and start a new experiment.",
            )
        require_same_evaluators(saved.plan, cases)  # Only now, since it loads the cases' code.
        require_runnable(lab, agents, _in_their_folders(cases, on_disk), budget)
        reopen(connection, experiment_id, budget)
        if saved.plan.stop:
            needed = report_experiment(lab, experiment_id, rows_only=True).runs_needed
            numbers = [n for n in numbers if n < needed or saved.plan.is_fixed_guess(n)]
        _queue_its_looks(connection, experiment_id, saved.plan, worker)
        _queue(
            connection, experiment_id, saved.plan, on_disk, numbers, saved.last_round + 1, worker
        )
    return Admitted(experiment_id, forecast(saved.plan, slots, agents, budget, cases))


def queue_next_look(
    connection: Connection, lab: Lab, experiment_id: str, worker: int | None
) -> bool:
    """Take a look at a comparison that has no run under way. Return whether it goes on."""
    report = report_experiment(lab, experiment_id, rows_only=True)
    lock_experiment(connection, experiment_id)
    saved = read_experiment(connection, experiment_id)
    if report.stopped_early:
        halt(
            connection,
            experiment_id,
            RunError(code=SETTLED, message="It has its answer.", blame="nobody"),
        )
    numbers = [number for number in range(report.runs_needed) if number not in saved.slot_runs]
    if saved.halted or not numbers:
        return False
    on_disk = _on_disk(connection, saved)
    _queue(connection, experiment_id, saved.plan, on_disk, numbers, saved.last_round, worker)
    return True


def _queue_its_looks(
    connection: Connection, experiment_id: str, plan: Plan, worker: int | None
) -> None:
    if plan.stop:
        enqueue(connection, "look", None, worker=worker, experiment_id=experiment_id)


async def look_job(context: JobContext) -> None:
    """Steer a comparison that may stop early: wait for its runs, look, and queue the next."""
    lab, job, experiment_id = context.lab, context.job, context.job.experiment_id or ""
    its_runs = (jobs.c.experiment_id == experiment_id, jobs.c.kind == "investigate", ACTIVE)

    def step(connection: Connection) -> bool:
        under_way = connection.scalar(select(jobs.c.id).where(*its_runs).limit(1))
        return bool(under_way) or queue_next_look(connection, lab, experiment_id, job.owner)

    await context.steer(step)


def cancel_experiment(lab: Lab, experiment_id: str) -> bool:
    """Cancel an experiment's jobs, and return False if none was left.

    Finished runs are kept, and running ones save what they have.
    """
    unfinished = (jobs.c.experiment_id == experiment_id) & ACTIVE
    # Two transactions, because a finishing job locks its own row before the experiment's.
    with lab.database.transaction() as connection:
        if connection.scalar(select(jobs.c.id).where(unfinished).limit(1)) is None:
            return False
        halt(connection, experiment_id, _CANCELLED)
    with lab.database.transaction() as connection:
        # In one order, so that two cancellations cannot deadlock.
        locked = select(jobs.c.id).where(unfinished).order_by(jobs.c.id).with_for_update()
        connection.execute(update(jobs).where(jobs.c.id.in_(locked)).values(cancel_requested=True))
    return True


def lock_idle_experiment(connection: Connection, experiment_id: str, worker: int | None) -> None:
    """Lock an experiment to resume it. A `worker` takes over from jobs that nobody would run."""
    lock_experiment(connection, experiment_id)
    if worker is not None and progress_of(connection, experiment_id, None).stalled:
        unowned = (jobs.c.status == "queued") & jobs.c.worker.is_(None)
        waiting = select(jobs.c.id).where(jobs.c.experiment_id == experiment_id, unowned)
        settle(connection, jobs.c.id.in_(waiting.with_for_update(skip_locked=True)), _NO_WORKER)
    if progress_of(connection, experiment_id, None).active:
        raise BadInput(
            "conflict",
            "That experiment still has jobs waiting or running.",
            f"Follow it with `agentlab experiment show {experiment_id[:8]} --wait`, or cancel it "
            "first.",
        )


def _in_their_folders(cases: Sequence[Case], on_disk: _OnDisk) -> list[Case]:
    """Give each frozen case its folder again, since its capture may be beside its file."""
    sources, placed = read_catalogue().sources, []
    for case in cases:
        then = [Path(own).parent for own in on_disk.cases.get(case.id, ())[:1]]
        now = [source.path.parent for source in sources.get(case.file_id, ())]
        folder = next(filter(Path.is_dir, [*then, *now]), None)
        placed.append(case.model_copy(update={"folder": folder}))
    return placed


def _on_disk(connection: Connection, saved: SavedExperiment) -> _OnDisk:
    """Find where agents and cases were read from, in the jobs of the first repeat."""
    plan = saved.plan
    first = (
        select(attempts.c.slot, jobs.c.spec)
        .join(jobs, (jobs.c.run_id == attempts.c.run_id) & (jobs.c.kind == "investigate"))
        .where(attempts.c.experiment_id == saved.id, attempts.c.round == 1)
        .where(attempts.c.slot < len(plan.agents) * len(plan.cases))
    )
    specs = [
        (plan.slots[slot], RunSpec.model_validate(json.loads(spec)))
        for slot, spec in connection.execute(first)
    ]
    return _OnDisk(
        {slot.agent.label: spec.origin for slot, spec in specs},
        {slot.case.id: spec.case_read_from for slot, spec in specs},
    )


def _to_run(connection: Connection, saved: SavedExperiment) -> list[int]:
    """List the slots to run again.

    Cases with the fewest faults come first, so that a broken case cannot hold up the rest.

    Another release's fixed guess cannot run, and the comparison does not need it.
    """
    failures = Counter(
        saved.plan.slots[number].case.id
        for number, slot_runs in saved.slot_runs.items()
        for each in slot_runs
        if each.job_status == "failed" or (each.run and each.run.header.verdict == "harness_fault")
    )
    missing = sorted(saved.missing, key=lambda number: failures[saved.plan.slots[number].case.id])
    guess = saved.plan.yardstick
    if guess is None or is_current_program(get_agent(connection, guess.sha256)):
        return missing
    return [number for number in missing if number < saved.plan.compared_runs]


def require_runnable(
    lab: Lab, agents: Sequence[Agent], cases: Sequence[Case], max_cost_usd: float | None
) -> None:
    for agent in agents:
        check_runnable(agent, max_cost_usd)
    # The rows of one file share their world and setup, so one of them answers for all.
    for case in {case.file_id: case for case in cases}.values():
        check_case(case, list(agents), lab.settings)
        check_case_models(case, max_cost_usd)


def frozen_case(connection: Connection, digest: str) -> Case:
    return Case.model_validate(json.loads(get_file(connection, digest)))


def require_same_evaluators(plan: Plan, cases: Sequence[Case]) -> None:
    planned = {case.id: case.evaluators for case in plan.cases}
    for case in cases:
        if evaluators(case) != planned[case.id]:
            raise BadInput(
                "evaluator_changed",
                f"The checks of {case.id} have changed since this experiment began, and runs "
                "judged by different versions are not compared.",
                "Start a new experiment.",
            )


def _queue(
    connection: Connection,
    experiment_id: str,
    plan: Plan,
    on_disk: _OnDisk,
    numbers: Sequence[int],
    round_number: int,
    worker: int | None,
) -> None:
    if not numbers:
        return
    run_ids = {number: new_id() for number in numbers}
    connection.execute(
        insert(attempts).values(experiment_id=experiment_id, round=round_number),
        [
            {"run_id": run_id, "slot": slot, "yardstick": plan.is_fixed_guess(slot)}
            for slot, run_id in run_ids.items()
        ],
    )
    specs = {run_id: _spec(plan.slots[number], on_disk) for number, run_id in run_ids.items()}
    enqueue_runs(connection, specs, experiment_id=experiment_id, worker=worker)


def _spec(slot: Slot, on_disk: _OnDisk) -> RunSpec:
    return RunSpec(
        title=slot.case.title,
        case_sha256=slot.case.sha256,
        agent=slot.agent.ref,
        seed=slot.seed,
        max_cost_usd=None,
        evaluators=slot.case.evaluators,
        origin=on_disk.origins.get(slot.agent.label),
        case_read_from=on_disk.cases.get(slot.case.id, ()),
    )
