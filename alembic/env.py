"""Runs migrations on the connection that `agentlab.store.migrations` hands over."""

from alembic import context

from agentlab.store.tables import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
)
with context.begin_transaction():
    context.run_migrations()
