"""Read a large JSON document one value at a time, as strictly as `parse_json` reads a small one."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from agentlab.core.canonical import StrictDecoder, deeper_than

_SPACE = " \t\r\n"
_LONGEST_TOKEN = 400
"""Apart from strings. Anything that ends or fails this close to a chunk's end may be cut short."""


class JsonStream:
    """Every method raises ValueError on text that is not JSON. `place` then says where."""

    def __init__(self, chunks: Iterable[str], *, max_depth: int, longest_value: int) -> None:
        self._chunks, self._max_depth, self._longest = iter(chunks), max_depth, longest_value
        self._text, self._at = "", 0
        self._line, self._column = 1, 1

    @property
    def place(self) -> str:
        line, column = self._position()
        return f"line {line:,}, column {column:,}"

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end."""
        while self._at < len(self._text) or self._read_more():
            if self._text[self._at] not in _SPACE:
                return self._text[self._at]
            self._at += 1
        return ""

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = StrictDecoder().raw_decode(self._text, self._at)
            except RecursionError:
                break
            except json.JSONDecodeError as error:
                open_string = error.msg.startswith("Unterminated string")
                if (open_string or self._near_the_end(error.pos)) and self._read_more():
                    continue
                self._at = error.pos
                raise ValueError(error.msg.removesuffix(" at")) from None
            if self._near_the_end(end) and self._read_more():
                continue
            if deeper_than(value, self._max_depth):
                break
            self._at = end
            return value
        raise ValueError(f"nested more than {self._max_depth} deep")

    def keys(self) -> Iterator[str]:
        """Go through an object. The caller reads each key's value before asking for the next."""
        seen = set()
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise ValueError("Expecting a name in double quotes")
            if (key := self.value()) in seen:
                raise ValueError("an object repeats a key")
            seen.add(key)
            self._take(":")
            yield key

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self._entries("[", "]"))

    def end(self) -> None:
        if self.peek():
            raise ValueError("Extra data")

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"Expecting {mark!r}")
        self._at += 1

    def _near_the_end(self, position: int) -> bool:
        return position + _LONGEST_TOKEN > len(self._text)

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is parsed only a few times over."""
        if (held := len(self._text) - self._at) > self._longest:
            raise ValueError(f"one value is longer than the limit of {self._longest >> 20} MiB")
        more, size = [], 0
        while size <= held and (chunk := next(self._chunks, None)) is not None:
            more.append(chunk)
            size += len(chunk)
        if size:
            self._line, self._column = self._position()
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return bool(size)

    def _position(self) -> tuple[int, int]:
        if lines := self._text.count("\n", 0, self._at):
            return self._line + lines, self._at - self._text.rindex("\n", 0, self._at)
        return self._line, self._column + self._at
