"""Find the files of an import, unpack them within its limits, and read them as text."""

import bz2
import functools
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

from agentlab.captures.importing import entries as limits
from agentlab.captures.importing.entries import MAX_HELD_CHARACTERS, Unreadable
from agentlab.core.errors import BadInput
from agentlab.core.files import as_windows_1252, decode_leniently

STDIN = "stdin"

_PACKED = re.compile(r"\.(?:gz|bz2|xz)$", re.IGNORECASE)
_ROTATION = re.compile(r"[._-]\d{4}-?\d\d-?\d\d[\dT._-]*$|\.(\d{1,4})$")
_EXTENSION = re.compile(r"\.(?:log|txt|out|jsonl?|ndjson|har|[ct]sv)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """One file of an import, or standard input."""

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
    """List the files at these paths, each once and oldest rotation first. `-` is standard input."""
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
    """Return a name's stem, and a key that puts `.2` before `.1` and dated files before others."""
    stem = _EXTENSION.sub("", _PACKED.sub("", name))
    if not (suffix := _ROTATION.search(stem)):
        return stem, (1, "")
    return _EXTENSION.sub("", stem[: suffix.start()]), (-int(suffix[1] or 0), suffix[0])


CHUNK = 1 << 18

_PACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_ARCHIVE = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar(?:\0|  \0)", re.DOTALL)


class Chunks(io.RawIOBase):
    """A readable file over an iterator of bytes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._pieces), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class SizeLimit:
    """Counts the unpacked bytes of one import, and refuses too many."""

    def __init__(self) -> None:
        self.used = 0

    def take(self, size: int) -> None:
        self.used += size
        if self.used > limits.MAX_UNPACKED_BYTES:
            raise limits.too_large()

    def measure(self, file: IO[bytes]) -> None:
        """Count a file without parsing it, so that too much is refused in seconds."""
        packed = _packer(file.read(16))
        size = file.seek(0, io.SEEK_END)
        if not packed:
            self.take(size)
            return
        file.seek(0)
        for _ in unpacked(file, self):
            pass


def unpacked(file: IO[bytes], size_limit: SizeLimit, layers: int = 2) -> Iterator[bytes]:
    """Yield a file's bytes, decompressed. A download is sometimes compressed twice."""
    try:
        head = file.read(CHUNK)
        pieces = chain([head], iter(lambda: file.read(CHUNK), b""))
        if layers and (unpack := _packer(head)):
            yield from unpacked(unpack(io.BufferedReader(Chunks(pieces))), size_limit, layers - 1)
            return
        if _ARCHIVE.match(head):
            raise Unreadable("binary_input", "is an archive", "Unpack it, and import the folder.")
        for piece in pieces:
            size_limit.take(len(piece))
            yield piece
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise Unreadable("unreadable", "is damaged or cut short", "Copy it again.") from None


def _packer(head: bytes) -> Callable[[Any], Any] | None:
    return next((unpack for magic, unpack in _PACKERS.items() if re.match(magic, head)), None)


_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])")
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c\x1d\x1f\x7f\ufffd]")
_BINARY = re.compile(rb"\x89PNG|%PDF-|\x7fELF|GIF8[79]a|\xff\xd8\xff|SQLite format|LPKSHHRH")
_WIDE = re.compile(r"(?:[^\0]\0{1,3}){4}")


def cleaned(text: str) -> str:
    """Remove colours, NULs, and the byte order marks that joined files have in their middle."""
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    return text.replace("\0", "").replace("\ufeff", "")


class Text:
    """A file's decoded text, with look-ahead. `line` is the number of the last line read."""

    def __init__(self, pieces: Iterator[bytes], warn: Callable[[str], None]) -> None:
        self._pieces = _decoded(pieces, warn)
        self._ahead: deque[str] = deque()
        self._current = ""
        self.line = 0

    def take(self) -> str:
        """Return the next piece, or an empty string at the end."""
        self._current = self._ahead.popleft() if self._ahead else next(self._pieces, "")
        return self._current

    def put_back(self, piece: str) -> None:
        self._current = ""
        if piece:
            self._ahead.appendleft(piece)

    def around(self, most: int) -> Iterator[str]:
        """Yield the current piece and those after it, without consuming them."""
        yield from [self._current, *self._ahead]
        size = sum(map(len, self._ahead))
        while size < most and (piece := next(self._pieces, "")):
            self._ahead.append(piece)
            size += len(piece)
            yield piece

    def lines(self) -> Iterator[str]:
        """Yield each line. A very long one is cut a little after `MAX_HELD_CHARACTERS`."""
        rest = ""
        while piece := self.take():
            if len(rest) >= MAX_HELD_CHARACTERS:
                if (end := piece.find("\n")) < 0:
                    continue
                piece = piece[end:]
            *whole, rest = (rest + piece).split("\n")
            for line in whole:
                self.line += 1
                yield cleaned(line) if "\x1b" in line else line
        if rest:
            self.line += 1
            yield cleaned(rest)


def _decoded(pieces: Iterator[bytes], warn: Callable[[str], None]) -> Iterator[str]:
    """Yield a file's text with plain newlines. Raise Unreadable if it starts as binary data."""
    head = next(pieces, b"")
    newlines, first = io.IncrementalNewlineDecoder(None, translate=True), True
    for piece in chain(decode_leniently(chain([head], pieces)), [""]):
        text = newlines.decode(piece.replace("\0", "").replace("\ufeff", ""), final=not piece)
        if first and text:
            first, sample = False, text[:8192]
            if _BINARY.match(head) or len(_CONTROL.findall(sample)) > max(1, len(sample) / 25):
                advice = "Export the logs as text or JSON, in UTF-8."
                raise Unreadable("binary_input", "is binary", advice)
        if "\0" in piece and _WIDE.search(piece):
            warn(
                "NULs between letters were removed. If it is UTF-32, or UTF-16 without a byte "
                "order mark, letters outside Latin-1 may be wrong: save it as UTF-8."
            )
        if not text.isascii() and (converted := as_windows_1252(text)) != text:
            warn("Bytes that are not UTF-8 were read as Latin-1 (Windows-1252).")
            text = converted
        if text:
            yield text
