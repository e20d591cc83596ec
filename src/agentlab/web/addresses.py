"""Record where this lab's workbench listens, so that another command can print its address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import lock_descriptor

from agentlab.core.settings import Settings


@contextmanager
def advertised(settings: Settings, url: str) -> Iterator[None]:
    """Keep the address in a locked file. A killed server's file is unlocked, and so ignored."""
    note = settings.home / "servers" / f"{os.getpid()}.url"
    note.parent.mkdir(parents=True, exist_ok=True)
    with note.open("w") as file:
        lock_descriptor(file.fileno())
        print(url, file=file, flush=True)
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def running_server(settings: Settings) -> str | None:
    """Return the address of a workbench that is running on this home, if any."""
    folder = settings.home / "servers"
    for note in sorted(folder.glob("*.url")):
        with suppress(FileNotFoundError), (folder / "readers.lock").open("a") as turn:
            # Readers take turns, or one would mistake another's lock for a server's.
            lock_descriptor(turn.fileno())
            with note.open() as file:
                if not lock_descriptor(file.fileno(), blocking=False):
                    return file.read().strip() or None
    return None
