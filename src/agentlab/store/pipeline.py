"""A psycopg connection that holds statements back until a result is needed, and sends them at once.

A round trip costs both sides more than most statements do. What is held back goes ahead of
whatever comes next, be it a read, a cursor or the commit, and a failure is raised from there.
"""

import select
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

from agentlab.store.strands import converse, in_a_strand

T = TypeVar("T")

_FORMATS = (PyFormat.TEXT, PyFormat.BINARY)


@dataclass(slots=True)
class Sent:
    text: bytes
    values: Sequence[Any] = ()
    formats: Sequence[int] = ()
    result_format: Format = Format.TEXT
    result: PGresult | None = None


@cache
def _begin(level: psycopg.IsolationLevel | None, read_only: bool) -> bytes:
    named = (level or psycopg.IsolationLevel.READ_COMMITTED).name.replace("_", " ")
    return f"BEGIN ISOLATION LEVEL {named} READ {'ONLY' if read_only else 'WRITE'}".encode()


class PipelinedConnection(psycopg.Connection[Any]):
    def send(self, text: bytes, values: Sequence[object], result_format: Format) -> Sent:
        binary = [isinstance(each, bytes) for each in values]
        dumped = self._adapter.dump_sequence(values, [_FORMATS[each] for each in binary])
        idle = self.pgconn.transaction_status == TransactionStatus.IDLE
        if idle and not (self._held or self.autocommit):
            self._held.append(Sent(_begin(self.isolation_level, bool(self.read_only))))
        sent = Sent(text, dumped, binary, result_format)
        self._held.append(sent)
        return sent

    def rows(self, result: PGresult, make: Callable[[Sequence[Any]], T]) -> list[T]:
        self._adapter.set_pgresult(result)
        rows: list[T] = self._adapter.load_rows(0, result.ntuples, make)
        self._adapter.set_pgresult(None)
        return rows

    def flush(self) -> None:
        if self._held:
            held, self._held[:] = self._held[:], []
            try:
                failures = self.wait(self._exchange(held))
            except BaseException:
                self.close()  # Some of its replies are unread.
                raise
            if failures:
                raise error_from_result(failures[0])

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        self.flush()
        return super().cursor(*arguments, **options)

    def commit(self) -> None:
        if not self._held:
            return super().commit()
        if self._held[0].text == _begin(None, False):
            del self._held[0]  # Statements that are sent at once are a transaction already.
        else:
            self._held.append(Sent(b"COMMIT"))
        try:
            return self.flush()
        except psycopg.Error:
            if not self.closed:
                self.rollback()
            raise

    def rollback(self) -> None:
        self._held.clear()
        super().rollback()

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        if in_a_strand():
            return converse(gen, self.pgconn.socket)
        return super().wait(gen, *arguments, **options)

    @property
    def ended(self) -> bool:
        """An idle connection has something to read only once it is ended, so it needs no ping."""
        if self.closed:
            return True
        listening = select.poll()
        listening.register(self, select.POLLIN)
        return bool(listening.poll(0))

    @cached_property
    def _held(self) -> list[Sent]:
        return []

    @cached_property
    def _names(self) -> dict[bytes, bytes]:
        """Of the statements that the server has prepared, by their text."""
        return {}

    @cached_property
    def _adapter(self) -> Any:
        return Transformer(self)

    def _exchange(self, held: list[Sent]) -> PQGen[list[PGresult]]:
        link, new = self.pgconn, dict[bytes, bytes]()
        awaited: list[tuple[Sent, bool]] = []
        link.enter_pipeline_mode()
        for each in held:
            name = self._names.get(each.text) or new.get(each.text)
            if name is None:
                name = new[each.text] = b"lab%d" % (len(self._names) + len(new))
                link.send_prepare(name, each.text)
                awaited.append((each, True))
            link.send_query_prepared(name, each.values, each.formats, each.result_format)
            awaited.append((each, False))
        link.pipeline_sync()
        while link.flush():
            if (yield Wait.RW) & Ready.R:
                link.consume_input()
        failures = []
        for each, preparing in awaited:
            result = yield from self._result()
            if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                failures.append(result)
            elif preparing:
                self._names[each.text] = new[each.text]
            else:
                each.result = result
        while (last := (yield from self._result())).status != ExecStatus.PIPELINE_SYNC:
            failures.append(last)  # Such a transaction could not commit.
        link.exit_pipeline_mode()
        return failures

    def _result(self) -> PQGen[PGresult]:
        """The next one. libpq gives None between those of two statements."""
        link = self.pgconn
        for _ in range(2):
            while link.is_busy():
                yield Wait.R
                link.consume_input()
            if result := link.get_result():
                return result
        raise psycopg.OperationalError("the connection is lost")
