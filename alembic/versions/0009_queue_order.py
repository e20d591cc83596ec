"""Let a worker find its next job, and its running ones, without reading the whole queue."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.execute(
        "CREATE INDEX jobs_in_turn ON jobs (status, (experiment_id IS NOT NULL), created_at)"
        " WHERE status IN ('queued', 'running')"
    )
    op.execute("DROP INDEX jobs_queue")
