"""Reading containers' logs, with the time and the stream that Docker gave each line."""

import struct
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from docker import APIClient

from agentlab.core.errors import HarnessFault
from agentlab.core.instants import SECOND, nanoseconds
from agentlab.stacks.containers.engine import asking
from agentlab.stacks.runtime import MAX_LINE_BYTES, Line, OnLine, line_of

_HEADER = struct.Struct(">BxxxL")
_STREAMS = {1: "stdout", 2: "stderr"}
_POLL_SECONDS = 0.5
# Docker stamps a line before it stores it, and stores the two streams independently.
_OVERLAP_SECONDS = 10


class _Piece(NamedTuple):
    """Docker stores a long line in pieces, of which only the last ends in a newline."""

    stream: str
    timestamp: str
    text: bytes


@dataclass
class Log:
    """One container's log, put together from readings that overlap."""

    service: str
    since: int = 0
    _seen: Counter[_Piece] = field(default_factory=Counter)
    _unfinished: dict[str, _Piece] = field(default_factory=dict)

    def take(self, reading: bytes) -> list[Line]:
        """The lines that are new in `reading`, which is all that Docker has from `since` on."""
        pieces, lines = list(_pieces(reading)), []
        for piece in pieces:
            if self._seen[piece]:
                self._seen[piece] -= 1
                continue
            if start := self._unfinished.pop(piece.stream, None):
                # One byte past the limit is enough to know, later, that the line was cut.
                piece = start._replace(text=start.text[: MAX_LINE_BYTES + 1] + piece.text)
            if piece.text.endswith(b"\n"):
                lines.append(self._line(piece))
            else:
                self._unfinished[piece.stream] = piece
        self._seen = Counter(pieces)
        if pieces:
            newest = nanoseconds(pieces[-1].timestamp) // SECOND
            self.since = max(self.since, newest - _OVERLAP_SECONDS)
        return lines

    def rest(self) -> list[Line]:
        """What was printed with no newline after it."""
        lines = [self._line(piece) for piece in self._unfinished.values()]
        self._unfinished.clear()
        return lines

    def _line(self, piece: _Piece) -> Line:
        return line_of(self.service, piece.stream, piece.timestamp, piece.text.removesuffix(b"\n"))


class Logs:
    """Polls, since a followed log ends when its container stops, and never says it is drained."""

    def __init__(self, api: APIClient, containers: Mapping[str, str], on_line: OnLine) -> None:
        self._api, self._on_line = api, on_line
        self._logs = {container: Log(service) for service, container in containers.items()}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._follow, name="stack-logs", daemon=True)
        self._reader.start()

    def drain(self) -> None:
        self._read()
        if self._failure:
            raise HarnessFault("output_lost", f"Some output was not saved: {self._failure}.")

    def close(self) -> None:
        self._closing.set()
        self._reader.join()

    def _follow(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            # Docker keeps what could not be read now, and `drain` reports a lasting failure.
            with suppress(HarnessFault):
                self._read()

    def _read(self) -> None:
        with self._lock:
            lines: list[Line] = []
            try:
                for container, log in self._logs.items():
                    with asking(f"read the log of {log.service}"):
                        ended = not self._api.inspect_container(container)["State"]["Running"]
                        lines += log.take(self._reading(container, log.since))
                    lines += log.rest() if ended else []
            finally:
                for line in sorted(lines, key=lambda line: line.timestamp):
                    try:
                        self._on_line(line)
                    except Exception as error:
                        self._failure = error

    def _reading(self, container: str, since: int) -> bytes:
        # The SDK's own `logs` joins the pieces and forgets their streams.
        reply = self._api.get(
            f"{self._api.base_url}/v{self._api.api_version}/containers/{container}/logs",
            params={"stdout": 1, "stderr": 1, "timestamps": 1, "since": since},
            timeout=self._api.timeout,
        )
        reply.raise_for_status()
        return reply.content


def _pieces(reading: bytes) -> Iterator[_Piece]:
    at = 0
    while at < len(reading):
        stream, size = _HEADER.unpack_from(reading, at)
        at += _HEADER.size + size
        if stream not in _STREAMS:
            raise HarnessFault("output_lost", "Docker could not read back a log that it keeps.")
        timestamp, _, text = reading[at - size : at].partition(b" ")
        yield _Piece(_STREAMS[stream], timestamp.decode(), text)
