"""A trial's state. Whoever changes it holds the lock of the trial's run."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, insert, select, update
from sqlalchemy.dialects import postgresql

from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Snapshot
from agentlab.core.events import Attached, Intervention, Receipt, StageEnded
from agentlab.core.models import Json, Model
from agentlab.core.results import Traffic
from agentlab.core.settings import Settings
from agentlab.core.stages import following
from agentlab.core.worlds import Trial
from agentlab.store.files import get_file, put_files
from agentlab.store.records import Header
from agentlab.store.runs import append_event, stored_run
from agentlab.store.statements import Outcome, Statement, given
from agentlab.store.tables import events, later_calls, trials


@dataclass(frozen=True)
class RunShelf:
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


_THIS = trials.c.id == bindparam("trial")
_SAVED = given("state", "state_sha256")
_CREATE = Statement(
    postgresql.insert(trials).values(**given("id"), **_SAVED).on_conflict_do_nothing()
)
_STATE = Statement(select(trials.c.state, trials.c.state_sha256).where(_THIS))
_SAVE_STATE = Statement(update(trials).where(_THIS).values(_SAVED))
_TRAFFIC = [trials.c[name] for name in Traffic.model_fields]
_TRAFFIC_SO_FAR = Statement(select(*_TRAFFIC).where(_THIS))
_ADD_TRAFFIC = Statement(
    update(trials).where(_THIS).values({c: c + bindparam(f"more_{c.name}") for c in _TRAFFIC})
)
_OUTSIDE = "The world was changed by something other than the lab's tools."


def create_trial(connection: Connection, trial_id: str, state: Json) -> None:
    """Unless it exists, as when a second run of it is imported."""
    _CREATE(connection, id=trial_id, **_saved(state))


def lock_newest(lock: Callable[[], Outcome]) -> Header | None:
    """The run that a locking query finds, even if another replaced it while that one waited."""
    found = None
    while row := lock().first():
        run = stored_run(row).header
        if run.status == "running" or run == found:
            return run
        found = run
    return None


def load_trial(connection: Connection, run: Header, settings: Settings) -> Trial:
    """For the holder of the run's lock. A change that the lab did not make is recorded."""
    [(state, digest)] = _STATE(connection, trial=run.trial_id)
    return as_trial(connection, run, settings, state, digest)


def as_trial(
    connection: Connection, run: Header, settings: Settings, state: bytes, digest: str | None
) -> Trial:
    """As `load_trial`, for one who has read the state and its hash already."""
    if run.status == "running" and digest not in (None, sha256(state)):
        append_event(connection, run.id, Intervention(summary=_OUTSIDE, detail={}))
        save_state(connection, run.trial_id, json.loads(state))
    snapshot, shelf = _snapshot_now(connection, run), RunShelf(connection, run.id)
    return Trial(run.trial_id, snapshot, json.loads(state), settings, shelf)


def read_state(connection: Connection, trial_id: str) -> Json:
    [row] = _STATE(connection, trial=trial_id)
    state: Json = json.loads(row.state)
    return state


def load_snapshot(connection: Connection, run: Header) -> Snapshot:
    return Snapshot.model_validate(json.loads(get_file(connection, run.snapshot_sha256)))


def save_state(connection: Connection, trial_id: str, state: Model | Json) -> None:
    _SAVE_STATE(connection, trial=trial_id, **_saved(state))


def keep_passed_state(connection: Connection, trial_id: str) -> None:
    keeping = update(trials).where(_THIS).values(passed_state=trials.c.state)
    connection.execute(keeping, {"trial": trial_id})


def passed_state(connection: Connection, trial_id: str) -> Json | None:
    """As it stood when the trial's newest run passed."""
    state = connection.scalar(select(trials.c.passed_state).where(_THIS), {"trial": trial_id})
    kept: Json | None = json.loads(state) if state else None
    return kept


def begin_again(connection: Connection, trial_id: str, state: Json, *, faults_too: bool) -> None:
    """Make the trial ready for another run, from this state."""
    fresh = {**_saved(state), "passed_state": None, **dict(Traffic())}
    fresh |= {"fault_calls": None} if faults_too else {}
    connection.execute(update(trials).where(trials.c.id == trial_id).values(fresh))


def count_towards_faults(connection: Connection, trial_id: str, aimed: list[int]) -> dict[int, int]:
    """Count one more call for each of these faults, by position, and give their new counts."""
    this = trials.c.id == trial_id
    calls = json.loads(connection.scalar(select(trials.c.fault_calls).where(this)) or "{}")
    calls |= {str(index): calls.get(str(index), 0) + 1 for index in aimed}
    connection.execute(update(trials).where(this).values(fault_calls=canonical(calls)))
    return {index: calls[str(index)] for index in aimed}


def add_traffic(connection: Connection, run: Header, traffic: Traffic) -> None:
    if run.status == "running":
        more = {f"more_{name}": amount for name, amount in traffic}
        _ADD_TRAFFIC(connection, trial=run.trial_id, **more)


def traffic_of(connection: Connection, trial_id: str) -> Traffic:
    """Of the trial's open run, in the requests whose size no receipt holds."""
    [row] = _TRAFFIC_SO_FAR(connection, trial=trial_id)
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
    """Of the stage that the run has reached."""
    snapshot = load_snapshot(connection, run)
    if snapshot.stage == snapshot.last_stage:
        return snapshot
    ends = select(events.c.payload).where(events.c.run_id == run.id, events.c.kind == "stage_end")
    last = connection.scalar(ends.order_by(events.c.seq.desc()).limit(1))
    return following(snapshot, StageEnded.model_validate(json.loads(last))) if last else snapshot


def _saved(state: Model | Json) -> Json:
    content = canonical(state)
    return {"state": content, "state_sha256": sha256(content)}
