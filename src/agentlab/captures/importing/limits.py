"""How much an import takes, and the refusal of what it does not."""

from agentlab.contracts.errors import BadInput

MAX_UNPACKED_BYTES = 2 << 30
MAX_DOCUMENT_BYTES = 200 << 20
MAX_RECORD_BYTES = 1 << 20
MAX_HELD_CHARACTERS = 8 << 20
"""How much of a line is read for its time and level, before the record is cut to size."""


class Unreadable(BadInput):
    """`message` is a predicate, which the importer completes with the file's name."""


def too_much() -> BadInput:
    return BadInput(
        "too_large",
        "The input is over the limit of 2 GB unpacked.",
        "Import only the hours around the incident.",
    )


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
