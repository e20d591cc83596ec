"""The tables, as queries see them. Their checks and triggers are in `alembic/versions/`."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    Table,
    Text,
    UniqueConstraint,
    any_,
    column,
    literal,
    table,
    text,
)

REVISION = "0013"
VERSION_TABLE = "agentlab_schema"

metadata = MetaData()

_TIME = DateTime(timezone=True)
_ID = Text(collation="C")
"""Byte order, so that the primary key also finds a row by a prefix of its ID."""
_ACTIVE = text("status IN ('queued', 'running')")


def _required(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def _seal(*, nullable: bool) -> list[Column[str]]:
    names = ("fingerprint", "key_id", "public_key", "signature")
    return [Column(name, Text, nullable=nullable) for name in names]


def _owned_by(key: str, name: str) -> ForeignKey:
    return ForeignKey(key, name=name, ondelete="CASCADE")


files = Table(
    "files",
    metadata,
    _required("sha256", Text, primary_key=True),
    _required("content", LargeBinary),
)

# `on_disk_at` is when a version was last run as its files stood, which `@previous` goes by.
agent_versions = Table(
    "agent_versions",
    metadata,
    _required(
        "sha256", Text, ForeignKey("files.sha256", name="agent_versions_file"), primary_key=True
    ),
    _required("name", Text, index=True),
    Column("on_disk_at", _TIME),
    Column("origin", LargeBinary),
)

trials = Table(
    "trials",
    metadata,
    _required("id", Text, primary_key=True),
    _required("state", LargeBinary),
    Column("fault_calls", LargeBinary),
    # As the lab last saved it, so that a change made by anything else shows.
    Column("state_sha256", Text),
    Column("passed_state", LargeBinary),
    *(
        _required(name, BigInteger, server_default="0")
        for name in ("round_trips", "request_bytes", "response_bytes")
    ),
)

grants = Table(
    "grants",
    metadata,
    _required("token_sha256", Text, primary_key=True),
    _required("trial_id", Text, _owned_by("trials.id", "grants_trial"), index=True),
    _required("expires_at", _TIME),
    Column("revoked_at", _TIME),
)

runs = Table(
    "runs",
    metadata,
    _required("id", _ID, primary_key=True),
    _required("trial_id", Text, _owned_by("trials.id", "runs_trial"), index=True),
    Column("case_id", Text),
    Column("capture_id", Text),
    _required("snapshot_sha256", Text, ForeignKey("files.sha256", name="runs_snapshot")),
    _required("agent_name", Text),
    _required("agent_kind", Text),
    _required("agent_sha256", Text, ForeignKey("files.sha256", name="runs_agent")),
    _required("started_at", _TIME),
    _required("status", Text),
    Column("finished_at", _TIME),
    Column("verdict", Text),
    Column("result", LargeBinary),
    Column("event_count", Integer),
    Column("trace_sha256", Text),
    Column("seal_version", Integer),
    *_seal(nullable=True),
    Index("runs_newest", "started_at", "id"),
    Index("runs_of_agent", "agent_name", "started_at", "id"),
    Index("runs_of_case", "case_id", "started_at", "id"),
    Index(
        "runs_of_capture",
        "capture_id",
        "started_at",
        "id",
        postgresql_where=text("capture_id IS NOT NULL"),
    ),
    Index("runs_of_verdict", "verdict", "started_at", "id"),
    Index("runs_alike", "agent_name", "verdict", "case_id"),
    Index("runs_one_open", "trial_id", unique=True, postgresql_where=text("status = 'running'")),
)

events = Table(
    "events",
    metadata,
    _required("run_id", _ID, _owned_by("runs.id", "events_run"), primary_key=True),
    _required("seq", Integer, primary_key=True, autoincrement=False),
    _required("kind", Text),
    _required("payload", LargeBinary),
    Index("events_one_answer", "run_id", unique=True, postgresql_where=text("kind = 'answer'")),
)

# What redaction took out of an open run's events. It is deleted when the run is sealed.
original_events = Table(
    "original_events",
    metadata,
    _required("run_id", _ID, _owned_by("runs.id", "original_events_run"), primary_key=True),
    _required("saved_sha256", Text, primary_key=True),
    _required("payload", LargeBinary),
)

# Made after a run had passed, and so outside its seal.
later_calls = Table(
    "later_calls",
    metadata,
    _required("run_id", _ID, _owned_by("runs.id", "later_calls_run"), primary_key=True),
    _required("seq", Integer, primary_key=True, autoincrement=False),
    _required("payload", LargeBinary),
)

assessments = Table(
    "assessments",
    metadata,
    _required("id", Text, primary_key=True),
    _required("run_id", _ID, _owned_by("runs.id", "assessments_run"), index=True),
    _required("run_fingerprint", Text),
    _required("kind", Text),
    _required("evaluator", Text),
    _required("created_at", _TIME),
    _required("body", LargeBinary),
    *_seal(nullable=False),
    Index(
        "assessments_one_coverage",
        "run_id",
        "evaluator",
        unique=True,
        postgresql_where=text("kind = 'coverage'"),
    ),
)

experiments = Table(
    "experiments",
    metadata,
    _required("id", _ID, primary_key=True),
    _required("plan", LargeBinary),
    _required("created_at", _TIME),
    Column("max_cost_usd", Double),
    Column("halted", LargeBinary),
    Column("holdout_of", _ID, ForeignKey("repairs.id", name="experiments_repair")),
    Index("experiments_newest", "created_at", "id"),
)


def _experiment_id(owner: str, *, nullable: bool = False) -> Column[str]:
    key = _owned_by("experiments.id", f"{owner}_experiment")
    return Column("experiment_id", _ID, key, index=True, nullable=nullable)


# Which run was made for which place in a plan. Each `resume` is a new round.
attempts = Table(
    "attempts",
    metadata,
    _required("run_id", _ID, primary_key=True),
    _experiment_id("attempts"),
    _required("slot", Integer),
    _required("round", Integer),
    _required("yardstick", Boolean),
    UniqueConstraint("experiment_id", "slot", "round", name="attempts_one_a_round"),
)

# `usd` is the cost of a settled call, and otherwise the most that it was expected to cost.
charges = Table(
    "charges",
    metadata,
    _required("run_id", _ID, primary_key=True),
    _required("call", Integer, primary_key=True, autoincrement=False),
    _required("attempt", Integer, primary_key=True, autoincrement=False),
    _experiment_id("charges"),
    _required("state", Text),
    Column("usd", Double),
)

# How fast an experiment's workers may call a model that has refused some calls as too many.
paces = Table(
    "paces",
    metadata,
    Column("experiment_id", _ID, _owned_by("experiments.id", "paces_experiment"), primary_key=True),
    _required("model", Text, primary_key=True),
    _required("per_second", Double),
    _required("next_at", Double),
    _required("slowdowns", Integer),
)

worker_ids = Sequence("worker_ids", metadata=metadata)

jobs = Table(
    "jobs",
    metadata,
    _required("id", Text, primary_key=True),
    Column("request_id", Text),
    Column("request_sha256", Text),
    _required("kind", Text),
    # Not a foreign key: a run has its ID once it is queued, and a row once it starts.
    # A recording has no run, and nor has the job that steers an experiment.
    Column("run_id", _ID, index=True),
    _required("spec", LargeBinary),
    _required("status", Text),
    Column("worker", Integer),
    _required("cancel_requested", Boolean),
    Column("error", LargeBinary),
    _required("created_at", _TIME),
    _experiment_id("jobs", nullable=True),
    Column("story", LargeBinary),
    UniqueConstraint("request_id", name="jobs_one_per_request"),
    Index(
        "jobs_one_recording",
        "kind",
        unique=True,
        postgresql_where=text(f"kind = 'record' AND {_ACTIVE}"),
    ),
    Index("jobs_recordings", "created_at", postgresql_where=text("kind = 'record'")),
    Index("jobs_one_active", "run_id", unique=True, postgresql_where=_ACTIVE),
    Index(
        "jobs_in_turn",
        "status",
        text("(experiment_id IS NOT NULL)"),
        "created_at",
        postgresql_where=_ACTIVE,
    ),
)

# The last three columns follow from the history, and only its trigger writes them.
repairs = Table(
    "repairs",
    metadata,
    _required("id", _ID, primary_key=True),
    _required("fingerprint", Text),
    _required("created_at", _TIME),
    _required("state", Text),
    _required("entries", Integer),
    _required("swapping", Boolean),
    Index(
        "repairs_one_open",
        "fingerprint",
        unique=True,
        postgresql_where=text("state NOT IN ('superseded', 'stale')"),
    ),
)

repair_entries = Table(
    "repair_entries",
    metadata,
    _required(
        "repair_id", _ID, ForeignKey("repairs.id", name="repair_entries_repair"), primary_key=True
    ),
    _required("seq", Integer, primary_key=True, autoincrement=False),
    _required("kind", Text),
    _required("was", Text),
    _required("state", Text),
    _required("payload", LargeBinary),
    *_seal(nullable=False),
)

reviewers = Table(
    "reviewers",
    metadata,
    _required("id", Text, primary_key=True),
    _required("body", LargeBinary),
    *_seal(nullable=False),
)

# Views, which only a delete reads: the IDs that each repair's history names, the files that any row
# names, and those together with the files of every stored version of an agent.
repair_grounds = table("repair_grounds", column("repair_id"), column("id"))
named_files = table("named_files", column("sha256"))
needed_files = table("needed_files", column("sha256"))


def one_of(column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
    """Match any of the values. Unlike `IN`, it takes one parameter however many they are."""
    return column == any_(literal(list(values), ARRAY(Text)))
