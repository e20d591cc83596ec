"""Start, continue, reset and delete a person's trial, and write the prompt for their assistant."""

import shlex
from contextlib import suppress

from sqlalchemy import Connection, delete, exists, select

from agentlab.catalogue.agents import PERSON
from agentlab.core.cases import Case, Link, Snapshot
from agentlab.core.diffs import changes_between
from agentlab.core.errors import LabError, Refused
from agentlab.core.models import Json, Model
from agentlab.core.phrases import listed
from agentlab.core.replies import MCP_PATH, TOOLS_PREFIX
from agentlab.core.results import Ending
from agentlab.core.stages import at_stage
from agentlab.core.tools import SUBMIT_ANSWER, Briefing
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.grants import renew_grants, working_token_hash
from agentlab.gateway.schemas import field_notes, sketch
from agentlab.gateway.trial_tools import tools_for
from agentlab.runner.admission import check_case, require_same_case_version
from agentlab.runner.jobs import ACTIVE, enqueue
from agentlab.runner.lifecycle import Finished, Started, add_run, finish_run, start_run
from agentlab.runner.shared_servers import require_idle_server
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.files import put_agent
from agentlab.store.lab import Lab
from agentlab.store.records import Header, new_id
from agentlab.store.runs import stored_run
from agentlab.store.saved_run import read_run
from agentlab.store.tables import jobs, repair_grounds, runs, trials
from agentlab.store.trials import (
    keep_passed_state,
    load_snapshot,
    load_trial,
    passed_state,
    restart_trial,
)
from agentlab.trials.lookup import LockedTrial, lock_own_trial
from agentlab.worlds.abilities import contents
from agentlab.worlds.registry import open_case, world_of

_RESET = Ending.stopped("cancelled", "The trial was reset before this run had passed.")


class Continued(Model):
    trial_id: str
    run_id: str
    previous_run_id: str
    stage: int
    stages: int
    task: str


class Cleaned(Model):
    trial_id: str
    run_ids: list[str]


def start_trial(lab: Lab, case: Case, seed: int) -> tuple[Started, Briefing]:
    check_case(case, [PERSON], lab.settings)
    require_same_case_version(lab, case)
    snapshot = open_trial_world(lab, case, seed)
    with lab.database.transaction() as connection:
        put_agent(connection, PERSON)
        started = start_run(connection, new_id(), snapshot, PERSON.ref)
        return started, tools_for(load_trial(connection, started.run, lab.settings)).briefing


def open_trial_world(lab: Lab, case: Case, seed: int) -> Snapshot:
    require_idle_server(lab, case)
    snapshot = open_case(case, seed, lab.settings)
    world_of(case).close(snapshot)  # The process that serves its tools opens what they need.
    return at_stage(snapshot, 1, snapshot.state, through=1) if case.stages else snapshot


def finish_trial_run(
    connection: Connection, lab: Lab, run_id: str, ending: Ending, *, observed: Json | None = None
) -> Finished | None:
    """Finish a run that has no job to close its world, and keep its trial for the next run."""
    finished = finish_run(connection, lab, run_id, ending, observed=observed, trial_goes_on=True)
    if finished:
        with suppress(LabError):  # A world that cannot be loaded is already the run's fault.
            world_of(finished.snapshot.case).close(finished.snapshot)
        if finished.run.verdict == "pass":
            keep_passed_state(connection, finished.run.trial_id)
    return finished


def gateway_for_trials(lab: Lab) -> Gateway:
    """Make a gateway on which an answer finishes a person's run."""

    def on_answer(connection: Connection, run: Header) -> None:
        if run.agent_kind == "person":
            finish_trial_run(connection, lab, run.id, Ending(status="completed"))
            # With no worker to take it, the job would only stand in the way of a review.
            if run.capture_id and shared_workers(connection):
                enqueue(connection, "coverage", run.id)

    return Gateway(lab, on_answer)


def prompt_for(briefing: Briefing, url: str, token: str, *, answered: bool = True) -> str:
    """Write the prompt that a person pastes into their assistant.

    Unless `answered`, it asks for no answer: the person verifies the work instead.
    """
    ending = f"and finish by calling {SUBMIT_ANSWER}." if answered else "and say when you are done."
    authorised = f"curl -sS -H 'Authorization: Bearer {token}'"
    lines = [
        briefing.task,
        "",
        f"Work only through the tools below, {ending}",
        "If you have the MCP server `agentlab`, they are its tools. If not, they are HTTP routes",
        f"at {url}, and this lists them:",
        f"  {authorised} {shlex.quote(url + TOOLS_PREFIX)}",
        "A GET takes query parameters. A POST takes a JSON body, which curl sends with -d.",
    ]
    for tool in (each for each in briefing.tools if answered or each.name != SUBMIT_ANSWER):
        takes = "" if tool.name == SUBMIT_ANSWER else f" {sketch(tool.input_schema)}"
        lines += ["", f"{tool.name}: {tool.method} {tool.path}{takes}", f"  {tool.description}"]
        lines += [f"  - {note}" for note in field_notes(tool.input_schema)]
    return "\n".join(lines)


def mcp_config(url: str, token: str) -> Json:
    server = {
        "type": "http",
        "url": url + MCP_PATH,
        "headers": {"Authorization": f"Bearer {token}"},
    }
    return {"mcpServers": {"agentlab": server}}


def next_stage(lab: Lab, name: str, *, discard: bool = False) -> Continued:
    """Begin the stage after a verified one. `discard` undoes any change made since then."""
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
        run, snapshot, state = locked.run, locked.trial.snapshot, locked.trial.state
        if not snapshot.case.stages:
            raise Refused("conflict", "This case has only one stage.")
        verified = passed_state(connection, locked.trial.id)
        if run.verdict != "pass" or verified is None:
            verb = "verify" if run.status == "running" else "reset"
            raise Refused(
                "not_verified",
                f"Stage {snapshot.stage} has not been verified.",
                f"Run `agentlab trial {verb} {locked.trial.id[:8]}`.",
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
        return _begin_run(connection, locked, onward.model_copy(update={"follows": link}))


def reset_trial(lab: Lab, name: str) -> Continued:
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
        oldest = select(runs).where(runs.c.trial_id == locked.trial.id).order_by(runs.c.started_at)
        first = stored_run(connection.execute(oldest.limit(1)).one()).header
        baseline = load_snapshot(connection, first)
        if locked.world.held:  # A world that lives in a process can only be restarted.
            baseline = open_trial_world(lab, baseline.case, baseline.seed)
        finish_trial_run(connection, lab, locked.run.id, _RESET)
        return _begin_run(connection, locked, baseline)


def _begin_run(connection: Connection, locked: LockedTrial, snapshot: Snapshot) -> Continued:
    put_agent(connection, PERSON)
    restart_trial(connection, locked.trial.id, snapshot.state, faults_too=snapshot.follows is None)
    run = add_run(connection, locked.trial.id, new_id(), snapshot, PERSON.ref)
    renew_grants(connection, locked.trial.id)
    return Continued(
        trial_id=run.trial_id,
        run_id=run.id,
        previous_run_id=locked.run.id,
        stage=snapshot.stage,
        stages=len(snapshot.case.stages) + 1,
        task=snapshot.task,
    )


def clean_trial(lab: Lab, name: str, *, abandon: bool = False) -> Cleaned:
    """Delete a trial with its runs and its token. With `abandon`, even if its run is open."""
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
        own = (
            select(runs.c.id).where(runs.c.trial_id == locked.trial.id).order_by(runs.c.started_at)
        )
        run_ids = list(connection.scalars(own))
        _require_unused(connection, locked, run_ids, abandon)
        connection.execute(delete(jobs).where(jobs.c.run_id.in_(run_ids)))
        connection.execute(delete(trials).where(trials.c.id == locked.trial.id))
    if locked.run.status == "running":
        locked.world.close(locked.trial.snapshot)
    return Cleaned(trial_id=locked.trial.id, run_ids=run_ids)


def _require_unused(
    connection: Connection, locked: LockedTrial, run_ids: list[str], abandon: bool
) -> None:
    in_use = locked.run.status == "running" and working_token_hash(connection, locked.trial.id)
    if in_use and not abandon:
        raise Refused(
            "conflict",
            "This trial is in use: its run is open, and its token still works.",
            "Finish it, or add --abandon if nobody is working in it.",
        )
    if connection.scalar(select(exists().where(ACTIVE, jobs.c.run_id.in_(run_ids)))):
        raise Refused("conflict", "This trial is in use: a job is reading its run.", "Let it end.")
    repairs_using = select(repair_grounds).where(repair_grounds.c.id.in_(run_ids))
    if found := connection.execute(repairs_using).first():
        raise Refused(
            "conflict", f"Repair {found.repair_id[:8]} rests on run {found.id[:8]} of this trial."
        )
