"""Reading the output of a stack's processes, line by line, stamped as it arrives."""

import os
import selectors
import threading
from dataclasses import dataclass

from agentlab.core.errors import HarnessFault
from agentlab.core.instants import now
from agentlab.stacks.runtime import Line, OnLine

MAX_LINE_BYTES = 1 << 20
_PIPE_BYTES = 1 << 20


@dataclass
class _Source:
    service: str
    stream: str
    pending: bytes = b""


class Output:
    """One thread reads every pipe, so lines are delivered one at a time and in time order."""

    def __init__(self, on_line: OnLine) -> None:
        self._on_line = on_line
        self._pipes = selectors.DefaultSelector()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._follow, name="stack-output", daemon=True)
        self._reader.start()

    def pipe(self, service: str, stream: str) -> int:
        """A descriptor for a process to write to. The caller closes its own copy."""
        reading, writing = os.pipe()
        with self._lock:
            self._pipes.register(reading, selectors.EVENT_READ, _Source(service, stream))
        return writing

    def drain(self) -> None:
        self._read_waiting()
        if self._failure:
            raise HarnessFault("output_lost", f"Some output was not saved: {self._failure}.")

    def close(self) -> None:
        self._closing.set()
        self._reader.join()
        self._read_waiting()
        for key in list(self._pipes.get_map().values()):
            os.close(key.fd)
        self._pipes.close()

    def _follow(self) -> None:
        while not self._closing.is_set():
            if self._pipes.select(0.1):
                self._read_waiting()

    def _read_waiting(self) -> None:
        with self._lock:
            for key, _ in self._pipes.select(0):
                source: _Source = key.data
                if chunk := os.read(key.fd, _PIPE_BYTES):
                    *lines, rest = (source.pending + chunk).split(b"\n")
                    # One byte past the limit is enough to know, later, that the line was cut.
                    source.pending = rest[: MAX_LINE_BYTES + 1]
                else:
                    lines = [source.pending] if source.pending else []
                    self._pipes.unregister(key.fd)
                    os.close(key.fd)
                arrived = now()
                for line in lines:
                    self._deliver(source, arrived, line)

    def _deliver(self, source: _Source, arrived: str, raw: bytes) -> None:
        line = line_of(source.service, source.stream, arrived, raw)
        try:
            self._on_line(line)
        except Exception as error:
            # Reading goes on, since a full pipe would block the service itself.
            self._failure = error


def line_of(service: str, stream: str, timestamp: str, raw: bytes) -> Line:
    text = raw[:MAX_LINE_BYTES].decode(errors="replace").removesuffix("\r")
    return Line(service, stream, timestamp, text, cut=len(raw) > MAX_LINE_BYTES)
