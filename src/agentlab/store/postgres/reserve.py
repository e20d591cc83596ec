"""Room that is set aside for a full disk, on which PostgreSQL could neither start nor delete."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

BYTES = 40 << 20
"""Two segments of its log, and some to spare."""


def set_aside(home: Path) -> None:
    """Only where that leaves as much again."""
    path = _path(home)
    with suppress(OSError):
        if not path.exists() and shutil.disk_usage(path.parent).free >= 2 * BYTES:
            with path.open("wb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, BYTES)
                else:
                    file.write(bytes(BYTES))


def release(home: Path) -> None:
    """If the disk needs it."""
    if is_short(home):
        _path(home).unlink(missing_ok=True)


def is_short(home: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(_path(home).parent).free < BYTES // 2
    return False


def _path(home: Path) -> Path:
    return home / "postgres" / "reserve"
