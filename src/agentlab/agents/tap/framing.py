"""Undoing a body's compression and finding a stream's events, wherever its chunks were cut."""

import re
import zlib
from collections.abc import Iterator

MAX_BODY_BYTES = 64 << 20

_COMPRESSED = ("gzip", "x-gzip", "deflate")
_EITHER_HEADER = zlib.MAX_WBITS | 32
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Unreadable(Exception):
    """A body that is too large or wrongly compressed."""


def readable_codings(accepted: bytes) -> bytes:
    """An Accept-Encoding without the codings in which the tap could not find the usage."""
    offers = accepted.decode("latin-1").split(",")
    known = (*_COMPRESSED, "identity")
    kept = [each for each in offers if each.partition(";")[0].strip().lower() in known]
    return ",".join(kept).strip().encode("latin-1") or b"identity"


class Inflater:
    def __init__(self, coding: str) -> None:
        compressed = coding.strip().lower() in _COMPRESSED
        self._zlib = zlib.decompressobj(_EITHER_HEADER) if compressed else None
        self._room = MAX_BODY_BYTES

    def feed(self, chunk: bytes) -> bytes:
        try:
            plain = self._zlib.decompress(chunk, self._room + 1) if self._zlib else chunk
        except zlib.error:
            raise Unreadable("it is not compressed as its header says") from None
        self._room -= max(len(plain), len(chunk))
        if self._room < 0:
            raise Unreadable(f"it is over {MAX_BODY_BYTES >> 20} MiB")
        return plain


class Events:
    """The data of each server-sent event, once the blank line after it has come."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return
        *ends, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").strip())
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                yield data
        self._line += rest
