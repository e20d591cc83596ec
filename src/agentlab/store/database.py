"""Connections and transactions, with PostgreSQL's failures turned into the lab's errors."""

import asyncio
import select
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, DisconnectionError, PendingRollbackError, TimeoutError

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import BadInput, HarnessFault, database_full

T = TypeVar("T")

_QUICK, _SLOW = 6, 8
_QUICK_THREADS = ThreadPoolExecutor(_QUICK, thread_name_prefix="database")
_SLOW_THREADS = ThreadPoolExecutor(_SLOW, thread_name_prefix="database-slow")
_TRANSACTIONS = _QUICK + _SLOW + 4  # The rest are for pages and commands.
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
    SET tcp_user_timeout = 15000; SET TimeZone = 'UTC'; SET DateStyle = 'ISO';
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
"""
NO_TIME = datetime.min.replace(tzinfo=UTC)
"""Stands for a stored time that Python cannot hold, such as `infinity`. No seal matches it."""


class _AnyTime(Loader):
    """Read an impossible time as NO_TIME, so that one rewritten row does not stop every list."""

    def load(self, data: Buffer) -> datetime:
        try:
            return datetime.fromisoformat(bytes(data).decode())
        except ValueError:
            return NO_TIME


class Database:
    def __init__(self, url: str, *, advice: str) -> None:
        """Connect lazily. `advice` is the next step to give when the server does not answer."""
        self._parameters = {**_CLIENT_DEFAULTS, **parse_url(url)}
        self._advice = advice
        # Two pools, since changing a connection's mode costs as much as a query.
        self._engine = self._create_engine("READ COMMITTED", _TRANSACTIONS)
        self._autocommit = self._create_engine("AUTOCOMMIT", _QUICK + 1)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.explained(), self._engine.begin() as connection:
            yield connection

    async def write(self, work: Callable[[Connection], T], *, slow: bool = False) -> T:
        """Run one transaction in a thread. Cancelling the caller does not cut it short.

        `slow` work, such as judging a run, has its own threads, so no tool call waits for it.
        """

        def transact() -> T:
            with self.transaction() as connection:
                return work(connection)

        return await _in_thread(_SLOW_THREADS if slow else _QUICK_THREADS, transact)

    async def run(self, work: Callable[[Connection], T]) -> T:
        """Run statements in a thread, each committed by itself, which saves two round trips."""

        def run_each() -> T:
            with self.explained(), self._autocommit.connect() as connection:
                return work(connection)

        return await _in_thread(_QUICK_THREADS, run_each)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Read from one snapshot, so that a run and its events agree while it is being finished."""
        with self.explained(), self._engine.connect() as connection:
            yield connection.execution_options(
                isolation_level="REPEATABLE READ", postgresql_readonly=True
            )
            connection.commit()  # At a rollback, psycopg forgets its prepared statements.

    def session(self) -> Connection:
        """Open a connection outside the pool. Its advisory locks last as long as it does."""
        with self.explained():
            connection = self._autocommit.connect()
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
        except PendingRollbackError as error:
            raise HarnessFault(
                "database_unavailable", "The database is unavailable.", self._advice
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
        self._autocommit.dispose()

    def _create_engine(self, isolation_level: str, connections: int) -> Engine:
        engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level=isolation_level,
            pool_size=connections,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(engine, "checkout", _refuse_if_ended)
        return engine

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._parameters)  # type: ignore[arg-type]
        connection.adapters.register_loader("timestamptz", _AnyTime)
        connection.execute(_SERVER_SETTINGS)
        connection.commit()
        return connection


async def _in_thread(threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    return await shield_from_cancel(asyncio.wrap_future(threads.submit(work)))


def _refuse_if_ended(connection: psycopg.Connection[Any], *_: object) -> None:
    """Replace a pooled connection that the server has ended, the only kind with input waiting."""
    if connection.closed:
        raise DisconnectionError
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    if waiting.poll(0):
        raise DisconnectionError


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
