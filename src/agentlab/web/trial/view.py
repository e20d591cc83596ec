"""Everything that a trial's page shows, gathered at one moment, with no lock and no record."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from agentlab.core.cases import Snapshot
from agentlab.core.diffs import Change, changes_between
from agentlab.core.errors import LabError
from agentlab.core.events import StageEnded
from agentlab.core.stages import at_stage
from agentlab.gateway.grants import working_token_hash
from agentlab.reports.narration import VERDICT_WORDS
from agentlab.store.lab import Lab
from agentlab.store.saved_run import SavedRun
from agentlab.store.tables import events, later_calls, runs, trials
from agentlab.store.trials import passed_state
from agentlab.trials.inspection import Diff, read_diff
from agentlab.trials.lookup import find_trial, was_opened_here
from agentlab.trials.report import RunCosts, read_runs, run_costs
from agentlab.web.routing import public_message
from agentlab.worlds.abilities import can_verify, contents


@dataclass(frozen=True)
class TrialView:
    """The data of a trial's page. `own` says that a person started it here and may control it.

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
                passed = passed_state(connection, trial_id)
                verifiable = can_verify(now)
                if passed is not None:
                    drifted = any(changes_between(contents(now.case, passed), diff.current))
            except LabError as error:
                why_no_diff = public_message(error)
        return TrialView(
            id=trial_id,
            runs=[_without_other_actors(run_costs(connection, each)) for each in saved],
            stage=now.stage if now else 1,
            stages=len(now.case.stages) + 1 if now else 1,
            task=now.task if now else None,
            diff=diff,
            why_no_diff=why_no_diff,
            imported=not here,
            own=here and newest.header.agent_kind == "person",
            verifiable=verifiable,
            drifted=drifted,
            token_works=working_token_hash(connection, trial_id) is not None,
        )


def trial_pulse(connection: Connection, trial_id: str) -> object:
    """Return a value that changes whenever the trial's page would."""
    last = select(func.max(events.c.seq)).where(events.c.run_id == runs.c.id)
    later = select(func.max(later_calls.c.seq)).where(later_calls.c.run_id == runs.c.id)
    chain = select(runs.c.id, runs.c.status, last.scalar_subquery(), later.scalar_subquery())
    world = select(func.sha256(trials.c.state), trials.c.round_trips)
    return (
        connection.execute(chain.where(runs.c.trial_id == trial_id).order_by(runs.c.id)).all(),
        connection.execute(world.where(trials.c.id == trial_id)).all(),
        working_token_hash(connection, trial_id) is not None,
    )


def _reached(run: SavedRun) -> Snapshot | None:
    """Return the snapshot of the run's current stage. An import may claim too many stages."""
    if (first := run.snapshot) is None:
        return None
    ends = sum(isinstance(event, StageEnded) for event in run.trace.events)
    stage = min(first.stage + ends, len(first.case.stages) + 1)
    return at_stage(first, stage, {}, through=first.last_stage) if stage > first.stage else first


def _without_other_actors(run: RunCosts) -> RunCosts:
    """Hide other actors until the run ends, since its agent can reach this page."""
    if run.status != "running":
        return run
    excluded = run.excluded.model_copy(update={"other_actors": None})
    return run.model_copy(update={"mixed": False, "excluded": excluded})


@dataclass(frozen=True)
class Standing:
    """A trial's status line. `word` chooses the colour of `label`."""

    word: str
    label: str
    sentence: str


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str


def standing(view: TrialView) -> Standing:
    word, label, sentence = _of_newest_run(view)
    if view.stages > 1:
        place = f"Stage {view.stage} of {view.stages}"
        label, sentence = f"{place}: {label.lower()}", sentence.removeprefix(f"{place}: ")
    return Standing(word, label, sentence)


def next_step(view: TrialView) -> NextStep | None:
    run, trial = view.newest, view.id[:8]
    if not view.own or run.integrity.broken:
        return None
    if run.status == "running" and view.verifiable:
        return NextStep("verify it once the work is done", f"trial verify {trial}")
    if run.status == "running" and view.token_works:
        return NextStep("read the verdict once the answer is in", f"show {run.run_id[:8]}")
    if run.verdict != "pass":
        return NextStep("start it again, keeping these runs", f"trial reset {trial}")
    if view.stage < view.stages and view.drifted:
        purpose = f"go back to what passed, and begin stage {view.stage + 1}"
        return NextStep(purpose, f"trial next {trial} --discard")
    if view.stage < view.stages:
        return NextStep(f"begin stage {view.stage + 1}", f"trial next {trial}")
    return NextStep("read or compare its costs", f"trial report {trial}")


def _of_newest_run(view: TrialView) -> tuple[str, str, str]:
    run = view.newest
    last = run.verifications[-1] if run.verifications else None
    if run.integrity.broken:
        return "tampered", "Tampered", "The record was changed, so its verdict no longer counts."
    if run.status in ("cancelled", "interrupted"):
        return run.status, run.status.capitalize(), run.reason
    if run.status != "running":
        verified = run.verdict == "pass" and last and last.passed
        return run.verdict, "Verified" if verified else VERDICT_WORDS[run.verdict], run.reason
    if last:
        return "fail", "Not verified", last.reason
    if not view.own:
        return "running", "Running", "The agent is at work."
    if view.verifiable:
        return "queued", "Not verified yet", "Nothing has been checked so far."
    return "queued", "Waiting for an answer", "This case is judged when submit_answer is called."


_MAX_MATCHED = 500


def lines_of(change: Change) -> Iterator[tuple[str, str]]:
    """Yield a change's lines, each with its HTML tag. Text is quoted only beside other values."""
    plain = isinstance(change.before, str) and isinstance(change.after, str)

    def spelt(value: object) -> list[str]:
        text = str(value) if plain else json.dumps(value, indent=2, ensure_ascii=False)
        return text.split("\n") if text else []

    old = [] if change.kind == "added" else spelt(change.before)
    new = [] if change.kind == "removed" else spelt(change.after)
    stretches = [("replace", 0, len(old), 0, len(new))]
    if len(old) <= _MAX_MATCHED >= len(new):  # Matching is quadratic, and an agent writes them.
        stretches = [*difflib.SequenceMatcher(None, old, new).get_opcodes()]
    for fate, old_from, old_to, new_from, new_to in stretches:
        if fate != "equal":
            yield from (("del", line) for line in old[old_from:old_to])
        yield from (("span" if fate == "equal" else "ins", line) for line in new[new_from:new_to])
