"""Hidden folders in which a capture is put together, and removing those of killed processes."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".import-"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder in `parent`, locked for as long as this process uses it."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    with ExitStack() as in_use:
        # The parent's lock keeps a new folder from being removed before it has its own lock.
        with _locked(parent, fcntl.LOCK_SH):
            name = in_use.enter_context(tempfile.TemporaryDirectory(dir=parent, prefix=_PREFIX))
            in_use.enter_context(_locked(Path(name), fcntl.LOCK_SH))
        yield Path(name)


def remove_abandoned(parent: Path) -> int:
    """Delete the staging folders that no live process has locked, and count them."""
    removed = 0
    for folder in parent.glob(f"{_PREFIX}{'?' * 8}"):
        with suppress(OSError):  # It is in use, is gone already, or is not ours to delete.
            with _locked(parent, fcntl.LOCK_EX), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                pass
            shutil.rmtree(folder)
            removed += 1
    return removed


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, mode)
        yield
    finally:
        os.close(handle)
