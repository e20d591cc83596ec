"""Everything that a trial's page shows, gathered at one moment, with no lock and no record."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from agentlab.contracts.cases import Snapshot
from agentlab.contracts.changes import changes_between
from agentlab.contracts.errors import LabError
from agentlab.contracts.events import StageEnded
from agentlab.contracts.stages import at_stage
from agentlab.gateway.grants import is_granted
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun
from agentlab.store.tables import events, later_calls, runs, trials
from agentlab.store.trials import passed_state
from agentlab.trials.changes import Diff, read_diff
from agentlab.trials.finding import find_trial, was_opened_here
from agentlab.trials.report import RunCosts, read_runs, run_costs
from agentlab.web.replies import public_message
from agentlab.worlds.registry import world_of


@dataclass(frozen=True)
class TrialView:
    """`own` says that a person started it in this lab, and so may verify, continue or reset it.

    `drifted` says that the world has changed since its newest run passed.
    """

    id: str
    runs: list[RunCosts]
    stage: int
    stages: int
    task: str | None
    diff: Diff | None
    why_no_diff: str
    imported: bool
    own: bool
    verifiable: bool
    drifted: bool
    token_works: bool

    @property
    def newest(self) -> RunCosts:
        return self.runs[-1]

    @property
    def settled(self) -> bool:
        return not self.own and self.newest.status != "running"


def view_trial(lab: Lab, name: str) -> TrialView:
    with lab.database.reading() as connection:
        trial_id = find_trial(connection, name)
        saved = read_runs(connection, lab, trial_id)
        newest, here = saved[-1], was_opened_here(connection, trial_id)
        now, diff, why_no_diff = _reached(newest), None, ""
        verifiable = drifted = False
        if now is None or newest.integrity.broken:
            why_no_diff = "The run's record was changed, so there is no baseline to rely on."
        else:
            try:
                diff = read_diff(connection, trial_id)  # It refuses an import before any code runs.
                world, passed = world_of(now.case), passed_state(connection, trial_id)
                verifiable = world.can_verify(now)
                if passed is not None:
                    drifted = any(changes_between(world.contents(passed), diff.current))
            except LabError as error:
                why_no_diff = public_message(error)
        return TrialView(
            id=trial_id,
            runs=[_as_far_as_told(run_costs(connection, each)) for each in saved],
            stage=now.stage if now else 1,
            stages=len(now.case.stages) + 1 if now else 1,
            task=now.task if now else None,
            diff=diff,
            why_no_diff=why_no_diff,
            imported=not here,
            own=here and newest.header.agent_kind == "person",
            verifiable=verifiable,
            drifted=drifted,
            token_works=is_granted(connection, trial_id),
        )


def trial_pulse(connection: Connection, trial_id: str) -> object:
    """Differs whenever the trial's page would."""
    last = select(func.max(events.c.seq)).where(events.c.run_id == runs.c.id)
    later = select(func.max(later_calls.c.seq)).where(later_calls.c.run_id == runs.c.id)
    chain = select(runs.c.id, runs.c.status, last.scalar_subquery(), later.scalar_subquery())
    world = select(func.sha256(trials.c.state), trials.c.round_trips)
    return (
        connection.execute(chain.where(runs.c.trial_id == trial_id).order_by(runs.c.id)).all(),
        connection.execute(world.where(trials.c.id == trial_id)).all(),
        is_granted(connection, trial_id),
    )


def _reached(run: SavedRun) -> Snapshot | None:
    """Of the stage that the run has got to. An import may claim more ends than it has stages."""
    if (first := run.snapshot) is None:
        return None
    ends = sum(isinstance(event, StageEnded) for event in run.trace.events)
    stage = min(first.stage + ends, len(first.case.stages) + 1)
    return at_stage(first, stage, {}, through=first.last_stage) if stage > first.stage else first


def _as_far_as_told(run: RunCosts) -> RunCosts:
    """An agent driven by hand can reach this page, so word of other actors waits for the end."""
    if run.status != "running":
        return run
    excluded = run.excluded.model_copy(update={"other_actors": None})
    return run.model_copy(update={"mixed": False, "excluded": excluded})
