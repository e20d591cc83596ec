"""One run as another harness reports it, and the refusal of a file that cannot be read."""

from dataclasses import dataclass


class Refusal(Exception):
    """What is wrong and the next step. `read_attempts` adds the file's name."""


@dataclass(frozen=True)
class Row:
    """`place` says where it is in its file, as "line 3". `passed` is spelt as it was there."""

    place: str
    case: str
    agent: str
    passed: str
    case_version: str = ""
    evaluator: str = ""
    template: str = ""
    exported: bool = False
    """Whether a harness chose the names, so that no difference between them is a typing error."""


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 80 else f"{cell[:79]}…")
