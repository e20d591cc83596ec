"""Finishing a run: observe, judge and seal it in the caller's one transaction."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agentlab.contracts.canonical import canonical, parse_known
from agentlab.contracts.cases import Snapshot
from agentlab.contracts.errors import HarnessFault, LabError, Stopped
from agentlab.contracts.events import Observed, parse_event
from agentlab.contracts.models import Json
from agentlab.contracts.results import Ending, Result
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Trial
from agentlab.gateway.desk import Desk
from agentlab.gateway.dispatch import Gateway
from agentlab.gateway.grants import revoke_grants
from agentlab.gateway.pace import at_its_pace
from agentlab.gateway.secrets import redactor_for
from agentlab.runs.jobs import enqueue
from agentlab.runs.judge import judge, settle_ending
from agentlab.runs.lab import Lab
from agentlab.runs.presence import shared_workers
from agentlab.runs.provider_faults import ending_by_provider
from agentlab.runs.usage import extraction_of, usage_of
from agentlab.store.records import (
    SEAL_VERSION,
    Header,
    StoredEvent,
    StoredRun,
    row_time,
    trace_digest,
)
from agentlab.store.runs import (
    append_event,
    delete_originals,
    load_events,
    lock_run,
    save_finished,
    unredacted,
)
from agentlab.store.trials import (
    keep_passed_state,
    load_snapshot,
    load_trial,
    save_state,
    traffic_of,
)
from agentlab.worlds.registry import observe, world_of


@dataclass(frozen=True)
class Finished:
    """What was sealed."""

    run: Header
    fingerprint: str
    snapshot: Snapshot
    result: Result
    trace: Trace


def finish_run(
    connection: Connection, lab: Lab, run_id: str, ending: Ending, *, observed: Json | None = None
) -> Finished | None:
    """None if it never started or has already finished. `observed` was taken under its lock."""
    run = lock_run(connection, run_id)
    if run is None or run.header.status != "running":
        return None
    header = run.header
    trial = load_trial(connection, header, lab.settings)
    return at_its_pace(
        header, trial, lambda: _finish(connection, lab, header, trial, ending, observed)
    )


def _finish(
    connection: Connection,
    lab: Lab,
    header: Header,
    trial: Trial,
    ending: Ending,
    observed: Json | None,
) -> Finished:
    redactor = redactor_for(connection, header, trial.snapshot.case)
    try:
        facts = observe(trial) if observed is None else observed
    except LabError as error:
        if ending.blame in (None, "agent"):
            fault = HarnessFault(error.code, error.message)
            ending = Ending.failing(error if isinstance(error, Stopped) else fault)
    else:
        append_event(connection, header.id, Observed(facts=facts), redactor)
    if header.agent_kind == "person":  # A job closes the world that it opened.
        with suppress(LabError):  # A world that cannot be loaded is already the run's fault.
            world_of(trial.snapshot.case).close(trial.snapshot)

    stored = load_events(connection, header.id)
    originals = unredacted(connection, header.id, stored)
    trace = _trace_of(stored)
    true_trace = trace if originals is stored else _trace_of(originals)
    ending = redactor.model(settle_ending(ending, true_trace))
    by_person = header.agent_kind == "person"
    snapshot = load_snapshot(connection, header) if trial.snapshot.case.stages else trial.snapshot
    judgement = redactor.model(judge(snapshot, true_trace, ending))
    if excused := ending_by_provider(trace, judgement):
        ending, judgement = excused, redactor.model(judge(snapshot, true_trace, excused))
    from_saved = judgement if true_trace is trace else judge(snapshot, trace, ending)
    result = Result(
        ending=ending,
        answer=trace.answer,
        usage=usage_of(trace.events, metered=not by_person),
        judgement=judgement,
        extraction=extraction_of(trace.events),
        traffic=traffic_of(connection, header.trial_id),
        mixed=trace.mixed,
        rests_on_redacted=from_saved.decisions != judgement.decisions,
    )
    finished = {
        "status": ending.status,
        "finished_at": row_time(),
        "verdict": result.judgement.verdict,
        "event_count": len(stored),
        "trace_sha256": trace_digest(stored),
        "seal_version": SEAL_VERSION,
    }
    unsealed = StoredRun(header.model_copy(update=finished), canonical(result), None)
    seal = lab.keyring.seal(unsealed.document)
    save_finished(connection, replace(unsealed, seal=seal))
    if originals is not stored:
        delete_originals(connection, header.id)
    if not by_person:
        # Only a person's trial goes on from its state.
        if originals is not stored and (state := redactor.json(trial.state)) != trial.state:
            save_state(connection, header.trial_id, state)
        revoke_grants(connection, header.trial_id)
    elif result.judgement.verdict == "pass":
        keep_passed_state(connection, header.trial_id)
    return Finished(unsealed.header, seal.fingerprint, snapshot, result, trace)


def _trace_of(stored: list[StoredEvent]) -> Trace:
    return Trace([parse_event(parse_known(event.payload)) for event in stored])


def gateway_of(lab: Lab) -> Desk:
    """A run that a person drives has no job to finish it, so its answer does."""

    def on_answer(connection: Connection, run: Header) -> None:
        if run.agent_kind == "person":
            finish_run(connection, lab, run.id, Ending(status="completed"))
            # With no worker to take it, the job would only stand in the way of a review.
            if run.capture_id and shared_workers(connection):
                enqueue(connection, "coverage", run.id)

    return Desk(Gateway(lab.database, lab.settings, on_answer))
