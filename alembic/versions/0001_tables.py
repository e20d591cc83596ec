"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)
ACTIVE = sa.text("status IN ('queued', 'running')")


def required(name, kind, *constraints, **options):
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def seal(*, nullable):
    names = ("fingerprint", "key_id", "public_key", "signature")
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names]


def owned_by(column, name):
    return sa.ForeignKey(column, name=name, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "files",
        required("sha256", sa.Text, primary_key=True),
        required("content", sa.LargeBinary),
    )
    op.create_table(
        "trials",
        required("id", sa.Text, primary_key=True),
        required("state", sa.LargeBinary),
    )
    op.create_table(
        "grants",
        required("token_sha256", sa.Text, primary_key=True),
        required("trial_id", sa.Text, owned_by("trials.id", "grants_trial"), index=True),
        required("expires_at", TIME),
        sa.Column("revoked_at", TIME),
    )
    op.create_table(
        "runs",
        required("id", sa.Text(collation="C"), primary_key=True),
        required("trial_id", sa.Text, owned_by("trials.id", "runs_trial"), index=True),
        sa.Column("case_id", sa.Text),
        sa.Column("capture_id", sa.Text),
        required("snapshot_sha256", sa.Text, sa.ForeignKey("files.sha256", name="runs_snapshot")),
        required("agent_name", sa.Text),
        required("agent_kind", sa.Text),
        required("agent_sha256", sa.Text, sa.ForeignKey("files.sha256", name="runs_agent")),
        required("started_at", TIME),
        required("status", sa.Text),
        sa.Column("finished_at", TIME),
        sa.Column("verdict", sa.Text),
        sa.Column("result", sa.LargeBinary),
        sa.Column("event_count", sa.Integer),
        sa.Column("trace_sha256", sa.Text),
        sa.Column("seal_version", sa.Integer),
        *seal(nullable=True),
        sa.CheckConstraint(
            "status IN ('running', 'completed', 'failed', 'cancelled', 'interrupted')",
            name="runs_status",
        ),
    )
    op.create_index("runs_newest", "runs", ["started_at", "id"])
    op.create_table(
        "events",
        required("run_id", sa.Text(collation="C"), owned_by("runs.id", "events_run")),
        required("seq", sa.Integer),
        required("kind", sa.Text),
        required("payload", sa.LargeBinary),
        sa.PrimaryKeyConstraint("run_id", "seq"),
    )
    op.create_index(
        "events_one_answer",
        "events",
        ["run_id"],
        unique=True,
        postgresql_where=sa.text("kind = 'answer'"),
    )
    op.create_table(
        "assessments",
        required("id", sa.Text, primary_key=True),
        required(
            "run_id", sa.Text(collation="C"), owned_by("runs.id", "assessments_run"), index=True
        ),
        required("run_fingerprint", sa.Text),
        required("kind", sa.Text),
        required("evaluator", sa.Text),
        required("created_at", TIME),
        required("body", sa.LargeBinary),
        *seal(nullable=False),
    )
    op.create_index(
        "assessments_one_coverage",
        "assessments",
        ["run_id", "evaluator"],
        unique=True,
        postgresql_where=sa.text("kind = 'coverage'"),
    )
    op.execute("CREATE SEQUENCE worker_ids AS integer CYCLE")
    op.create_table(
        "jobs",
        required("id", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text),
        sa.Column("request_sha256", sa.Text),
        required("kind", sa.Text),
        required("run_id", sa.Text(collation="C"), index=True),
        required("spec", sa.LargeBinary),
        required("status", sa.Text),
        sa.Column("worker", sa.Integer),
        required("cancel_requested", sa.Boolean, server_default=sa.false()),
        sa.Column("error", sa.LargeBinary),
        required("created_at", TIME, server_default=sa.func.clock_timestamp()),
        sa.UniqueConstraint("request_id", name="jobs_one_per_request"),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'completed', 'failed', 'cancelled', 'interrupted')",
            name="jobs_status",
        ),
        sa.CheckConstraint("status <> 'running' OR worker IS NOT NULL", name="jobs_claimed"),
    )
    op.create_index("jobs_one_active", "jobs", ["run_id"], unique=True, postgresql_where=ACTIVE)
    op.create_index("jobs_queue", "jobs", ["created_at"], postgresql_where=ACTIVE)
