"""The files of an import: found in folders, ordered by rotation, and named without their paths."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from agentlab.contracts.errors import BadInput

STDIN = "stdin"

_PACKED = re.compile(r"\.(?:gz|bz2|xz)$", re.IGNORECASE)
_ROTATION = re.compile(r"[._-]\d{4}-?\d\d-?\d\d[\dT._-]*$|\.(\d{1,4})$")
_EXTENSION = re.compile(r"\.(?:log|txt|out|jsonl?|ndjson|har|[ct]sv)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    rereadable: bool = False
    in_folder: bool = False

    @property
    def service(self) -> str | None:
        """The file's name without its rotation. Kubernetes names the folder, and numbers files."""
        path = PurePosixPath(self.name)
        stem = _rotation(path.name)[0]
        return (path.parent.name if stem.isdigit() else stem) or None


def sources_at(paths: Sequence[Path]) -> list[Source]:
    """`-` is standard input. A file that is named twice is read once."""
    found: dict[str, Source] = {}
    for path in paths:
        for place, source in _sources(path):
            found.setdefault(os.path.realpath(place), source)
    families: dict[tuple[Path, str | None], list[Source]] = {}
    for real, source in found.items():
        families.setdefault((Path(real).parent, source.service), []).append(source)
    return [each for family in families.values() for each in sorted(family, key=_age)]


def _sources(path: Path) -> Iterator[tuple[Path, Source]]:
    if str(path) == "-":
        yield path, Source(STDIN, lambda: nullcontext(sys.stdin.buffer))
    elif path.is_dir():
        for folder, folders, names in os.walk(path, onerror=_unlisted):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in (Path(folder, name) for name in sorted(names)):
                if file.is_file() and not file.name.startswith("."):
                    name = file.relative_to(path).as_posix()
                    yield file, Source(name, functools.partial(_open, file), True, True)
    elif path.exists():
        yield path, Source(path.name, functools.partial(_open, path), path.is_file())
    else:
        raise BadInput("not_found", f"There is no file or folder {path}.", "Check its spelling.")


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        _unlisted(error)
        raise


def _unlisted(error: OSError) -> None:
    message = f"{error.filename} cannot be read: {error.strerror}."
    raise BadInput("unreadable", message, "Check its permissions.")


def _age(source: Source) -> tuple[int, str]:
    return _rotation(PurePosixPath(source.name).name)[1]


def _rotation(name: str) -> tuple[str, tuple[int, str]]:
    """The stem, and a key that puts `.2` before `.1`, and dated files before the live one."""
    stem = _EXTENSION.sub("", _PACKED.sub("", name))
    if not (suffix := _ROTATION.search(stem)):
        return stem, (1, "")
    return _EXTENSION.sub("", stem[: suffix.start()]), (-int(suffix[1] or 0), suffix[0])
