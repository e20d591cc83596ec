"""Letting one command at a time change a stack."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentlab.contracts.errors import BadInput


@contextmanager
def alone(lock: Path, doing: str) -> Iterator[None]:
    """The kernel frees the lock when its holder dies, so holding it proves that no other lives."""
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                "conflict",
                f"Another command is {doing}.",
                "Wait for it to end, or stop it with Ctrl+C.",
            ) from None
        yield
