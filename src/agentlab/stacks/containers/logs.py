"""Read containers' logs, with the time and the stream that Docker gave each line."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from agentlab.core.errors import HarnessFault
from agentlab.core.instants import SECOND, nanoseconds
from agentlab.stacks.docker_engine import OWNER, docker_output, inspect
from agentlab.stacks.runtime import MAX_LINE_BYTES, Line, OnLine, line_of

# What `docker logs --timestamps --details` prints before each piece. A time alone would not do,
# since an application may print times in the same form.
_PREFIX = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]+Z) %b=[\w-]+ " % re.escape(OWNER).encode())
_POLL_SECONDS = 1
# Docker stamps a line before it stores it, and stores the two streams independently.
_OVERLAP_SECONDS = 10


class _Piece(NamedTuple):
    """One stored part of a line. Docker splits a long line, and only its end has a newline."""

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

    def take(self, stdout: bytes, stderr: bytes) -> list[Line]:
        """Return the lines that are new in a reading of all that Docker has from `since` on."""
        pieces, lines = [*_pieces("stdout", stdout), *_pieces("stderr", stderr)], []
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
            newest = nanoseconds(max(piece.timestamp for piece in pieces)) // SECOND
            self.since = max(self.since, newest - _OVERLAP_SECONDS)
        return sorted(lines, key=lambda line: line.timestamp)

    def rest(self) -> list[Line]:
        """Return what was printed with no newline after it."""
        lines = [self._line(piece) for piece in self._unfinished.values()]
        self._unfinished.clear()
        return lines

    def _line(self, piece: _Piece) -> Line:
        return line_of(self.service, piece.stream, piece.timestamp, piece.text.removesuffix(b"\n"))


class Logs:
    """A thread that polls the containers' logs and delivers their lines.

    A followed log would end when its container stops, and never says that it is drained.
    """

    def __init__(self, containers: Mapping[str, str], on_line: OnLine) -> None:
        self._on_line = on_line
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
                for container in inspect("read the logs", "container", list(self._logs)):
                    log = self._logs[container["Id"]]
                    options = ("--timestamps", "--details", f"--since={log.since}")
                    what = f"read the log of {log.service}"
                    lines += log.take(*docker_output(what, "logs", *options, container["Id"]))
                    lines += [] if container["State"]["Running"] else log.rest()
            finally:
                for line in sorted(lines, key=lambda line: line.timestamp):
                    try:
                        self._on_line(line)
                    except Exception as error:
                        self._failure = error


def _pieces(stream: str, printed: bytes) -> Iterator[_Piece]:
    # What comes before the first prefix is the command's own warning, if anything.
    _, *parts = _PREFIX.split(printed)
    for timestamp, text in zip(parts[::2], parts[1::2], strict=True):
        yield _Piece(stream, timestamp.decode(), text)
