"""Let one command at a time change a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor


@contextmanager
def exclusive(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Hold the folder's lock and yield its descriptor.

    It is closed and never unlocked, so the lock lasts until any child that inherited it exits too.
    """
    with (folder / "lock").open("ab") as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            on_wait()
            lock_descriptor(file.fileno())
        yield file.fileno()
