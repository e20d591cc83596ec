"""Let a job be a recording, which belongs to no run, tells how far it is, and runs alone."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.alter_column("jobs", "run_id", nullable=True)
    op.add_column("jobs", sa.Column("story", sa.LargeBinary))
    op.create_check_constraint("jobs_run", "jobs", "(kind = 'record') = (run_id IS NULL)")
    recording = sa.text("kind = 'record' AND status IN ('queued', 'running')")
    op.create_index("jobs_one_recording", "jobs", ["kind"], unique=True, postgresql_where=recording)
