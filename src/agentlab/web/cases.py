"""The cases page. It shows what an agent is told, and never what is expected of it."""

from contextlib import suppress

from fastapi import APIRouter, Response

from agentlab.cases.catalogue import case_names, load_case
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import BadInput
from agentlab.web.rendering import page
from agentlab.web.workbench import Bench

router = APIRouter()


@router.get("/cases")
def cases(bench: Bench) -> Response:
    return page("cases.html", cases=shown_cases(), can_launch=bench.lab.settings.local_execution)


def shown_cases() -> dict[str, Case | None]:
    """By name, with None for a case whose file has a mistake."""
    found: dict[str, Case | None] = dict.fromkeys(sorted(case_names()))
    for name in found:
        with suppress(BadInput):
            found[name] = load_case(name).model_copy(update={"setup": {}, "expect": {}})
    return found
