"""The queries that every run makes: compiled once, prepared on the server, and pipelined.

Through SQLAlchemy's own execution, such a query costs about five times as much.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import psycopg
from psycopg.pq import Format
from psycopg.pq.abc import PGresult
from sqlalchemy import (
    ARRAY,
    BindParameter,
    ColumnElement,
    Connection,
    DateTime,
    Text,
    any_,
    bindparam,
    cast,
)
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.expression import ReturnsRows

from agentlab.store.pipeline import PipelinedConnection, Sent

T = TypeVar("T")

_DIALECT = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


class _Compiler(PGCompiler):
    def visit_bindparam(self, bindparam: BindParameter[Any], **options: Any) -> Any:  # type: ignore[override]
        """Constants go into the text, where a plan that is kept can match a partial index."""
        options["literal_binds"] = not bindparam.required
        return super().visit_bindparam(bindparam, **options)  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Compiled:
    text: bytes
    keywords: Sequence[str]
    result_format: Format
    row: Callable[[Sequence[Any]], Any]


class Statement:
    """Each `bindparam` without a value is given as a keyword when it is called."""

    def __init__(self, query: ReturnsRows) -> None:
        self._query = query

    def __call__(self, connection: Connection, /, **given: object) -> "Outcome":
        """It is sent once its outcome is read, or else with whatever the transaction does next."""
        compiled, link = self._compiled, link_of(connection)
        values = [given[name] for name in compiled.keywords]
        sent = _sending(connection, link.send, compiled.text, values, compiled.result_format)
        # A failure must come while its savepoint can still be rolled back.
        if link.autocommit or connection.in_nested_transaction():
            _sending(connection, link.flush)
        return Outcome(connection, sent, compiled.row)

    @cached_property
    def _compiled(self) -> _Compiled:
        sql, columns = _Compiler(_DIALECT, self._query), self._query.exported_columns
        # As text, a payload doubles in size. But only as text can every stored time be read.
        timed = any(isinstance(each.type, DateTime) for each in columns)
        row: Any = namedtuple("row", columns.keys(), rename=True)  # type: ignore[misc]
        result_format = Format.TEXT if timed else Format.BINARY
        return _Compiled(sql.string.encode(), sql.positiontup or (), result_format, row._make)


@dataclass(slots=True)
class Outcome:
    _connection: Connection
    _sent: Sent
    _row: Callable[[Sequence[Any]], Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(link_of(self._connection).rows(self._result(), self._row))

    def first(self) -> Any:
        return next(iter(self), None)

    @property
    def changed(self) -> int:
        return self._result().command_tuples or 0

    def _result(self) -> PGresult:
        if self._sent.result is None:
            _sending(self._connection, link_of(self._connection).flush)
        assert self._sent.result is not None, "an outcome is read within its transaction"
        return self._sent.result


def given(*columns: str) -> dict[str, BindParameter[Any]]:
    """For `values`: these columns take the keywords of their own names."""
    return {name: bindparam(name) for name in columns}


def any_of(name: str) -> ColumnElement[Any]:
    """To compare with a list of texts. Unlike `IN`, it is one statement whatever their number."""
    return any_(cast(bindparam(name), ARRAY(Text)))


def commit(connection: Connection) -> None:
    """Beneath SQLAlchemy, whose own transaction goes on."""
    _sending(connection, link_of(connection).commit)


def roll_back(connection: Connection) -> None:
    if not connection.invalidated:
        _sending(connection, link_of(connection).rollback)


def link_of(connection: Connection) -> PipelinedConnection:
    link: Any = connection.connection.dbapi_connection
    return link  # type: ignore[no-any-return]


def _sending(connection: Connection, step: Callable[..., T], *arguments: object) -> T:
    """Fail as SQLAlchemy's own execution does."""
    try:
        return step(*arguments)
    except psycopg.Error as error:
        if link_of(connection).closed:
            connection.invalidate()
        raise DBAPIError.instance(None, None, error, psycopg.Error) from error
