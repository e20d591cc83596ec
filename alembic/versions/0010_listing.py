"""Index what lists are filtered and ordered by, so that a page costs the same in a full lab."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    on_a_capture, recording = sa.text("capture_id IS NOT NULL"), sa.text("kind = 'record'")
    op.create_index("runs_of_case", "runs", ["case_id", "started_at", "id"])
    op.create_index(
        "runs_of_capture", "runs", ["capture_id", "started_at", "id"], postgresql_where=on_a_capture
    )
    op.create_index("runs_of_verdict", "runs", ["verdict", "started_at", "id"])
    # A good agent and a failure are each common, and rare together. The planner must know that.
    op.create_index("runs_alike", "runs", ["agent_name", "verdict", "case_id"])
    op.execute("CREATE STATISTICS runs_together (mcv) ON agent_name, verdict, case_id FROM runs")
    op.create_index("experiments_newest", "experiments", ["created_at", "id"])
    op.create_index("jobs_recordings", "jobs", ["created_at"], postgresql_where=recording)
