"""Write to a terminal. Whatever logs, models or users wrote stays plain text on its way out."""

import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from agentlab.core.errors import BadInput, Refused

if TYPE_CHECKING:
    from rich.console import Console


Styled = tuple[str, str]
Line = str | Sequence[str | Styled]
"""Plain text, or a row of pieces of which some have a style."""

# The tag characters show as nothing, and a model reads them as text.
_CONTROLS = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_COLOURS = {
    "green": ("pass", "verified", "covered", "completed", "ok"),
    "red": ("fail", "failed", "missed", "mismatch", "missing", "tampered"),
}
_document_printed = False


def status(word: str, label: str | None = None) -> Styled:
    colour = next((name for name, words in _COLOURS.items() if word in words), "yellow")
    return label or word, colour


def columns(rows: Sequence[Sequence[str | Styled]], *, indent: str = "") -> list[Line]:
    cells = [[_styled(cell) for cell in row] for row in rows]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    widths[-1:] = [0]

    def padded(row: list[Styled]) -> Line:
        pairs = zip(row, widths, strict=True)
        return [
            indent,
            *((text.ljust(width and width + 2), style) for (text, style), width in pairs),
        ]

    return [padded(row) for row in cells]


def heading(*names: str) -> list[str | Styled]:
    return [(name, "dim") for name in names]


def command(arguments: str) -> str:
    """Spell a command to suggest in the way that this one was started."""
    return f"{shlex.quote(os.environ.get('AGENTLAB_COMMAND') or 'agentlab')} {arguments}"


def respelt(advice: str) -> str:
    """Respell `agentlab ...` in advice, since a user of `scripts/lab` has no such command."""
    return advice.replace("`agentlab ", f"`{command('')}")


def say(line: Line) -> None:
    """Print progress or a warning to stderr."""
    _write([line], stderr=True)


def confirm(question: str, *, verb: str, done: str) -> None:
    say(question)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        raise BadInput(
            "usage", f"Nobody answered, so nothing was {done}.", f"To {verb}, add --yes."
        )
    if answer.strip().lower() not in ("y", "yes"):
        raise Refused("declined", f"Nothing was {done}.")


def present(as_json: bool, document: Any, lines: Iterable[Line]) -> None:
    """Print a command's result: a JSON document, or lines for a person."""
    global _document_printed
    if as_json:
        _document_printed = True
        with _flushed(sys.stdout):
            json.dump(document, sys.stdout, indent=2, default=_json_form)
            print()
    else:
        _write(lines, stderr=False)


def _json_form(part: Any) -> Any:
    """A part of a document is a model, or a function that loads one when its turn comes."""
    return part() if callable(part) else part.model_dump()


def document_printed() -> bool:
    return _document_printed


def _styled(piece: str | Styled) -> Styled:
    text, style = (piece, "") if isinstance(piece, str) else piece
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text), style


def _write(lines: Iterable[Line], *, stderr: bool) -> None:
    stream = sys.stderr if stderr else sys.stdout
    with _flushed(stream):
        for line in lines:
            pieces = [_styled(piece) for piece in ([line] if isinstance(line, str) else line)]
            if stream.isatty():
                from rich.text import Text

                _console(stderr).print(Text.assemble(*pieces))
            else:
                print("".join(text for text, _ in pieces).rstrip(), file=stream)


@contextmanager
def _flushed(stream: TextIO) -> Iterator[None]:
    """Flush after writing. A reader that leaves early, as `head` does, causes no error."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@functools.cache
def _console(stderr: bool) -> "Console":
    from rich.console import Console

    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, color_system=None if plain else "auto")
