"""Let a trial hold a chain of runs, one open at a time, and log the calls that follow a pass."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("trials", sa.Column("state_sha256", sa.Text))
    op.add_column("trials", sa.Column("passed_state", sa.LargeBinary))
    for name in ("round_trips", "request_bytes", "response_bytes"):
        op.add_column("trials", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    running = sa.text("status = 'running'")
    op.create_index("runs_one_open", "runs", ["trial_id"], unique=True, postgresql_where=running)
    owner = sa.ForeignKey("runs.id", name="later_calls_run", ondelete="CASCADE")
    op.create_table(
        "later_calls",
        sa.Column("run_id", sa.Text(collation="C"), owner, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
    op.execute(
        "CREATE TRIGGER later_calls_never_change BEFORE UPDATE ON later_calls"
        " FOR EACH ROW EXECUTE FUNCTION refuse_change()"
    )
