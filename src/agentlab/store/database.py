"""Connections and transactions, with PostgreSQL's failures turned into the lab's errors."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.exc import DBAPIError, DisconnectionError, PendingRollbackError, TimeoutError

from agentlab.core.errors import BadInput, HarnessFault, database_full
from agentlab.store.pipeline import PipelinedConnection
from agentlab.store.statements import commit, link_of, roll_back
from agentlab.store.strands import Lane, aside, in_a_strand

T = TypeVar("T")

_WRITERS = Lane(6)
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
# A strand finds rows by their keys. One plan serves, if it never bets on a table staying small.
_PLAN_ONCE = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off"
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
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self._engine, "checkout", _refuse_if_ended)
        self._of_strands: list[Connection] = []

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._for_a_strand() if in_a_strand() else self._from_the_pool()

    async def write(self, work: Callable[[Connection], T]) -> T:
        """One transaction from the event loop. It runs in a strand, whose rules `work` keeps."""

        def transact() -> T:
            with self.transaction() as connection:
                return work(connection)

        return await _WRITERS.run(transact)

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
            return self._detached(isolation_level="AUTOCOMMIT")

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
        while self._of_strands:
            self._of_strands.pop().close()
        self._engine.dispose()

    def _detached(self, **options: Any) -> Connection:
        connection = self._engine.connect().execution_options(**options)
        connection.detach()
        return connection

    @contextmanager
    def _from_the_pool(self) -> Iterator[Connection]:
        with self.explained(), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def _for_a_strand(self) -> Iterator[Connection]:
        """Waiting for the pool would stop the loop, so strands keep their own. Lanes bound them."""
        with self.explained():
            connection = self._spare() or aside(self._for_lookups)
            try:
                yield connection
                commit(connection)
            except BaseException:
                roll_back(connection)
                raise
            finally:
                self._of_strands.append(connection)

    def _for_lookups(self) -> Connection:
        """To SQLAlchemy it stays in one transaction, so a lost link is never quietly replaced."""
        connection = self._detached()
        connection.exec_driver_sql(_PLAN_ONCE)
        commit(connection)
        return connection

    def _spare(self) -> Connection | None:
        with suppress(IndexError):
            while True:
                connection = self._of_strands.pop()
                if not (connection.invalidated or link_of(connection).ended):
                    return connection
                connection.invalidate()
        return None

    def _connect(self) -> PipelinedConnection:
        connection = PipelinedConnection.connect(**self._parameters)  # type: ignore[arg-type]
        # Once it has prepared a statement itself, psycopg drops them all at every rollback.
        connection.prepare_threshold = None
        connection.adapters.register_loader("timestamptz", _AnyTime)
        connection.execute(_SERVER_SETTINGS)
        connection.commit()
        return connection


def _refuse_if_ended(connection: PipelinedConnection, *_: object) -> None:
    if connection.ended:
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
