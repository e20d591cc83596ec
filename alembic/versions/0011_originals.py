"""Keep the unredacted form of an open run's events, so that its checks see the true values."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    owner = sa.ForeignKey("runs.id", name="original_events_run", ondelete="CASCADE")
    op.create_table(
        "original_events",
        sa.Column("run_id", sa.Text(collation="C"), owner, primary_key=True),
        sa.Column("saved_sha256", sa.Text, primary_key=True),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
