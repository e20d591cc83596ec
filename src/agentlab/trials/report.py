"""Report a trial's runs with their verdicts and costs, and compare two runs of one case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.core.events import Receipt, Verified
from agentlab.core.instants import SECOND, nanoseconds
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted
from agentlab.core.results import Integrity
from agentlab.reports.run import AgentName, summarise
from agentlab.store.lab import Lab
from agentlab.store.runs import find_run
from agentlab.store.saved_run import SavedRun, read_run
from agentlab.store.tables import runs
from agentlab.store.trials import load_later_calls, traffic_of
from agentlab.trials.costs import Costs, Excluded, ToolCalls, costs_of, excluded_from
from agentlab.trials.lookup import find_trial
from agentlab.trials.verification import WITHHELD


class RunCosts(Model):
    """One run's verdict and costs.

    `wall_seconds` includes thinking, and ends where the passing verification began.
    """

    run_id: str
    case: str | None
    case_version: int | None
    stage: int | None
    last_stage: int | None
    follows: str | None
    agent: AgentName
    status: str
    verdict: str
    reason: str
    integrity: Integrity
    verifications: list[Verified]
    mixed: bool
    wall_seconds: float | None
    costs: Costs
    excluded: Excluded
    after: ToolCalls


class Comparison(Model):
    """Two runs side by side.

    `differences` is this run's costs less the other's, by layer, unless there is `objection`.
    """

    run: RunCosts
    other: RunCosts
    differences: Json | None
    objection: str | None


class TrialReport(Model):
    trial_id: str
    stages: int
    runs: list[RunCosts]
    comparison: Comparison | None = None


def report_trial(
    lab: Lab, name: str, *, run: str | None = None, against: str | None = None
) -> TrialReport:
    """Report a trial's runs, or only `run`. Compare that, or the newest, with `against`."""
    with lab.database.reading() as connection:
        trial_id = find_trial(connection, name)
        saved = {each.header.id: each for each in read_runs(connection, lab, trial_id)}
        chosen = saved.get(find_run(connection, run) if run else next(reversed(saved)))
        if chosen is None:
            raise BadInput("not_found", "That run is not in this trial.")
        other = read_run(connection, lab, find_run(connection, against)) if against else None
        shown = [chosen] if run else saved.values()
        return TrialReport(
            trial_id=trial_id,
            stages=len(chosen.snapshot.case.stages) + 1 if chosen.snapshot else 1,
            runs=[run_costs(connection, each) for each in shown],
            comparison=_compare(connection, chosen, other) if other else None,
        )


def read_runs(connection: Connection, lab: Lab, trial_id: str) -> list[SavedRun]:
    """Read a trial's runs, oldest first."""
    own = select(runs.c.id).where(runs.c.trial_id == trial_id).order_by(runs.c.started_at)
    return [read_run(connection, lab, each) for each in connection.scalars(own).all()]


def run_costs(connection: Connection, run: SavedRun) -> RunCosts:
    header, snapshot, events = run.header, run.snapshot, run.trace.events
    summary = summarise(header, run.record.run.result, run.integrity)
    verifications = [event for event in events if isinstance(event, Verified)]
    ended = next((each.at for each in verifications if each.passed), header.finished_at)
    lasted = nanoseconds(ended) - nanoseconds(header.started_at) if ended else None
    unreceipted = run.result.traffic if run.result else None
    if header.status == "running":
        unreceipted = traffic_of(connection, header.trial_id)
    reason = summary.reason
    if summary.verdict == "fail" and header.agent_kind == "person":
        still_open = (runs.c.trial_id == header.trial_id) & (runs.c.status == "running")
        reason = WITHHELD if connection.scalar(select(runs.c.id).where(still_open)) else reason
    return RunCosts(
        run_id=header.id,
        case=header.case_id,
        case_version=snapshot and snapshot.case.version,
        stage=snapshot and snapshot.stage,
        last_stage=snapshot and snapshot.last_stage,
        follows=snapshot.follows.run_id if snapshot and snapshot.follows else None,
        agent=summary.agent,
        status=summary.status,
        verdict=summary.verdict,
        reason=reason,
        integrity=run.integrity,
        verifications=verifications,
        mixed=run.trace.mixed,
        wall_seconds=None if lasted is None else round(lasted / SECOND, 3),
        costs=costs_of([event for event in events if isinstance(event, Receipt)], unreceipted),
        excluded=excluded_from(events, set_up=not (snapshot and snapshot.follows)),
        after=costs_of(load_later_calls(connection, header.id), None).tool_calls,
    )


def _compare(connection: Connection, run: SavedRun, other: SavedRun) -> Comparison:
    if objection := _why_not_comparable(run, other):
        raise BadInput("conflict", f"These runs cannot be compared: {objection}.")
    ours, theirs = run_costs(connection, run), run_costs(connection, other)
    if ours.mixed or theirs.mixed:
        why = "A mixed run is kept out of cost comparisons."
        return Comparison(run=ours, other=theirs, differences=None, objection=why)
    less = theirs.costs.model_dump()
    differences = {
        layer: {
            name: None
            if None in (amount, less[layer][name])
            else round(amount - less[layer][name], 3)
            for name, amount in amounts.items()
        }
        for layer, amounts in ours.costs.model_dump().items()
        if amounts and less[layer]
    }
    return Comparison(run=ours, other=theirs, differences=differences, objection=None)


def _why_not_comparable(run: SavedRun, other: SavedRun) -> str | None:
    (ours, our_result), (theirs, their_result) = (
        each.require_sealed("compared") for each in (run, other)
    )
    if (ours.case.id, ours.case.version) != (theirs.case.id, theirs.case.version):
        return "they are of " + " and ".join(
            f"{each.case.id} version {each.case.version}" for each in (ours, theirs)
        )
    if canonical(ours.case) != canonical(theirs.case):
        return "their case was changed between them"
    if (ours.stage, ours.last_stage) != (theirs.stage, theirs.last_stage):
        return "they are of different stages"
    if our_result.judgement.evaluators != their_result.judgement.evaluators:
        return "they were judged by different versions of the checks"
    return None


@dataclass(frozen=True)
class Section:
    """A group of figures in the report. `key` and the keys of `rows` are those of its JSON."""

    key: str
    title: str
    rows: dict[str, str]


SECTIONS = (
    Section(
        "toolCalls",
        "Tool calls",
        {
            "total": "All",
            "reads": "Reads",
            "writes": "Writes",
            "checks": "Checks",
            "failures": "Failures",
            "retriesAfterRejection": "Retries after a rejection",
            "revisionConflicts": "Revision conflicts",
            "exactReplays": "Exact replays",
            "seconds": "Seconds in calls",
        },
    ),
    Section("visible", "Bytes the caller saw", {"inputBytes": "Input", "outputBytes": "Output"}),
    Section(
        "http",
        "HTTP",
        {"roundTrips": "Round trips", "requestBytes": "Bytes in", "responseBytes": "Bytes out"},
    ),
    Section(
        "excluded",
        "Excluded",
        {
            "setup": "Set-up",
            "otherActors": "Other actors' changes",
            "verifications": "Verifications",
        },
    ),
    Section("after", "After success", {"total": "Calls", "writes": "Writes"}),
    Section("", "On the clock", {"wallSeconds": "Seconds, thinking included"}),
)


def figure_of(run: RunCosts, section: Section, key: str) -> float | None:
    figures = {**run.model_dump(include={"excluded", "after"}), **run.costs.model_dump()}
    figures[""] = run.model_dump(include={"wall_seconds"})
    found: float | None = (figures[section.key] or {}).get(key)
    return found


def amount(figure: float | None, *, signed: bool = False) -> str:
    if figure is None:
        return "unknown"
    return format(figure, ("+" if signed else "") + ("," if isinstance(figure, int) else ",.2f"))


def stage_of(run: RunCosts, stages: int) -> str:
    if stages == 1:
        return ""
    if run.stage == run.last_stage:
        return f"stage {run.stage} of {stages}"
    return f"stages {run.stage} to {run.last_stage}"


def status_text(run: RunCosts) -> str:
    if run.status != "running":
        return run.reason
    if not run.verifications:
        return "Not verified yet."
    times = counted(len(run.verifications), "time")
    return f"Checked {times} without passing. {run.verifications[-1].reason}"


def notes_for(runs: Sequence[RunCosts]) -> Iterator[str]:
    yield "The layers measure different things, so they are never summed. Bytes are not tokens."
    if any(run.agent.kind == "rule-based" for run in runs):
        yield "A rule-based agent shows what a known solution costs, not that an agent finds it."
    for run in runs:
        if run.integrity.status == "unknown_signer":
            yield f"Run {run.run_id[:8]} has an unknown signer, so anyone could have made it."
        if run.mixed:
            yield f"Run {run.run_id[:8]} is mixed: its world changed outside the recorded tools."
