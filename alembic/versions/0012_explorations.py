"""Let a job steer an experiment, with no run of its own, and let its workers share a pace."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.drop_constraint("jobs_run", "jobs")
    has_no_run = "(kind IN ('record', 'explore', 'look')) = (run_id IS NULL)"
    op.create_check_constraint("jobs_run", "jobs", has_no_run)
    owner = sa.ForeignKey("experiments.id", name="paces_experiment", ondelete="CASCADE")
    op.create_table(
        "paces",
        sa.Column("experiment_id", sa.Text(collation="C"), owner, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("per_second", sa.Double, nullable=False),
        sa.Column("next_at", sa.Double, nullable=False),
        sa.Column("slowdowns", sa.Integer, nullable=False),
    )
