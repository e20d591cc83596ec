"""Read and write runs, their events and their assessments, and hide those of a blind holdout."""

import functools
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    DateTime,
    Insert,
    LargeBinary,
    Row,
    Table,
    Text,
    bindparam,
    delete,
    exists,
    insert,
    literal,
    select,
    update,
)
from sqlalchemy.dialects import postgresql

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput
from agentlab.core.events import Event
from agentlab.core.instants import from_datetime
from agentlab.core.models import Json, Model
from agentlab.core.redaction import Redactor
from agentlab.store.database import NO_TIME
from agentlab.store.files import fetch_files
from agentlab.store.keys import Seal
from agentlab.store.records import (
    AssessmentHeader,
    Header,
    Record,
    StoredAssessment,
    StoredEvent,
    StoredRun,
    agent_file_digests,
    attached_digests,
)
from agentlab.store.tables import (
    assessments,
    attempts,
    events,
    experiments,
    jobs,
    one_of,
    original_events,
    repairs,
    runs,
    trials,
)

M = TypeVar("M", bound=Model)

NEWEST_FIRST = (runs.c.started_at.desc(), runs.c.id.desc())
NOT_FIXED_GUESS = ~exists().where(attempts.c.run_id == runs.c.id, attempts.c.yardstick)
"""Leaves out the runs that an experiment adds for its fixed guess, which would crowd lists."""

UNDECIDED = ("captured", "triaged", "validating")
# Under other names, so that they are not taken for the tables of the query that these go into.
_experiment, _attempt = experiments.alias(), attempts.alias()

BLIND_EXPERIMENTS = (
    select(_experiment.c.id)
    .join(repairs, repairs.c.id == _experiment.c.holdout_of)
    .where(repairs.c.state.in_(UNDECIDED))
)
BLIND_RUNS = select(_attempt.c.run_id).where(_attempt.c.experiment_id.in_(BLIND_EXPERIMENTS))
VISIBLE = runs.c.id.not_in(BLIND_RUNS)

_ENDING = [name for name, field in Header.model_fields.items() if not field.is_required()]
_SEAL = list(Seal.model_fields)
_READ = select(runs).where(runs.c.id == bindparam("run"))
_LOCK = _READ.with_for_update(key_share=True)
_EVENT = select(
    bindparam("run", type_=Text),
    literal(0),  # A trigger numbers the event, under the run's lock.
    bindparam("event_kind", type_=Text),
    bindparam("content", type_=LargeBinary),
)


def find_run(connection: Connection, name: str) -> str:
    """Find the ID that `name` stands for: an ID, a unique prefix of one, or `latest`."""
    name = name.strip().lower()
    if name == "latest":
        newest = select(runs.c.id).where(NOT_FIXED_GUESS, VISIBLE).order_by(*NEWEST_FIRST)
        found = connection.scalars(newest.limit(1)).all()
        if not found:
            raise BadInput(
                "not_found", "There are no runs yet.", "Try `agentlab run missing-config`."
            )
        return str(found[0])
    hint = "`agentlab runs` lists them."
    return require_visible(
        connection, find_id(connection, runs.c.id, name, noun="run", listing=hint)
    )


def find_id(connection: Connection, column: Any, prefix: str, *, noun: str, listing: str) -> str:
    found = []
    if re.fullmatch(r"[0-9a-f-]{1,36}", prefix := prefix.strip().lower()):
        found = list(connection.scalars(select(column).where(column.like(f"{prefix}%")).limit(2)))
    if len(found) > 1:
        raise BadInput("ambiguous_id", f"Several {noun}s begin {prefix}.", "Give more of the ID.")
    if not found:
        raise BadInput("not_found", f"There is no {noun} {prefix[:40]!r}.", listing)
    return str(found[0])


def require_visible(connection: Connection, found: str, blind: Any = BLIND_RUNS) -> str:
    """Return the ID, or raise if it is among those that `blind` selects."""
    if connection.scalar(blind.where(blind.selected_columns[0] == found)):
        raise BadInput(
            "forbidden",
            "That is part of a repair's holdout, which stays blind until the repair is accepted, "
            "rejected, superseded or stale.",
        )
    return found


def run_exists(connection: Connection, run_id: str) -> bool:
    return connection.scalar(select(runs.c.id).where(runs.c.id == run_id)) is not None


def create_run(connection: Connection, header: Header) -> None:
    connection.execute(insert(runs), _columns(header))


def lock_run(connection: Connection, run_id: str) -> StoredRun | None:
    """Hold back other writers of the run, its events and its trial until the commit."""
    row = connection.execute(_LOCK, {"run": run_id}).first()
    return stored_run(row) if row else None


def save_finished(connection: Connection, run: StoredRun) -> None:
    assert run.seal, "a run finishes only with its seal"
    ending = {name: value for name, value in _columns(run.header).items() if name in _ENDING}
    finished = {**ending, "result": run.result, **_columns(run.seal)}
    connection.execute(update(runs).where(runs.c.id == run.header.id), finished)


def delete_run(connection: Connection, run_id: str) -> None:
    """Delete a run with its trial, grant, events, assessments and jobs."""
    trial_id = select(runs.c.trial_id).where(runs.c.id == run_id).scalar_subquery()
    connection.execute(delete(trials).where(trials.c.id == trial_id))
    connection.execute(delete(jobs).where(jobs.c.run_id == run_id))


def appending(*conditions: ColumnElement[bool]) -> Insert:
    """Build the statement that appends an `event_row`, if these conditions hold."""
    columns = [events.c.run_id, events.c.seq, events.c.kind, events.c.payload]
    return insert(events).from_select(columns, _EVENT.where(*conditions))


_APPEND = appending()


def append_event(
    connection: Connection, run_id: str, event: Event, redactor: Redactor | None = None
) -> None:
    connection.execute(_APPEND, event_row(connection, run_id, event, redactor))


def event_row(
    connection: Connection, run_id: str, event: Event, redactor: Redactor | None = None
) -> Json:
    """Redact an event for saving, and keep its original for the checks until the run ends."""
    saved = (redactor or Redactor()).model(event)
    payload = canonical(saved)
    if saved is not event:
        # The lock waits for a run that is being sealed, which would not delete this one.
        still_open = (
            select(runs.c.id, literal(sha256(payload)), literal(canonical(event)))
            .where(runs.c.id == run_id, runs.c.status == "running")
            .with_for_update(read=True)
        )
        keeping = postgresql.insert(original_events).from_select(
            original_events.c.keys(), still_open
        )
        connection.execute(keeping.on_conflict_do_nothing())
    return {"run": run_id, "event_kind": event.kind, "content": payload}


def unredacted(connection: Connection, run_id: str, saved: list[StoredEvent]) -> list[StoredEvent]:
    """Restore what was redacted from an open run's events. Return `saved` if nothing was."""
    rows = connection.execute(select(original_events).where(original_events.c.run_id == run_id))
    kept = {row.saved_sha256: row.payload for row in rows}
    if not kept:
        return saved
    return [StoredEvent(e.seq, e.kind, kept.get(sha256(e.payload), e.payload)) for e in saved]


def delete_originals(connection: Connection, run_id: str) -> None:
    connection.execute(delete(original_events).where(original_events.c.run_id == run_id))


def load_events(
    connection: Connection, run_id: str, *, after: int | None = None
) -> list[StoredEvent]:
    query = select(events).where(events.c.run_id == run_id).order_by(events.c.seq)
    if after is not None:
        query = query.where(events.c.seq > after)
    return list(map(_stored_event, connection.execute(query)))


def save_assessment(connection: Connection, assessment: StoredAssessment) -> None:
    row = {**_columns(assessment.header), "body": assessment.body, **_columns(assessment.seal)}
    connection.execute(insert(assessments), row)


def load_record(connection: Connection, run_id: str) -> Record:
    row = connection.execute(_READ, {"run": run_id}).first()
    if row is None:
        raise BadInput("not_found", "There is no such run.", "`agentlab runs` lists them.")
    return load_records(connection, [stored_run(row)])[0]


def load_records(connection: Connection, stored: Sequence[StoredRun]) -> list[Record]:
    """Load all that is saved of these runs, in five queries however many they are."""
    headers = [run.header for run in stored]
    ids = [header.id for header in headers]
    files = fetch_files(
        connection, {d for h in headers for d in (h.snapshot_sha256, h.agent_sha256)}
    )
    traces: dict[str, list[StoredEvent]] = {run_id: [] for run_id in ids}
    their_events = select(events).where(one_of(events.c.run_id, ids))
    for row in connection.execute(their_events.order_by(events.c.run_id, events.c.seq)):
        traces[row.run_id].append(_stored_event(row))
    of_agents = {h.agent_sha256: agent_file_digests(h, files) for h in headers}
    named = {h.id: [*of_agents[h.agent_sha256], *attached_digests(traces[h.id])] for h in headers}
    files |= fetch_files(connection, {digest for each in named.values() for digest in each})
    assessed: dict[str, list[StoredAssessment]] = {run_id: [] for run_id in ids}
    later = select(assessments).where(one_of(assessments.c.run_id, ids))
    for row in connection.execute(later.order_by(assessments.c.created_at, assessments.c.id)):
        header, seal = _model(AssessmentHeader, assessments, row), _model(Seal, assessments, row)
        assessed[row.run_id].append(StoredAssessment(header, row.body or b"", seal))

    def own_files(header: Header) -> dict[str, bytes]:
        digests = (header.snapshot_sha256, header.agent_sha256, *named[header.id])
        return {digest: files[digest] for digest in digests if digest in files}

    return [
        Record(run, own_files(run.header), traces[run.header.id], assessed[run.header.id])
        for run in stored
    ]


def _stored_event(row: Any) -> StoredEvent:
    return StoredEvent(row.seq or 0, row.kind or "", row.payload or b"")


def stored_run(row: Row[Any]) -> StoredRun:
    parts = {name: getattr(row, name) for name in _SEAL}
    sealed = any(part is not None for part in parts.values())
    seal = Seal(**{name: part or "" for name, part in parts.items()}) if sealed else None
    return StoredRun(_model(Header, runs, row), row.result, seal)


def _model(model: type[M], table: Table, row: Row[Any]) -> M:
    fields = {}
    for name, blank in _blanks(model, table):
        value = blank if (value := getattr(row, name)) is None else value
        fields[name] = from_datetime(value) if isinstance(value, datetime) else value
    return model.model_validate(fields)


@functools.cache
def _blanks(model: type[Model], table: Table) -> list[tuple[str, object]]:
    """List what each field reads as when NULL. A blank lets the seal report the damage."""
    columns = [table.c[name] for name in model.model_fields]
    return [
        (
            str(each.name),
            None if each.nullable else NO_TIME if isinstance(each.type, DateTime) else "",
        )
        for each in columns
    ]


def _columns(model: Model) -> Json:
    return {
        name: datetime.fromisoformat(value) if value and name.endswith("_at") else value
        for name, value in model
    }
