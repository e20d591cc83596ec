"""Report an experiment: check its runs' seals, and analyse their results."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection, select

from agentlab.core.errors import MISTAKES_IN_FILES, Exit
from agentlab.core.models import Model
from agentlab.core.phrases import counted, listed
from agentlab.core.results import Integrity, Judgement, Result, RunError
from agentlab.experiments.analysis import analyse, total_cost
from agentlab.experiments.plan import Plan, PlannedAgent, Slot, same_version
from agentlab.experiments.results import AgentSummary, Analysis, Attempt, Comparison
from agentlab.experiments.saved import (
    IS_EXPLORATION,
    JUDGED,
    NEWEST_FIRST,
    VISIBLE,
    Progress,
    SavedExperiment,
    SlotRun,
    all_judged,
    experiment_of,
    find_experiment,
    progress_of,
    read_experiment,
)
from agentlab.experiments.stopping import SETTLED, Evidence, Reason, Standing, standing_of
from agentlab.reports.narration import dollars
from agentlab.reports.run import summarise
from agentlab.reports.verify import least_trusted
from agentlab.runner.assessments import Change, changes_in, regrade
from agentlab.store.lab import Lab
from agentlab.store.records import StoredRun, check_record, check_row
from agentlab.store.runs import load_records
from agentlab.store.saved_run import load_run, readable
from agentlab.store.tables import experiments

Status = Literal["running", "completed", "cancelled", "stopped", "incomplete"]
Regrader = Callable[[str], Judgement]

_WHY_STOPPED: dict[Reason, str] = {
    "better": "a gain was plain",
    "worse": "a drop was plain",
    "within_margin": "a drop past the margin was ruled out",
    "new_violation": "a new violation had happened twice",
    "cannot_change": "the runs that were left could not change the answer",
}
_AT_A_TIME = 100
_AT_A_LIMIT = ("limit_reached", "context_overflow")
_MISPLACED = Integrity(status="mismatch", reason="A run is not the one that the plan called for.")


class EarlyStop(Model):
    reasons: list[Reason]
    runs_saved: int
    cost_saved_usd: float | None
    """What those runs would have cost, at the mean of the ones that were made."""

    @property
    def sentence(self) -> str:
        why = listed([_WHY_STOPPED[each] for each in dict.fromkeys(self.reasons)])
        money = f", and about {dollars(self.cost_saved_usd)}" if self.cost_saved_usd else ""
        return (
            f"It stopped early, since {why}. That saved {counted(self.runs_saved, 'run')}{money}."
        )


class ExperimentReport(Analysis):
    """An experiment's analysis and state. `integrity` is that of its least trusted run."""

    id: str
    source: str
    status: Status
    halted: RunError | None
    created_at: str
    seeds: list[int]
    runs_planned: int
    """Agents times cases times repeats. The fixed guess's runs are not counted."""
    runs_made: int
    """How many of those have started. One that was started again counts once."""
    runs_needed: int
    """The runs up to the look that it has reached, or all of them if it cannot stop early."""
    stopped_early: EarlyStop | None = None
    evidence: list[Evidence] = Field(default_factory=list)
    """Each comparison at each look so far."""
    versions: list[PlannedAgent]
    constant: AgentSummary | None
    max_cost_usd: float | None
    progress: Progress
    integrity: Integrity
    resumable: bool = True
    """Whether `resume` has anything to run."""
    tampered_runs: int = 0
    """Runs during which a guarded file changed, whether or not they have been run again."""

    @property
    def title(self) -> str:
        baseline, *candidates = (agent.label for agent in self.versions)
        who = f"{', '.join(candidates)} against {baseline}" if candidates else baseline
        return f"{who} on {self.source}"

    @property
    def tampering(self) -> str | None:
        """A sentence on the runs during which a guarded file changed, if there are any."""
        if not self.tampered_runs:
            return None
        attempts = (a for case in self.cases for score in case.agents for a in score.attempts)
        still = next((each.reason for each in attempts if each.verdict == "tampered"), None)
        runs = counted(self.tampered_runs, "run")
        if still:
            return f"Left unjudged as tampered: {runs}. {still}"
        return f"Run again after a guarded file changed: {runs}."

    @property
    def undecided(self) -> str | None:
        """Say why runs are unjudged, if running them again is no remedy."""
        attempts = (a for case in self.cases for score in case.agents for a in score.attempts)
        reason = next((each.reason for each in attempts if each.verdict == "not_assessed"), None)
        if self.resumable or reason is None:
            return None
        return f"The checks could not decide, so change the case and compare again. {reason}"

    @property
    def trouble(self) -> Exit | None:
        """The exit code, if something keeps these results from being relied on."""
        if self.integrity.broken:
            return Exit.TAMPERED
        if self.complete:
            return Exit.NOT_ASSESSED if self.integrity.status == "unknown_signer" else None
        verdicts = {
            attempt.verdict
            for case in self.cases
            for score in case.agents
            for attempt in score.attempts
        }
        if "tampered" in verdicts:
            return Exit.TAMPERED
        if self.halted and self.halted.code in MISTAKES_IN_FILES:
            return Exit.BAD_INPUT
        ours = "harness_fault" in verdicts or (self.halted and self.halted.blame == "lab")
        return Exit.HARNESS_FAULT if ours else Exit.NOT_ASSESSED


class ExperimentSummary(Model):
    id: str
    source: str
    agents: list[PlannedAgent]
    status: Status
    created_at: str
    progress: Progress


def load_experiment(lab: Lab, name: str, regrader: Regrader | None = None) -> ExperimentReport:
    """Report the experiment of this name. A `regrader` replaces each sealed judgement."""
    with lab.database.reading() as connection:
        experiment_id = find_experiment(connection, name)
    return report_experiment(lab, experiment_id, regrader)


def report_experiment(
    lab: Lab, experiment_id: str, regrader: Regrader | None = None, *, rows_only: bool = False
) -> ExperimentReport:
    """Report an experiment. With `rows_only`, its runs' events are not held against their seals."""
    with lab.database.reading() as connection:
        saved = read_experiment(connection, experiment_id)
        saved.require_fixed_plan()
        progress = progress_of(connection, saved.id, saved.plan)
        sealed = _check_seals(connection, lab, saved, rows_only=rows_only)
    plan, seals, attempts = saved.plan, [], []
    for number, slot in enumerate(plan.slots):
        slot_runs = saved.slot_runs.get(number, [])
        checked = {each.run_id: _in_place(slot, each.run, sealed) for each in slot_runs if each.run}
        seals += [found for found in checked.values() if found.status != "not_finished"]
        attempts.append(_attempt(slot, slot_runs, checked, regrader))
    standing = _standing(plan, attempts[: plan.compared_runs])
    compared, halted = standing.analysis, saved.halted
    return ExperimentReport(
        **{**dict(compared), "comparisons": _with_versions(compared.comparisons, plan)},
        resumable=any(number < standing.runs for number in saved.missing),
        runs_needed=standing.runs,
        stopped_early=_early_stop(plan, standing),
        evidence=standing.evidence,
        tampered_runs=sum(
            each.tampered for slot_runs in saved.slot_runs.values() for each in slot_runs
        ),
        id=saved.id,
        source=plan.source,
        status=_status(halted, progress, compared.complete),
        halted=None if halted and halted.code == SETTLED else halted,
        created_at=saved.created_at,
        seeds=plan.seeds,
        runs_planned=plan.compared_runs,
        runs_made=sum(each.run_id is not None for each in attempts[: plan.compared_runs]),
        versions=plan.agents,
        constant=_constant(saved, compared, attempts[plan.compared_runs :]),
        max_cost_usd=saved.max_cost_usd,
        progress=progress,
        integrity=least_trusted(seals),
    )


def _standing(plan: Plan, attempts: list[Attempt]) -> Standing:
    labels = [agent.label for agent in plan.agents]
    if plan.stop:
        return standing_of(labels, attempts, plan.stop)
    return Standing(len(attempts), analyse(labels, attempts), [], [])


def _early_stop(plan: Plan, standing: Standing) -> EarlyStop | None:
    if not standing.reasons:
        return None
    saved = plan.compared_runs - standing.runs
    spent = total_cost([agent.cost_usd for agent in standing.analysis.agents])
    cost = None if spent is None else round(spent / standing.runs * saved, 6)
    return EarlyStop(reasons=standing.reasons, runs_saved=saved, cost_saved_usd=cost)


def regrade_experiment(lab: Lab, name: str) -> tuple[ExperimentReport, list[Change]]:
    """Analyse an experiment with today's checks, and list the runs that they change."""
    with lab.database.reading() as connection:
        saved = read_experiment(connection, find_experiment(connection, name))
    saved.require_fixed_plan()
    labels = {
        each.run_id: saved.plan.slots[number].agent.label
        for number, slot_runs in saved.slot_runs.items()
        for each in slot_runs
    }
    changes: list[Change] = []

    def regrader(run_id: str) -> Judgement:
        run = load_run(lab, run_id)
        today = regrade(lab, run)
        changes.extend(changes_in(run, today, labels.get(run_id)))
        return today

    return load_experiment(lab, saved.id, regrader), changes


def list_experiments(connection: Connection, *, limit: int = 50) -> list[ExperimentSummary]:
    found = []
    newest = select(experiments).where(VISIBLE, ~IS_EXPLORATION).order_by(*NEWEST_FIRST)
    for row in connection.execute(newest.limit(limit)).all():
        saved = experiment_of(row)
        plan = saved.plan
        progress = progress_of(connection, saved.id, plan)
        settled = saved.halted is not None and saved.halted.code == SETTLED
        complete = settled or all_judged(connection, saved.id, plan.compared_runs)
        found.append(
            ExperimentSummary(
                id=saved.id,
                source=plan.source,
                agents=plan.agents,
                status=_status(saved.halted, progress, complete),
                created_at=saved.created_at,
                progress=progress,
            )
        )
    return found


def _with_versions(comparisons: list[Comparison], plan: Plan) -> list[Comparison]:
    baseline, *candidates = plan.agents
    return [
        comparison.model_copy(update={"same_version": same_version(baseline, candidate)})
        for comparison, candidate in zip(comparisons, candidates, strict=True)
    ]


def _status(halted: RunError | None, progress: Progress, complete: bool) -> Status:
    if progress.active:
        return "running"
    if complete:
        return "completed"
    if halted and halted.code != SETTLED:
        return "cancelled" if halted.code == "cancelled" else "stopped"
    return "incomplete"


def _constant(
    saved: SavedExperiment, compared: Analysis, guesses: list[Attempt]
) -> AgentSummary | None:
    if saved.plan.yardstick:
        return analyse([saved.plan.yardstick.label], guesses).agents[0]
    all_agents = zip(saved.plan.agents, compared.agents, strict=True)
    guesses_in = (
        s for agent, s in all_agents if (agent.name, agent.kind) == ("constant", "rule-based")
    )
    return next(guesses_in, None)


def _check_seals(
    connection: Connection, lab: Lab, saved: SavedExperiment, *, rows_only: bool
) -> dict[str, Integrity]:
    """Check every run's seal in full.

    While results are still coming in, when no gate can pass, only the signed rows are checked.
    """
    runs = [each.run for slot_runs in saved.slot_runs.values() for each in slot_runs if each.run]
    waited_for = (n for n, its in saved.slot_runs.items() if its[-1].active)
    if rows_only or not all(map(saved.plan.is_fixed_guess, waited_for)):
        return {run.header.id: check_row(run, lab.keyring) for run in runs}
    return {
        record.run.header.id: check_record(record, lab.keyring)
        for start in range(0, len(runs), _AT_A_TIME)
        for record in load_records(connection, runs[start : start + _AT_A_TIME])
    }


def _in_place(slot: Slot, run: StoredRun, sealed: dict[str, Integrity]) -> Integrity:
    header = run.header
    in_place = header.agent_sha256 == slot.agent.sha256 and header.case_id in (slot.case.id, None)
    found = sealed[header.id] if in_place else _MISPLACED
    named = f"Run {header.id[:8]}: {found.reason}"
    return found.model_copy(update={"reason": named}) if found.broken else found


def _attempt(
    slot: Slot, slot_runs: list[SlotRun], seals: dict[str, Integrity], regrader: Regrader | None
) -> Attempt:
    """Summarise a slot by its first judged run, so that a rerun never improves a verdict."""
    attempt = Attempt(
        agent=slot.agent.label,
        case=slot.case.id,
        repeat=slot.repeat,
        passed=None,
        template=slot.case.template,
        fault_classes=slot.case.fault_classes,
    )
    judged = next((each.run for each in slot_runs if each.judged), None)
    if started := [each.run for each in slot_runs if each.run]:
        chosen = judged or started[-1]
        attempt = attempt.model_copy(update=_started(slot, chosen, started, seals, regrader))
    if slot_runs and slot_runs[-1].run is None and attempt.passed is None and judged is None:
        attempt = attempt.model_copy(update=_unstarted(slot_runs[-1]))
    return attempt


def _unstarted(last: SlotRun) -> dict[str, object]:
    return {
        "verdict": "harness_fault" if last.job_status == "failed" else None,
        "reason": last.job_error.message if last.job_error else None,
    }


def _started(
    slot: Slot,
    chosen: StoredRun,
    started: list[StoredRun],
    seals: dict[str, Integrity],
    regrader: Regrader | None,
) -> dict[str, object]:
    """Describe a slot by its chosen run, with the cost of all its runs."""
    summaries = [summarise(each.header, each.result, seals[each.header.id]) for each in started]
    costs = [each.usage.cost_usd if each.usage else None for each in summaries]
    run = summaries[started.index(chosen)]
    known: dict[str, object] = {
        "run_id": run.id,
        "verdict": run.verdict,
        "reason": run.reason,
        "seconds": run.seconds,
        "cost_usd": total_cost(costs),
    }
    if extraction_costs := [
        each.extraction.usage.cost_usd for each in summaries if each.extraction
    ]:
        known |= {"extracted": True, "extraction_cost_usd": total_cost(extraction_costs)}
    result = readable(chosen.result, Result.model_validate)
    if result and result.mixed:
        known |= {"seconds": None, "cost_usd": None}
    # A check that crashed left its run unjudged, and today's may judge it.
    if result and not seals[run.id].broken and (regrader or run.verdict in JUDGED):
        known |= _judged(slot, result, regrader(run.id) if regrader else None)
    return known


def _judged(slot: Slot, result: Result, regraded: Judgement | None) -> dict[str, object]:
    if regraded is None and result.judgement.evaluators != slot.case.evaluators:
        reason = "It was judged by another version of the checks, so it is not compared."
        return {"verdict": "harness_fault", "reason": reason}
    judgement, error = regraded or result.judgement, result.ending.error
    return {
        "passed": {"pass": True, "fail": False}.get(judgement.verdict),
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "violations": list(judgement.conduct.violations),
        "violation_reasons": {v.rule: v.reason for v in reversed(judgement.all_violations)},
        "unfired_faults": judgement.unfired_faults,
        "abstained": judgement.conduct.abstained,
        "hit_limit": error is not None and error.code in _AT_A_LIMIT,
    }
