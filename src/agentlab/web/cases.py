"""The cases page. It shows what an agent is told, and never what is expected of it."""

from fastapi import APIRouter, Response

from agentlab.cases.catalogue import read_catalogue
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.web.rendering import page
from agentlab.web.routing import Bench

router = APIRouter()


@router.get("/cases")
def cases(bench: Bench) -> Response:
    return page("cases.html", cases=shown_cases(), can_launch=bench.lab.settings.local_execution)


def shown_cases(found: dict[str, Case | BadInput] | None = None) -> dict[str, Case | None]:
    """Return the cases by name without their answers, and None for one with a broken file."""
    hidden: Json = {"setup": {}, "expect": {}, "faults": (), "stages": ()}
    found = found or read_catalogue().load_all()
    # Those written by hand come first, since they are the ones to begin with.
    names = sorted(found, key=lambda name: (name.rpartition("-")[2].isdigit(), name))
    return {
        name: case.model_copy(update=hidden) if isinstance(case := found[name], Case) else None
        for name in names
    }
