"""The rules for what a workspace may hold, applied both outside and inside the sandbox."""

import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

BLOCK = 4096
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255


def is_usable(name: str) -> bool:
    """Say whether a name is a plain relative path, safe to store, show and write out again."""
    return (
        name.isprintable()
        and "\\" not in name
        and len(name.encode()) <= MAX_PATH_BYTES
        and all(
            part not in ("", ".", "..") and len(part.encode()) <= MAX_NAME_BYTES
            for part in name.split("/")
        )
    )


def folders_of(names: Collection[str]) -> set[str]:
    return {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}


def fits(sizes: Collection[int], others: int, disk_bytes: int, files: int) -> bool:
    """Say whether files fit the limits. Holes and hard links count in full, as they are copied."""
    blocks = sum(-(-size // BLOCK) for size in sizes)
    return blocks * BLOCK <= disk_bytes and len(sizes) + others <= files


def entries(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all in a folder, made readable, entering no link or folder with an unusable name."""
    folders = [root]
    while folders:
        (folder := folders.pop()).chmod(0o700)
        for path in folder.iterdir():
            name, found = str(path.relative_to(root)), path.lstat()
            if stat.S_ISREG(found.st_mode):
                path.chmod(0o600)
            elif stat.S_ISDIR(found.st_mode) and is_usable(name):
                folders.append(path)
            yield name, found
