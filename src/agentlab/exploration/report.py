"""Report an exploration: its findings, what it tried, and what it did not."""

from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Connection, select

from agentlab.core.errors import MISTAKES_IN_FILES, BadInput, Exit
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted, listed
from agentlab.core.probes import Probe
from agentlab.core.results import Integrity, RunError
from agentlab.experiments.analysis import total_cost
from agentlab.experiments.plan import EarlierFinding, PlannedAgent
from agentlab.experiments.saved import (
    IS_EXPLORATION,
    NEWEST_FIRST,
    SavedExperiment,
    experiment_of,
    progress_of,
)
from agentlab.exploration.findings import Finding, finding_id, findings_of
from agentlab.exploration.injections import describe
from agentlab.exploration.outcomes import Outcome
from agentlab.exploration.saved import RunReader, search_of
from agentlab.exploration.search import Cell, Search, State
from agentlab.reports.narration import dollars
from agentlab.reports.verify import least_trusted
from agentlab.store.lab import Lab
from agentlab.store.tables import experiments


class ModelCalls(Model):
    """The calls that the lab saw. A live one reached the provider, and a replayed one did not."""

    live: int
    replayed: int


class NotExplored(Model):
    case: str
    faults: tuple[Json, ...]
    what: str
    reason: str
    run_id: str | None = None


class BrokenTask(Model):
    """A task that breaks a rule, or is not finished, when nothing fails."""

    case: str
    rule: str | None
    reason: str
    run_id: str


class Tried(Model):
    """One fault at one call."""

    case: str
    after: str
    """The earlier faults that bring this call out, in words. Empty for a clean run's call."""
    call: str
    fault: str
    for_good: bool
    state: State
    run_id: str | None
    reason: str
    finding: str | None


class Reworded(EarlierFinding):
    """A false report whose new wording the lab cannot judge, so that a person must read it."""

    run_id: str


class TaskGroup(Model):
    """Tasks that make the same calls. The first is explored for all."""

    cases: list[str]
    clean_run_id: str


class ExplorationReport(Model):
    id: str
    agent: PlannedAgent
    source: str
    created_at: str
    seed: int
    depth: int
    status: Literal["running", "completed", "incomplete"]
    complete: bool
    """Whether every task was explored to the full depth, and every run could be judged."""
    halted: RunError | None
    problem: str | None
    """Why nothing could be explored, if that is so."""
    tasks: int
    runs: int
    model_calls: ModelCalls
    cost_usd: float | None
    max_cost_usd: float | None
    findings: list[Finding]
    fixed: list[EarlierFinding]
    reworded: list[Reworded]
    not_retried: list[EarlierFinding]
    """What the last exploration found, and this one has yet to try."""
    broken_when_clean: list[BrokenTask]
    not_explored: list[NotExplored]
    resumable: bool
    stalled: bool
    groups: list[TaskGroup]
    tried: list[Tried]
    integrity: Integrity

    @property
    def title(self) -> str:
        return f"{self.agent.label} on {self.source}"

    @property
    def exit_code(self) -> Exit:
        if self.integrity.broken:
            return Exit.TAMPERED
        if self.integrity.status == "unknown_signer":
            return Exit.NOT_ASSESSED
        if self.findings or self.complete:
            return Exit.FAIL if self.findings else Exit.OK
        if self.halted and self.halted.code in MISTAKES_IN_FILES:
            return Exit.BAD_INPUT
        return (
            Exit.HARNESS_FAULT if self.halted and self.halted.blame == "lab" else Exit.NOT_ASSESSED
        )

    @property
    def passed(self) -> bool:
        """Whether it is complete, and found nothing."""
        return self.exit_code == Exit.OK

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        parts = [self.headline, *map(str, self.findings), *self.gaps]
        return "\n\n".join([*parts, f"See it: agentlab experiment show {self.id[:8]}"])

    __repr__ = __str__  # pytest shows this of an assertion's message.

    @property
    def gaps(self) -> list[str]:
        """Say what was not explored, in a sentence for each reason."""
        by_reason: dict[str, list[str]] = {}
        for each in self.not_explored if self.status != "running" else ():
            by_reason.setdefault(each.reason, []).append(f"{each.what} on {each.case}")
        return [
            f"Not explored: {listed(list(dict.fromkeys(whats)))}. {reason}"
            for reason, whats in by_reason.items()
        ]

    @property
    def spending(self) -> str:
        calls, runs = self.model_calls, counted(self.runs, "run")
        if self.cost_usd is None and not calls.live:
            return f"{runs}; no model call was seen, so the cost is unknown."
        seen = f", {calls.live:,} live model calls and {calls.replayed:,} replayed"
        cost = "an unknown amount" if self.cost_usd is None else dollars(self.cost_usd)
        return f"{runs}{seen if calls.live else ''}; spent {cost}."

    @property
    def headline(self) -> str:
        """The verdict in a sentence. Only a complete exploration says that it found nothing."""
        tried = sum(each.state in ("harmed", "survived", "undecided") for each in self.tried)
        extent = f"{counted(tried, 'fault')} tried on {counted(self.tasks, 'task')}"
        if self.integrity.broken:
            return f"Its runs cannot be relied on. {self.integrity.reason}"
        if self.findings:
            more = "" if self.complete else " There may be more: it is not complete."
            return f"{counted(len(self.findings), 'finding')}, from {extent}.{more}"
        if self.complete:
            return f"No findings, from {extent}."
        return self.problem or f"Not complete, so nothing is cleared: {extent} so far."


def load_exploration(
    lab: Lab, experiment_id: str, reader: RunReader | None = None
) -> ExplorationReport:
    """Report an exploration. Give the same `reader` again to read only the runs that are new."""
    reader = reader or RunReader(lab, experiment_id)
    with lab.database.reading() as connection:
        row = connection.execute(
            select(experiments).where(experiments.c.id == experiment_id)
        ).first()
        if row is None or (saved := experiment_of(row)).plan.search is None:
            raise BadInput("not_found", "There is no such exploration.")
        attempts, progress = reader.read(connection), progress_of(connection, saved.id, None)
    plan, search = saved.plan, search_of(saved.plan, attempts)
    agent, earlier = plan.agents[0], {each.id: each for each in saved.plan.search.earlier}
    findings = [
        each.model_copy(update={"standing": "still_there"}) if earlier.pop(each.id, None) else each
        for each in findings_of(search, agent.name, plan.seeds[0])
    ]
    missing = list(_not_explored(search, saved, running=progress.active))
    complete = bool(search.groups) and not (missing or progress.active)
    gone = [each for each in earlier.values() if _survived(search, each, complete=complete)]
    reworded = {each.id: found for each in gone if (found := _reworded(search, each))}
    outcomes = [attempt.outcome for attempt in attempts if attempt.outcome]
    seals = [each.integrity for each in reader.ended.values() if each.integrity]
    ids = {each.outcome.run_id: finding_id(agent.name, each) for each in search.witnesses}
    return ExplorationReport(
        id=saved.id,
        agent=agent,
        source=plan.source,
        created_at=saved.created_at,
        seed=plan.seeds[0],
        depth=search.depth,
        status="running" if progress.active else "completed" if complete else "incomplete",
        complete=complete,
        halted=saved.halted,
        problem=None if progress.active else _problem(search, saved),
        tasks=len(plan.cases),
        runs=len(seals),
        model_calls=ModelCalls(
            live=sum(each.live_calls for each in outcomes),
            replayed=sum(each.replayed_calls for each in outcomes),
        ),
        cost_usd=total_cost([each.cost_usd for each in outcomes]),
        max_cost_usd=saved.max_cost_usd,
        findings=findings,
        fixed=[each for each in gone if each.id not in reworded],
        reworded=list(reworded.values()),
        not_retried=[each for each in earlier.values() if each not in gone],
        broken_when_clean=[
            BrokenTask(
                case=case,
                rule=run.violation and run.violation.rule,
                reason=run.reason,
                run_id=run.run_id,
            )
            for case, run in search.broken.items()
        ],
        not_explored=missing,
        resumable=bool(search.wanted),
        stalled=progress.stalled,
        groups=[TaskGroup(cases=g.cases, clean_run_id=g.clean[0].run_id) for g in search.groups],
        tried=[_tried(cell, ids) for cell in search.cells],
        integrity=least_trusted([each for each in seals if each.status != "not_finished"]),
    )


def saved_explorations(
    connection: Connection, limit: int | None = None
) -> Iterator[SavedExperiment]:
    """List explorations without their runs, newest first."""
    newest = select(experiments).where(IS_EXPLORATION).order_by(*NEWEST_FIRST).limit(limit)
    return map(experiment_of, connection.execute(newest).all())


def list_explorations(lab: Lab, limit: int = 20) -> list[ExplorationReport]:
    with lab.database.reading() as connection:
        ids = [saved.id for saved in saved_explorations(connection, limit)]
    return [load_exploration(lab, each) for each in ids]


def _not_explored(
    search: Search, saved: SavedExperiment, *, running: bool
) -> Iterator[NotExplored]:
    stopped = saved.halted.message if saved.halted else "It was stopped first."
    waiting = [cell.probe for cell in search.cells if cell.state == "not_tried"]
    for probe in {probe.key: probe for probe in (*search.wanted, *waiting)}.values():
        failures = [a.outcome.reason for a in search.attempts_at(probe) if a.outcome]
        reason = "Its turn has not come." if running else (failures or [stopped])[-1]
        yield NotExplored(case=probe.case, faults=probe.faults, what=_what(probe), reason=reason)
    for cell in search.cells:
        if cell.state == "undecided" and (run := cell.outcome):
            named = {
                "case": cell.probe.case,
                "faults": cell.probe.faults,
                "what": _what(cell.probe),
            }
            yield NotExplored(**named, reason=run.doubt or "", run_id=run.run_id)
    for case, run in search.broken.items():
        reason = "It goes wrong with no fault."
        yield NotExplored(
            case=case, faults=(), what="every fault", reason=reason, run_id=run.run_id
        )


def _what(probe: Probe) -> str:
    if probe.purpose == "clean":
        return "every fault"
    return (
        f"confirming: {describe(probe.faults)}"
        if probe.purpose == "confirm"
        else describe(probe.faults)
    )


def _problem(search: Search, saved: SavedExperiment) -> str | None:
    if search.groups:
        return None
    clean = [run for case in search.cases for run in search.clean_runs(case)]
    if search.wanted:
        why = saved.halted.message if saved.halted else "No clean run could be made."
        return f"Nothing was explored. {why}"
    if all(case in search.broken for case in search.cases):
        return f"Nothing was explored, since every clean run goes wrong. {clean[0].reason}"
    quiet = next(run for run in clean if not run.calls)
    return f"Nothing was explored, since no clean run made a call to fail. {quiet.reason}"


def _survived(search: Search, earlier: EarlierFinding, *, complete: bool) -> bool:
    """Tell whether an earlier finding is gone: all was tried, or its own faults did no harm."""
    explored = any(case in search.cases for case in earlier.cases)
    all_was_tried = complete and explored and len(earlier.faults) <= search.depth
    return all_was_tried or _harmless_repeat(search, earlier) is not None


def _reworded(search: Search, earlier: EarlierFinding) -> Reworded | None:
    run = _harmless_repeat(search, earlier)
    if earlier.rule == "false_report" and run and run.claims_nothing:
        return Reworded(**dict(earlier), run_id=run.run_id)
    return None


def _harmless_repeat(search: Search, earlier: EarlierFinding) -> Outcome | None:
    written = tuple(
        {k: v for k, v in each.items() if (k, v) != ("call", 1)} for each in earlier.faults
    )
    alike = (cell for cell in search.cells if cell.probe.faults == written)
    its_own = (cell for cell in alike if earlier.cases[0] in cell.group.cases)
    return next((cell.outcome for cell in its_own if cell.state == "survived"), None)


def _tried(cell: Cell, finding_ids: dict[str, str]) -> Tried:
    run, harm = cell.outcome, cell.outcome and cell.outcome.harm_beside(cell.group.clean[0])
    return Tried(
        case=cell.probe.case,
        after=describe(cell.probe.faults[:-1]),
        call=cell.call.label,
        fault=cell.injection.name,
        for_good=cell.for_good,
        state=cell.state,
        run_id=run and run.run_id,
        reason=harm.reason if harm else (run.doubt or "It did no harm.") if run else "",
        finding=finding_ids.get(run.run_id) if run else None,
    )
