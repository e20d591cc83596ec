"""Give a case other faults than its file's, as an exploration and `run --fault` do."""

from collections.abc import Sequence

from pydantic import ValidationError

from agentlab.cases.catalogue import problem_with
from agentlab.checks.effects import DUPLICATE_EFFECT
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.faults import alternatives
from agentlab.core.models import Json, explain
from agentlab.core.worlds import HasServices
from agentlab.worlds.registry import world_of


def with_faults(case: Case, faults: Sequence[Json]) -> Case:
    """Replace a case's faults. Outside an app, which has its rules, duplicates get a check."""
    checks = case.checks
    if faults and not isinstance(world_of(case), HasServices):
        checks = tuple(dict.fromkeys([*checks, DUPLICATE_EFFECT]))
    return case.model_copy(update={"faults": tuple(faults), "checks": checks})


def with_given_faults(case: Case, faults: object) -> Case:
    """Replace a case's faults with a caller's, which are held to the rules of a case's file."""
    problem: str | None
    try:
        if not (isinstance(faults, list | tuple) and all(isinstance(f, dict) for f in faults)):
            raise ValueError("give each as a table of keys")
        canonical(faults)
        for fault in faults:
            alternatives(fault)
        varied = with_faults(case, faults)
        problem = problem_with(varied.model_copy(update={"sources": {}}))
    except ValidationError as error:
        problem = explain(error)
    except (ValueError, TypeError) as error:
        problem = str(error)
    if problem:
        raise BadInput(
            "invalid_fault",
            f"Those faults do not suit {case.id}: {problem}.",
            'A fault looks like {"kind": "lost_response", "tool": "POST /orders/*/refunds"}.',
        )
    return varied
