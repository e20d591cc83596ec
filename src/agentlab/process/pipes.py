"""Read the output pipes of child processes on one thread, so that no child blocks on a full one."""

import os
import selectors
import threading
from collections.abc import Callable

from agentlab.core.errors import HarnessFault

OnChunk = Callable[[bytes], None]

_READ_BYTES = 1 << 20


class PipeReader:
    """A thread that hands each pipe's bytes to its callback, one call at a time and in order."""

    def __init__(self) -> None:
        self._pipes = selectors.DefaultSelector()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._wake_up = self.pipe(lambda _: self._closing.set())
        self._thread = threading.Thread(target=self._follow, name="pipe-reader", daemon=True)
        self._thread.start()

    def pipe(self, on_chunk: OnChunk) -> int:
        """Return a descriptor for a process to write to. The caller closes its own copy.

        `on_chunk` gets empty bytes once every writer has closed the pipe.
        """
        reading, writing = os.pipe()
        with self._lock:
            self._pipes.register(reading, selectors.EVENT_READ, on_chunk)
        return writing

    def drain(self) -> None:
        """Deliver all that has been written so far, and raise if a callback has failed."""
        self._read_waiting()
        if self._failure:
            raise HarnessFault("output_lost", f"Some output was not saved: {self._failure}.")

    def close(self) -> None:
        # A write and not only a close, since a forked child may hold a copy of the descriptor.
        os.write(self._wake_up, b"\n")
        os.close(self._wake_up)
        self._thread.join()
        self._read_waiting()
        for key in list(self._pipes.get_map().values()):
            os.close(key.fd)
        self._pipes.close()

    def _follow(self) -> None:
        while not self._closing.is_set():
            self._pipes.select()
            self._read_waiting()

    def _read_waiting(self) -> None:
        with self._lock:
            for key, _ in self._pipes.select(0):
                if not (chunk := os.read(key.fd, _READ_BYTES)):
                    self._pipes.unregister(key.fd)
                    os.close(key.fd)
                try:
                    key.data(chunk)
                except Exception as error:
                    # Reading goes on, since a full pipe would block the process itself.
                    self._failure = error
