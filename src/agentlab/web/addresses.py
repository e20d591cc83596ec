"""Where this lab's workbench is listening, so that another command can print its address."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentlab.core.settings import Settings

DEFAULT_PORT = 8600
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


@contextmanager
def advertised(settings: "Settings", url: str) -> Iterator[None]:
    """The note is believed only while it is locked, so a killed server leaves no false one."""
    note = settings.home / "servers" / f"{os.getpid()}.url"
    note.parent.mkdir(parents=True, exist_ok=True)
    with note.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def running_server(settings: "Settings") -> str | None:
    for note in sorted((settings.home / "servers").glob("*.url")):
        with suppress(FileNotFoundError), note.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip() or None
    return None
