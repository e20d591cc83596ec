"""A file's bytes, unpacked if they are compressed, and counted against the limit."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

from agentlab.captures.importing import limits
from agentlab.captures.importing.limits import Unreadable

CHUNK = 1 << 18

_PACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_ARCHIVE = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar(?:\0|  \0)", re.DOTALL)


class Chunks(io.RawIOBase):
    """Pieces of bytes as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._pieces), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class Allowance:
    """The unpacked bytes of one import so far."""

    def __init__(self) -> None:
        self.used = 0

    def take(self, size: int) -> None:
        self.used += size
        if self.used > limits.MAX_UNPACKED_BYTES:
            raise limits.too_much()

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


def unpacked(file: IO[bytes], allowance: Allowance, layers: int = 2) -> Iterator[bytes]:
    """A download is sometimes compressed twice."""
    try:
        head = file.read(CHUNK)
        pieces = chain([head], iter(lambda: file.read(CHUNK), b""))
        if layers and (unpack := _packer(head)):
            yield from unpacked(unpack(io.BufferedReader(Chunks(pieces))), allowance, layers - 1)
            return
        if _ARCHIVE.match(head):
            raise Unreadable("binary_input", "is an archive", "Unpack it, and import the folder.")
        for piece in pieces:
            allowance.take(len(piece))
            yield piece
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise Unreadable("unreadable", "is damaged or cut short", "Copy it again.") from None


def _packer(head: bytes) -> Callable[[Any], Any] | None:
    return next((unpack for magic, unpack in _PACKERS.items() if re.match(magic, head)), None)
