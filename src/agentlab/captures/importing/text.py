"""A file's bytes as clean text, which can be looked into before it is read."""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

from agentlab.captures.importing.limits import MAX_HELD_CHARACTERS, Unreadable

_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])")
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c\x1d\x1f\x7f\ufffd]")
_BINARY = re.compile(rb"\x89PNG|%PDF-|\x7fELF|GIF8[79]a|\xff\xd8\xff|SQLite format|LPKSHHRH")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_WINDOWS = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}


def cleaned(text: str) -> str:
    """Without colours, NULs, or the byte-order marks that joined files have in their middle."""
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    return text.replace("\0", "").replace("\ufeff", "")


class Text:
    """`line` is the number of the last line that was read."""

    def __init__(self, pieces: Iterator[bytes], warn: Callable[[str], None]) -> None:
        self._pieces = _decoded(pieces, warn)
        self._ahead: deque[str] = deque()
        self._current = ""
        self.line = 0

    def take(self) -> str:
        """The next piece, or nothing at the end."""
        self._current = self._ahead.popleft() if self._ahead else next(self._pieces, "")
        return self._current

    def put_back(self, piece: str) -> None:
        self._current = ""
        if piece:
            self._ahead.appendleft(piece)

    def around(self, most: int) -> Iterator[str]:
        """The piece being read and those after it, which stay to be read."""
        yield from [self._current, *self._ahead]
        size = sum(map(len, self._ahead))
        while size < most and (piece := next(self._pieces, "")):
            self._ahead.append(piece)
            size += len(piece)
            yield piece

    def lines(self) -> Iterator[str]:
        """Of an endless line, only the first `MAX_HELD_CHARACTERS` or a little more."""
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
    head = next(pieces, b"")
    encoding = _encoding(head)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    first = True
    for piece in chain([head], pieces, [b""]):
        text = decoder.decode(piece, not piece).replace("\0", "").replace("\ufeff", "")
        if first and text:
            first, sample = False, text[:8192]
            if _BINARY.match(head) or len(_CONTROL.findall(sample)) > max(1, len(sample) / 25):
                raise Unreadable("binary_input", "is binary", "Export the logs as text or JSON.")
        if not text.isascii() and _NOT_UTF8.search(text):
            warn("Bytes that are not UTF-8 were read as Latin-1 (Windows-1252).")
            text = text.translate(_WINDOWS)
        if text:
            yield text


def _encoding(head: bytes) -> str:
    """A log that was truncated while open starts with NULs too, so wide text must alternate."""
    guess = json.detect_encoding(head)
    if not guess.endswith(("-le", "-be")):
        return guess
    width, sample = 2 if "16" in guess else 4, head[:4096]
    low, high = sample[::width].count(0), sample[width - 1 :: width].count(0)
    return guess if abs(low - high) > len(sample) / width / 2 else "utf-8"
