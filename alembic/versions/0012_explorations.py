"""Let a job steer an exploration. Like a recording, it belongs to no run."""

from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.drop_constraint("jobs_run", "jobs")
    has_no_run = "(kind IN ('record', 'explore')) = (run_id IS NULL)"
    op.create_check_constraint("jobs_run", "jobs", has_no_run)
