"""Read and write a trial's state, files and counters. A writer holds the lock of its run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update
from sqlalchemy.dialects import postgresql

from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Snapshot
from agentlab.core.events import Attached, Intervention, Receipt, StageEnded
from agentlab.core.models import Json, Model
from agentlab.core.results import Traffic
from agentlab.core.settings import Settings
from agentlab.core.stages import following
from agentlab.core.worlds import Trial
from agentlab.store.database import Database
from agentlab.store.files import get_file, put_files
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST, append_event, stored_run
from agentlab.store.tables import events, later_calls, runs, trials

_THIS = trials.c.id == bindparam("trial")
_STATE = select(trials.c.state, trials.c.state_sha256).where(_THIS)
_TRAFFIC = [trials.c[name] for name in Traffic.model_fields]
_ADD_TRAFFIC = (
    update(trials).where(_THIS).values({c: c + bindparam(f"more_{c.name}") for c in _TRAFFIC})
)
# Both rows are locked, so that both are read as they are once the wait for the lock is over.
_LOCK_NEWEST = (
    select(runs, trials.c.state, trials.c.state_sha256)
    .join(trials, trials.c.id == runs.c.trial_id)
    .where(_THIS)
    .order_by(*NEWEST_FIRST)
    .limit(1)
    .with_for_update(of=[runs, trials], key_share=True)
)
_OUTSIDE = "The world was changed by something other than the lab's tools."


@dataclass(frozen=True)
class RunShelf:
    """A run's files, within a transaction."""

    connection: Connection
    run_id: str

    def put(self, content: bytes) -> str:
        put_files(self.connection, [content])
        return sha256(content)

    def get(self, sha256: str) -> bytes:
        return get_file(self.connection, sha256)

    def attach(self, name: str, content: bytes) -> None:
        event = Attached(name=name, sha256=self.put(content), bytes=len(content))
        append_event(self.connection, self.run_id, event)


@dataclass(frozen=True)
class PendingShelf:
    """A run's files, for a tool that runs outside any transaction. `save` commits what it added."""

    database: Database
    _contents: dict[str, bytes] = field(default_factory=dict)
    _attached: list[Attached] = field(default_factory=list)

    def put(self, content: bytes) -> str:
        self._contents[digest := sha256(content)] = content
        return digest

    def get(self, sha256: str) -> bytes:
        if sha256 in self._contents:
            return self._contents[sha256]
        with self.database.reading() as connection:
            return get_file(connection, sha256)

    def attach(self, name: str, content: bytes) -> None:
        self._attached.append(Attached(name=name, sha256=self.put(content), bytes=len(content)))

    @property
    def used(self) -> bool:
        return bool(self._contents)

    def save(self, connection: Connection, run_id: str) -> None:
        put_files(connection, self._contents.values())
        for event in self._attached:
            append_event(connection, run_id, event)


def create_trial(connection: Connection, trial_id: str, state: Json) -> None:
    """Create the trial unless it exists, as it does when a second run of it is imported."""
    creating = postgresql.insert(trials).on_conflict_do_nothing()
    connection.execute(creating, {"id": trial_id, **_saved(state)})


def lock_trial(
    connection: Connection, trial_id: str, settings: Settings
) -> tuple[Header, Trial] | None:
    """Lock a trial and its newest run, and load both."""
    found: Header | None = None
    while row := connection.execute(_LOCK_NEWEST, {"trial": trial_id}).first():
        run = stored_run(row).header
        if run.status == "running" or run == found:
            return run, _noting_outside_change(connection, run, settings, row)
        found = run  # A newer run may have begun during the wait for the lock.
    return None


def load_trial(connection: Connection, run: Header, settings: Settings) -> Trial:
    """Load the trial of a run that is locked."""
    row = connection.execute(_STATE, {"trial": run.trial_id}).one()
    return _noting_outside_change(connection, run, settings, row)


def _noting_outside_change(
    connection: Connection, run: Header, settings: Settings, row: Row[Any, Any]
) -> Trial:
    """Build a trial from its row, and record a change to its state that the lab did not make."""
    trial = as_trial(connection, run, settings, row.state)
    if run.status == "running" and row.state_sha256 not in (None, trial.state_sha256):
        append_event(connection, run.id, Intervention(summary=_OUTSIDE, detail={}))
        accepted = update(trials).values(state_sha256=trial.state_sha256)
        connection.execute(accepted.where(trials.c.id == trial.id))
    return trial


def as_trial(connection: Connection, run: Header, settings: Settings, state: bytes) -> Trial:
    snapshot, shelf = _snapshot_now(connection, run), RunShelf(connection, run.id)
    return Trial(run.trial_id, snapshot, json.loads(state), settings, shelf, sha256(state))


def read_state(connection: Connection, trial_id: str) -> Json:
    state: Json = json.loads(connection.execute(_STATE, {"trial": trial_id}).one().state)
    return state


def load_snapshot(connection: Connection, run: Header) -> Snapshot:
    return Snapshot.model_validate(json.loads(get_file(connection, run.snapshot_sha256)))


def save_state(connection: Connection, trial_id: str, state: Model | Json) -> None:
    connection.execute(update(trials).where(trials.c.id == trial_id), _saved(state))


def keep_passed_state(connection: Connection, trial_id: str) -> None:
    keeping = update(trials).where(_THIS).values(passed_state=trials.c.state)
    connection.execute(keeping, {"trial": trial_id})


def passed_state(connection: Connection, trial_id: str) -> Json | None:
    """Load the state that the trial had when its newest run passed."""
    state = connection.scalar(select(trials.c.passed_state).where(_THIS), {"trial": trial_id})
    kept: Json | None = json.loads(state) if state else None
    return kept


def restart_trial(connection: Connection, trial_id: str, state: Json, *, faults_too: bool) -> None:
    """Make the trial ready for another run, from this state."""
    fresh = {**_saved(state), "passed_state": None, **dict(Traffic())}
    fresh |= {"fault_calls": None} if faults_too else {}
    connection.execute(update(trials).where(trials.c.id == trial_id).values(fresh))


def load_fault_counts(connection: Connection, trial_id: str) -> dict[int, int]:
    """Load the calls that each planned fault has counted, by its position in the plan."""
    saved = connection.scalar(select(trials.c.fault_calls).where(trials.c.id == trial_id))
    return {int(position): count for position, count in json.loads(saved or "{}").items()}


def save_fault_counts(connection: Connection, trial_id: str, counts: Mapping[int, int]) -> None:
    saved = canonical({str(position): count for position, count in counts.items()})
    connection.execute(update(trials).where(trials.c.id == trial_id).values(fault_calls=saved))


def add_traffic(connection: Connection, run: Header, traffic: Traffic) -> None:
    if run.status == "running":
        more = {f"more_{name}": amount for name, amount in traffic}
        connection.execute(_ADD_TRAFFIC, {"trial": run.trial_id, **more})


def traffic_of(connection: Connection, trial_id: str) -> Traffic:
    """Total the open run's requests whose size no receipt holds."""
    row = connection.execute(select(*_TRAFFIC).where(trials.c.id == trial_id)).one()
    return Traffic.model_validate(row._asdict())


def log_later_call(connection: Connection, run_id: str, receipt: Receipt) -> None:
    seq = count_later_calls(connection, run_id) + 1
    connection.execute(
        insert(later_calls).values(run_id=run_id, seq=seq, payload=canonical(receipt))
    )


def count_later_calls(connection: Connection, run_id: str) -> int:
    counting = select(func.count()).where(later_calls.c.run_id == run_id)
    return connection.execute(counting).scalar_one()


def load_later_calls(connection: Connection, run_id: str) -> list[Receipt]:
    query = select(later_calls.c.payload).where(later_calls.c.run_id == run_id)
    payloads = connection.scalars(query.order_by(later_calls.c.seq))
    return [Receipt.model_validate(json.loads(payload)) for payload in payloads]


def _snapshot_now(connection: Connection, run: Header) -> Snapshot:
    """Load the snapshot of the stage that the run has reached."""
    snapshot = load_snapshot(connection, run)
    if snapshot.stage == snapshot.last_stage:
        return snapshot
    ends = select(events.c.payload).where(events.c.run_id == run.id, events.c.kind == "stage_end")
    last = connection.scalar(ends.order_by(events.c.seq.desc()).limit(1))
    return following(snapshot, StageEnded.model_validate(json.loads(last))) if last else snapshot


def _saved(state: Model | Json) -> Json:
    content = canonical(state)
    return {"state": content, "state_sha256": sha256(content)}
