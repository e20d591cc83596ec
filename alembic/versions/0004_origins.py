"""Remember the folder and the commit that each version of an agent was read from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("agent_versions", sa.Column("origin", sa.LargeBinary))
