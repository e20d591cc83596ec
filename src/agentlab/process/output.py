"""Keep what a program prints, up to a limit, and say how much was left out."""

import codecs
import re
from collections.abc import Callable

from agentlab.core.events import Output
from agentlab.core.redaction import Redactor

MAX_BYTES = 64 * 1024

# More than any secret is long. It is kept before the tail, so that one which spans the cut is
# still found whole.
_OVERLAP = 8 * 1024
_MAX_QUOTED = 300
_FOLDERS = re.compile(r"""(?<=['"])/(?:[^/'"]+/)+|(?<![\w:/.])/(?:[^\s/'"]+/)+|file:///\S*/""")
# Python ends a crash with its cause. Node, Java, Go and Rust end it with frames or a footer.
_AFTER_THE_CAUSE = re.compile(r"\s|Node\.js v\d|note: run with `RUST_BACKTRACE")
_CAUSE = re.compile(r"(?!\s).*(?:Error|Exception|panic)")


class OutputBuffer:
    """A buffer that keeps the first and the last half of `limit` bytes."""

    def __init__(
        self, limit: int = MAX_BYTES, listener: Callable[[bytes], None] | None = None
    ) -> None:
        self._listener = listener
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        if self._listener:
            self._listener(chunk)
        self._size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -(self._half + _OVERLAP)]

    def saved(self, redactor: Redactor) -> Output:
        omitted = max(0, self._size - 2 * self._half)
        if not omitted:
            text = redactor.text((self._head + self._tail).decode(errors="replace"))
            return Output(text=text, bytes=self._size)
        # A character that a cut divides is held back: spoilt, it would hide a secret from view.
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        head = redactor.text(decoder.decode(self._head), cut=True)
        decoder.reset()
        # Close to the bound, the overlap reaches back into the head.
        end = (self._head + self._tail)[-(self._half + _OVERLAP) :]
        spare = decoder.decode(end[: -self._half])
        tail = decoder.decode(end[-self._half :], final=True)
        text = f"{head}\n[{omitted:,} bytes left out]\n{redactor.text(tail, after=spare)}"
        return Output(text=text, bytes=self._size, omitted_bytes=omitted)


def last_error_line(printed: str) -> str:
    """Return the last line printed, or for a stack trace, the line that names its error."""
    lines = printed.strip().splitlines() or [""]
    causes = filter(_CAUSE.match, reversed(lines)) if _AFTER_THE_CAUSE.match(lines[-1]) else ()
    return next(iter(causes), lines[-1]).strip()


def quotable(text: str) -> str:
    """Shorten text and remove its folder paths, so that an error on a page can quote it."""
    text = _FOLDERS.sub("", text)
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}…"
