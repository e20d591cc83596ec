"""Start a run, and finish it: observe, judge and seal in the caller's transaction."""

import json
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from agentlab.core.agents import AgentRef
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import ANY_RECORDING, Snapshot
from agentlab.core.errors import HarnessFault, LabError, Stopped
from agentlab.core.events import Noted, Observed, parse_event
from agentlab.core.models import Json
from agentlab.core.results import Ending, Judgement, Result
from agentlab.core.trace import Trace
from agentlab.core.usage import extraction_of, usage_of, user_of
from agentlab.gateway.grants import issue_grant, revoke_grants
from agentlab.gateway.transactions import redactor_for
from agentlab.llm.failures import HARNESS_FAULTS
from agentlab.runner.judge import judge, settle_ending
from agentlab.store.files import put_files
from agentlab.store.lab import Lab
from agentlab.store.records import (
    SEAL_VERSION,
    Header,
    StoredEvent,
    StoredRun,
    new_id,
    row_time,
    trace_digest,
)
from agentlab.store.runs import (
    append_event,
    create_run,
    delete_originals,
    load_events,
    lock_run,
    save_finished,
    unredacted,
)
from agentlab.store.trials import create_trial, load_snapshot, load_trial, save_state, traffic_of
from agentlab.worlds.registry import observe


@dataclass(frozen=True)
class Started:
    run: Header
    snapshot: Snapshot = field(repr=False)
    token: str = field(repr=False)


@dataclass(frozen=True)
class Finished:
    """A run that has just been sealed."""

    run: Header
    fingerprint: str
    snapshot: Snapshot
    result: Result
    trace: Trace


def start_run(connection: Connection, run_id: str, snapshot: Snapshot, agent: AgentRef) -> Started:
    """Create a trial, its first run and its token. The agent's files must be stored already."""
    trial_id = new_id()
    create_trial(connection, trial_id, snapshot.state)
    run = add_run(connection, trial_id, run_id, snapshot, agent)
    return Started(run, snapshot, issue_grant(connection, trial_id))


def add_run(
    connection: Connection, trial_id: str, run_id: str, snapshot: Snapshot, agent: AgentRef
) -> Header:
    saved = canonical(snapshot)
    run = Header(
        id=run_id,
        trial_id=trial_id,
        case_id=None if snapshot.case.id == ANY_RECORDING else snapshot.case.id,
        capture_id=snapshot.capture.id if snapshot.capture else None,
        snapshot_sha256=sha256(saved),
        agent_name=agent.name,
        agent_kind=agent.kind,
        agent_sha256=agent.sha256,
        started_at=row_time(),
    )
    put_files(connection, [saved])
    create_run(connection, run)
    return run


def finish_run(
    connection: Connection,
    lab: Lab,
    run_id: str,
    ending: Ending,
    *,
    observed: Json | None = None,
    trial_goes_on: bool = False,
) -> Finished | None:
    """Observe, judge and seal a run. Return None if it never started or has already finished.

    Give `observed` if it was taken under the run's lock. Unless the `trial_goes_on` to another
    run, its token is revoked and its state is redacted.
    """
    run = lock_run(connection, run_id)
    if run is None or run.header.status != "running":
        return None
    header = run.header
    trial = load_trial(connection, header, lab.settings)
    redactor = redactor_for(connection, header, trial.snapshot.case)
    try:
        facts = observe(trial) if observed is None else observed
    except LabError as error:
        if ending.blame in (None, "agent"):
            fault = HarnessFault(error.code, error.message)
            ending = Ending.failing(error if isinstance(error, Stopped) else fault)
    else:
        append_event(connection, header.id, Observed(facts=facts), redactor)

    stored = load_events(connection, header.id)
    originals = unredacted(connection, header.id, stored)
    trace = _trace_of(stored)
    true_trace = trace if originals is stored else _trace_of(originals)
    ending = redactor.model(settle_ending(ending, true_trace))
    snapshot = load_snapshot(connection, header) if trial.snapshot.case.stages else trial.snapshot
    judgement = redactor.model(judge(snapshot, true_trace, ending))
    if excused := ending_by_provider(trace, judgement):
        ending, judgement = excused, redactor.model(judge(snapshot, true_trace, excused))
    from_saved = judgement if true_trace is trace else judge(snapshot, trace, ending)
    result = Result(
        ending=ending,
        answer=trace.answer,
        usage=usage_of(trace.events, metered=header.metered),
        judgement=judgement,
        user=user_of(trace.events),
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
    if not trial_goes_on:
        if originals is not stored and (state := redactor.json(trial.state)) != trial.state:
            save_state(connection, header.trial_id, state)
        revoke_grants(connection, header.trial_id)
    return Finished(unsealed.header, seal.fingerprint, snapshot, result, trace)


def ending_by_provider(trace: Trace, judgement: Judgement) -> Ending | None:
    """Return a harness fault as the ending, if a provider's may explain the judgement.

    An answer that is right stands. So does a violation, which no outage excuses. Declining to
    answer may be right for the case, but then it is the outage that passed.
    """
    conduct = judgement.conduct
    stands = judgement.verdict == "pass" and not conduct.abstained
    if stands or conduct.violations or judgement.verdict not in ("pass", "fail"):
        return None
    for event in trace.events:
        if isinstance(event, Noted) and event.code in HARNESS_FAULTS:
            return Ending.failing(HarnessFault(event.code, event.message))
    return None


def note_of(fault: HarnessFault) -> Noted:
    """Build the event which says that a program ended with this fault unresolved."""
    return Noted(code=fault.code, message=str(fault))


def _trace_of(stored: list[StoredEvent]) -> Trace:
    return Trace([parse_event(json.loads(event.payload)) for event in stored])
