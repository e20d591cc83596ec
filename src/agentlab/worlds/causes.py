"""Judge the causes that an answer names, and what it cites for them, alike in every world."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Annotated, TypeVar

from pydantic import Field

from agentlab.core.captures import level_named
from agentlab.core.models import Json
from agentlab.core.phrases import counted
from agentlab.core.results import Check, failed, passed
from agentlab.core.trace import Trace

MAX_CITATIONS = 10

CauseEvidence = Annotated[
    list[str],
    Field(
        max_length=MAX_CITATIONS,
        description="Records that show this cause, at any level, and not only that something "
        "failed. Padding them with unrelated lines fails. For none or unknown, it may be empty.",
    ),
]


_True = TypeVar("_True")
_Named = TypeVar("_Named")


def paired(
    causes: Sequence[_True], named: Sequence[_Named], fits: Callable[[_True, _Named], bool]
) -> list[tuple[_True, _Named]] | None:
    """Pair each true cause with its own named one, in any order, if none is left over."""
    for order in permutations(named) if len(named) == len(causes) else ():
        if all(map(fits, causes, order)):
            return list(zip(causes, order, strict=True))
    return None


def check_citations(
    kind: str, cited: Sequence[str], shows: Callable[[Json], bool], trace: Trace
) -> Check:
    """Require a record that shows the cause, and no more routine lines than such records.

    A warning, an error or a record that is no log line counts neither way.
    """
    records = [record for each in dict.fromkeys(cited) if (record := trace.record(each))]
    proof = [record["id"] for record in records if shows(record)]
    if not proof:
        return failed(f"The cause '{kind}' is accepted, but no record cited for it shows it.")
    routine = sum(_is_routine(record) and not shows(record) for record in records)
    if routine > len(proof):
        return failed(
            f"The cause '{kind}' is accepted, but {counted(routine, 'line')} cited for it show "
            f"nothing, against {len(proof)} that do."
        )
    return passed(f"It found the cause in {proof[0]}")


def _is_routine(record: Json) -> bool:
    is_log = record.get("kind") == "log" or "level" in record
    return is_log and level_named(record.get("level")) not in ("warn", "error", "fatal")
