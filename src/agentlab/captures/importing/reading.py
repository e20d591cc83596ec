"""Telling from its content whether a file is JSON documents, a table or lines, and reading it."""

import json
import re
from collections.abc import Iterator

from agentlab.captures.importing import limits
from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Found
from agentlab.captures.importing.fields import decode
from agentlab.captures.importing.joining import joined
from agentlab.captures.importing.limits import Unreadable, utf8_size
from agentlab.captures.importing.lines import LineReader
from agentlab.captures.importing.objects import records_in
from agentlab.captures.importing.tables import header_in, rows
from agentlab.captures.importing.text import Text, cleaned

_SAMPLE = 1 << 16
_OTHER_KEYS = r'(?:"[^"\n]*"\s*:\s*"[^"\n]*"\s*,\s*)*'
_HAR = (
    rf'\{{\s*{_OTHER_KEYS}"log"\s*:\s*\{{\s*{_OTHER_KEYS}"(?:creator|entries|pages|browser|_\w+)"'
)
_OTLP = r'"resource_?[lL]ogs"'
# How the answers of CloudWatch, Elasticsearch and Loki begin when they are on one line.
_ANSWER = (
    r'\{\s*"(?:(?:events|logEvents)": ?\[\{"(?:timestamp|logStreamName)"'
    r'|took": ?\d+, ?"timed_out"|status": ?"success", ?"data": ?\{"resultType")'
)
_DOCUMENT = re.compile(
    rf'\A\s*(?:\{{[ \t]*\n\s*"|\[\s*[{{\[]\s*["\[{{]|{_ANSWER})'
    rf"|^[ \t]*(?:{_HAR}|\{{\s*{_OTLP})",
    re.MULTILINE,
)
_NOT_LINES = re.compile(rf"{_HAR}|\{{[ \t]*\n\s*{_OTLP}")
_SPACE = re.compile(r"\s*")


def records_of(text: Text, clock: Clock) -> Iterator[Found]:
    sample = "".join(text.around(_SAMPLE))[:_SAMPLE]
    reader = LineReader(clock, cleaned(sample))
    if document := _DOCUMENT.search(sample):
        return joined(_documents(text, document.start(), reader, clock))
    if header := header_in(sample):
        return rows(text.lines(), header, reader, clock)
    return joined(reader.read(text.lines()))


def _documents(text: Text, start: int, reader: LineReader, clock: Clock) -> Iterator[Found]:
    """One JSON value after another. What comes before them or after is read as lines."""
    held = _extended("", text, start + 1)
    yield from reader.read(map(cleaned, held[:start].split("\n")))
    text.line, first = held.count("\n", 0, start), True
    while True:
        at = space.end() if (space := _SPACE.match(held, start)) else start
        try:
            value, end = decode(held, at)
        except ValueError as error:
            cut = isinstance(error, json.JSONDecodeError) and (
                "Unterminated" in error.msg or held.find("\n", error.pos) < 0
            )
            held, at, start = held[start:], at - start, 0
            if cut and len(more := _extended(held, text, 16 * len(held) + 1)) > len(held):
                held = more
                continue
            if _NOT_LINES.match(held, at) or (
                first and re.match(rf"\s*\{{\s*{_OTLP}.*\s*\Z", held)
            ):
                raise _broken(text, error) from None
            break
        if end - at > limits.MAX_DOCUMENT_BYTES:
            raise _too_large()
        yield from records_in(value, clock)
        text.line += held.count("\n", start, end)
        start, first = end, False
    text.put_back(held)
    yield from reader.read(text.lines())


def _extended(held: str, text: Text, wanted: int) -> str:
    pieces, size = [held], utf8_size(held)
    if size > limits.MAX_DOCUMENT_BYTES:
        raise _too_large()
    while size < min(wanted, limits.MAX_DOCUMENT_BYTES + 1) and (piece := text.take()):
        pieces.append(piece)
        size += utf8_size(piece)
    return "".join(pieces)


def _broken(text: Text, error: ValueError) -> Unreadable:
    text.line = getattr(error, "lineno", 0)
    return Unreadable(
        "invalid_json", "is a HAR or OTLP document whose JSON is broken", "Export it again."
    )


def _too_large() -> Unreadable:
    return Unreadable(
        "too_large", "has a JSON document over the limit of 200 MB", "Export a shorter period."
    )
