"""Another run in a person's trial, under the same token: the next stage, or the start again."""

from sqlalchemy import Connection, select

from agentlab.catalogue.agents import PERSON
from agentlab.core.cases import Link, Snapshot
from agentlab.core.diffs import changes_between
from agentlab.core.errors import Refused
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.results import Ending
from agentlab.core.stages import at_stage
from agentlab.gateway.grants import renew_grants
from agentlab.runner.lifecycle import add_run
from agentlab.store.files import put_agent
from agentlab.store.lab import Lab
from agentlab.store.records import new_id
from agentlab.store.runs import stored_run
from agentlab.store.saved_run import read_run
from agentlab.store.tables import runs
from agentlab.store.trials import begin_again, load_snapshot, passed_state
from agentlab.trials.finding import Held, hold_own_trial
from agentlab.trials.opening import finish_trial_run, open_for_a_person
from agentlab.worlds.abilities import contents

_RESET = Ending.stopped("cancelled", "The trial was reset before this run had passed.")


class Continued(Model):
    trial_id: str
    run_id: str
    previous_run_id: str
    stage: int
    stages: int
    task: str


def next_stage(lab: Lab, name: str, *, discard: bool = False) -> Continued:
    """With `discard`, from the state that was verified, whatever has been done to it since."""
    with lab.database.transaction() as connection:
        held = hold_own_trial(connection, lab, name)
        run, snapshot, state = held.run, held.trial.snapshot, held.trial.state
        if not snapshot.case.stages:
            raise Refused("conflict", "This case has only one stage.")
        verified = passed_state(connection, held.trial.id)
        if run.verdict != "pass" or verified is None:
            verb = "verify" if run.status == "running" else "reset"
            raise Refused(
                "not_verified",
                f"Stage {snapshot.stage} has not been verified.",
                f"Run `agentlab trial {verb} {held.trial.id[:8]}`.",
            )
        if snapshot.stage > len(snapshot.case.stages):
            raise Refused("conflict", f"All {snapshot.stage} stages are done.")
        saved = read_run(connection, lab, run.id)
        saved.require_sealed("continued")
        changes = changes_between(contents(snapshot.case, verified), contents(snapshot.case, state))
        if (changed := [".".join(change.path) for change in changes]) and not discard:
            raise Refused(
                "stale_revision",
                f"The world has changed since stage {snapshot.stage} was verified, "
                f"in {listed(changed)}.",
                "Add --discard to go on from what was verified.",
            )
        stage, link = (
            snapshot.stage + 1,
            Link(run_id=run.id, fingerprint=saved.integrity.fingerprint),
        )
        onward = at_stage(snapshot, stage, verified if changed else state, through=stage)
        return _begin(connection, held, onward.model_copy(update={"follows": link}))


def reset_trial(lab: Lab, name: str) -> Continued:
    with lab.database.transaction() as connection:
        held = hold_own_trial(connection, lab, name)
        oldest = select(runs).where(runs.c.trial_id == held.trial.id).order_by(runs.c.started_at)
        first = stored_run(connection.execute(oldest.limit(1)).one()).header
        baseline = load_snapshot(connection, first)
        if held.world.held:  # What a process holds cannot be put back, only started afresh.
            baseline = open_for_a_person(lab, baseline.case, baseline.seed)
        finish_trial_run(connection, lab, held.run.id, _RESET)
        return _begin(connection, held, baseline)


def _begin(connection: Connection, held: Held, snapshot: Snapshot) -> Continued:
    put_agent(connection, PERSON)
    begin_again(connection, held.trial.id, snapshot.state, faults_too=snapshot.follows is None)
    run = add_run(connection, held.trial.id, new_id(), snapshot, PERSON.ref)
    renew_grants(connection, held.trial.id)
    return Continued(
        trial_id=run.trial_id,
        run_id=run.id,
        previous_run_id=held.run.id,
        stage=snapshot.stage,
        stages=len(snapshot.case.stages) + 1,
        task=snapshot.task,
    )
