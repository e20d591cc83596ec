"""One run as another harness reports it, and the refusal of a file that cannot be read."""

from dataclasses import dataclass


class Refusal(Exception):
    """A problem with a file, and the next step. `read_attempts` adds the file's name."""


@dataclass(frozen=True)
class Row:
    """One run. `place` says where it is in its file, and `passed` is as written there."""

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
