"""Bring a database up to this release's schema, once, however many commands start together."""

from sqlalchemy import Connection, func, select, text

from agentlab.core.errors import HarnessFault
from agentlab.core.settings import bundled
from agentlab.store.database import Database
from agentlab.store.tables import REVISION, VERSION_TABLE

_MIGRATION_LOCK = 0x4C41_4230
_OLDEST_SERVER = 15


def migrate(database: Database) -> bool:
    """Upgrade the database's schema. Return True if anything had to change."""
    with database.transaction() as connection:
        if _revision(connection) == REVISION:
            return False
    try:
        with database.transaction() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if _revision(connection) == REVISION:
                return False
            _check_usable(connection)
            _upgrade(connection)
    except HarnessFault as error:
        if error.code != "database_refused":
            raise
        advice = "Point AGENTLAB_DATABASE_URL at an empty database that its user owns."
        raise HarnessFault(error.code, error.message, advice) from error
    return True


def _revision(connection: Connection) -> str | None:
    # Not `to_regclass`, whose cache can miss a table that was made while this waited for the lock.
    visible = text("SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)")
    if connection.scalar(visible, {"name": VERSION_TABLE}) is None:
        return None
    return connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))  # type: ignore[no-any-return]


def _check_usable(connection: Connection) -> None:
    major = int((connection.dialect.server_version_info or (0,))[0])
    if major < _OLDEST_SERVER:
        raise HarnessFault(
            "database_too_old",
            f"The database runs PostgreSQL {major}, and the lab needs {_OLDEST_SERVER} or newer.",
            "Upgrade it, or unset AGENTLAB_DATABASE_URL to use the lab's own.",
        )
    if (_revision(connection) or "") > REVISION:
        raise HarnessFault(
            "database_too_new", "The database was made by a newer Agent Lab.", "Upgrade this one."
        )


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(bundled("alembic")).replace("%", "%%"))
    command.upgrade(config, REVISION)
