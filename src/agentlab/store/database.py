"""Connections and transactions, with PostgreSQL's failures turned into the lab's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError, TimeoutError

from agentlab.contracts.errors import BadInput, HarnessFault, database_full

_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
# Without keepalives, a peer that is cut off holds its locks, or waits for a reply, for hours.
_CLIENT_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 15_000,
    "client_encoding": "UTF8",
}
_SERVER_SETTINGS = """
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 2;
    SET tcp_user_timeout = 15000; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'
"""
NO_TIME = datetime.min.replace(tzinfo=UTC)
"""Stands for a stored time that Python cannot hold, such as `infinity`. No seal matches it."""


class _AnyTime(Loader):
    """The stock loader raises on such a time, so one rewritten row would stop every list."""

    def load(self, data: Buffer) -> datetime:
        try:
            return datetime.fromisoformat(bytes(data).decode())
        except ValueError:
            return NO_TIME


class Database:
    def __init__(self, url: str, *, advice: str) -> None:
        """`advice` is the next step to give when the server does not answer."""
        self._parameters = {**_CLIENT_DEFAULTS, **parse_url(url)}
        self._advice = advice
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="READ COMMITTED",
            pool_size=8,
            max_overflow=8,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.explained(), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent moment, so that a run and its events agree while it is being finished."""
        with self.explained(), self._engine.connect() as connection:
            yield connection.execution_options(
                isolation_level="REPEATABLE READ", postgresql_readonly=True
            )

    def session(self) -> Connection:
        """A connection outside the pool, whose locks last exactly as long as it does."""
        with self.explained():
            connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()
            return connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise HarnessFault(
                "database_unavailable", "The database is too busy to answer.", self._advice
            ) from error
        except DBAPIError as error:
            detail = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
            if isinstance(error.orig, psycopg.errors.DiskFull):
                raise database_full() from error
            if isinstance(error.orig, psycopg.OperationalError | psycopg.InterfaceError):
                raise HarnessFault(
                    "database_unavailable",
                    "The database is unavailable.",
                    f"PostgreSQL's client said: {detail}. {self._advice}",
                ) from error
            raise HarnessFault("database_refused", f"The database refused: {detail}.") from error

    def close(self) -> None:
        self._engine.dispose()

    def _connect(self) -> psycopg.Connection[tuple[object, ...]]:
        connection = psycopg.connect(**self._parameters)  # type: ignore[arg-type]
        connection.adapters.register_loader("timestamptz", _AnyTime)
        connection.execute(_SERVER_SETTINGS)
        connection.commit()
        return connection


def parse_url(url: str) -> dict[str, str | int | None]:
    scheme, separator, rest = url.strip().partition("://")
    try:
        if separator and scheme.lower() in _SCHEMES:
            return conninfo_to_dict(f"postgresql://{rest}")
    except psycopg.ProgrammingError:
        pass  # Its message can quote the password.
    raise BadInput(
        "invalid_setting",
        "AGENTLAB_DATABASE_URL is not a PostgreSQL address.",
        "Write it as postgresql://user:password@host:5432/name, with special characters "
        "percent-encoded, or unset it to use the lab's own database.",
    )
