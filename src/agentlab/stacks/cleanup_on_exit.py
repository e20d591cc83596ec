"""End a stack when the process that started it ends, however that happens."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor

from agentlab.core.errors import LabError
from agentlab.process.supervisor import watchdog
from agentlab.stacks.owned_resources import OwnedResources

log = logging.getLogger(__name__)

_FOLDER = "tethered"


@contextmanager
def owned_until_exit(home: Path, name: str) -> Iterator[OwnedResources]:
    """Yield a stack's record, and release it when the block ends or this process dies."""
    owned = OwnedResources(home / _FOLDER / name)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    owned.folder.parent.mkdir(mode=0o700, exist_ok=True)
    with _owning(owned.folder), watchdog(__name__, [str(owned.folder)]):
        try:
            yield owned
        finally:
            owned.release()


def release_abandoned(home: Path) -> None:
    """Release each stack whose owner and watchdog were both killed."""
    for folder in (home / _FOLDER).glob("*/"):
        try:
            with _owning(folder, wait=False):
                OwnedResources(folder).release()
        except BlockingIOError:
            continue
        except (LabError, OSError) as error:
            log.warning("A stack that a killed process left could not be removed: %s", error)


@contextmanager
def _owning(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a record's lock. It precedes the folder, so a free lock means that the owner is dead."""
    lock = folder.with_suffix(".lock")
    with lock.open("a") as file:
        if not lock_descriptor(file.fileno(), blocking=wait):
            raise BlockingIOError
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


if __name__ == "__main__":
    orphan = Path(sys.argv[1])
    with _owning(orphan):
        OwnedResources(orphan).release()
