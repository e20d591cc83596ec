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
_FREE_SYMPTOMS = 3

CauseEvidence = Annotated[
    list[str],
    Field(
        max_length=MAX_CITATIONS,
        description="Records that show this cause, at any level, and not only that something "
        f"failed. You may add {_FREE_SYMPTOMS} other warnings or errors, and one other log line "
        "for each record that shows it. It may be empty only if `kind` is none or unknown.",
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
    """Require a record that shows the cause, and no more other log lines than such records.

    A few warnings or errors count neither way, since a fair answer cites what failed as well.
    """
    records = [record for each in dict.fromkeys(cited) if (record := trace.record(each))]
    proof = [record["id"] for record in records if shows(record)]
    if not proof:
        return failed(f"The cause '{kind}' is accepted, but no record cited for it shows it.")
    others = [record for record in records if _is_log(record) and not shows(record)]
    if len(others) - min(sum(map(_is_symptom, others)), _FREE_SYMPTOMS) > len(proof):
        return failed(
            f"The cause '{kind}' is accepted, but {counted(len(others), 'line')} cited for it do "
            f"not show it, against {len(proof)} that do."
        )
    return passed(f"It found the cause in {proof[0]}")


def _is_log(record: Json) -> bool:
    return record.get("kind") == "log" or "level" in record


def _is_symptom(line: Json) -> bool:
    return level_named(line.get("level")) in ("warn", "error", "fatal")
