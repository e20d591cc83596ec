"""Add planned faults' counters, agents' versions, experiments, and the ledger of their spend."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.Text(collation="C")

FROZEN_PLAN = """
CREATE TRIGGER experiments_plan_frozen BEFORE UPDATE OF id, plan, created_at ON experiments
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER attempts_never_change BEFORE UPDATE ON attempts
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
"""


def required(name, kind, *constraints, **options):
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def experiment_id(table, **options):
    key = sa.ForeignKey("experiments.id", name=f"{table}_experiment", ondelete="CASCADE")
    return sa.Column("experiment_id", ID, key, index=True, **options)


def upgrade() -> None:
    op.add_column("trials", sa.Column("fault_calls", sa.LargeBinary))
    op.create_table(
        "experiments",
        required("id", ID, primary_key=True),
        required("plan", sa.LargeBinary),
        required("created_at", sa.DateTime(timezone=True)),
        sa.Column("max_cost_usd", sa.Double),
        sa.Column("halted", sa.LargeBinary),
    )
    op.create_table(
        "attempts",
        required("run_id", ID, primary_key=True),
        experiment_id("attempts", nullable=False),
        required("slot", sa.Integer),
        required("round", sa.Integer),
        required("yardstick", sa.Boolean),
        sa.UniqueConstraint("experiment_id", "slot", "round", name="attempts_one_a_round"),
    )
    op.create_table(
        "charges",
        required("run_id", ID),
        required("call", sa.Integer),
        required("attempt", sa.Integer),
        experiment_id("charges", nullable=False),
        required("state", sa.Text),
        sa.Column("usd", sa.Double),
        sa.PrimaryKeyConstraint("run_id", "call", "attempt"),
        sa.CheckConstraint("state IN ('reserved', 'settled', 'unknown')", name="charges_state"),
        sa.CheckConstraint("state <> 'settled' OR usd IS NOT NULL", name="charges_settled"),
    )
    op.add_column("jobs", experiment_id("jobs"))
    op.create_table(
        "agent_versions",
        required("sha256", sa.Text, sa.ForeignKey("files.sha256", name="agent_versions_file")),
        required("name", sa.Text, index=True),
        sa.Column("on_disk_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.execute(
        "INSERT INTO agent_versions"
        " SELECT agent_sha256, min(agent_name), max(started_at) FROM runs GROUP BY agent_sha256"
    )
    op.create_index("runs_of_agent", "runs", ["agent_name", "started_at", "id"])
    op.execute(FROZEN_PLAN)
