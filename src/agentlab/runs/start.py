"""Starting a run: a fresh trial, its snapshot, and the grant that opens its tools."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from agentlab.contracts.agents import AgentRef
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.cases import Snapshot
from agentlab.gateway.grants import issue_grant
from agentlab.store.files import put_files
from agentlab.store.records import Header, new_id, row_time
from agentlab.store.runs import create_run
from agentlab.store.trials import create_trial
from agentlab.worlds.recording.world import ANY_RECORDING


@dataclass(frozen=True)
class Started:
    run: Header
    snapshot: Snapshot = field(repr=False)
    token: str = field(repr=False)


def start_run(connection: Connection, run_id: str, snapshot: Snapshot, agent: AgentRef) -> Started:
    """The agent's files are already stored."""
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
