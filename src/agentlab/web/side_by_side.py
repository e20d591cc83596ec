"""Any two runs side by side, from the first step at which they part."""

from fastapi import APIRouter, Response

from agentlab.core.errors import BadInput
from agentlab.reports.narration import arguments_of, delivery_of
from agentlab.reports.run import RunFilter, list_runs, report
from agentlab.reports.trace_diff import find_parting
from agentlab.store.saved_run import load_run
from agentlab.web.rendering import page
from agentlab.web.routing import Bench, Word

router = APIRouter()


@router.get("/side-by-side")
def side_by_side(bench: Bench, left: Word = "", right: Word = "") -> Response:
    """Show two runs. Given one, offer the others from the same case or capture."""
    lab = bench.lab
    if not left:
        raise BadInput("not_found", "Open a run, and choose Side by side.")
    first, second = load_run(lab, left), load_run(lab, right) if right else None
    if any(run and run.header.status == "running" for run in (first, second)):
        raise BadInput("conflict", "Runs can be put side by side once both have finished.")
    source = first.header.case_id or first.header.capture_id or ""
    others = [] if second else list_runs(lab, RunFilter(source=source), limit=30).runs
    return page(
        "side_by_side.html",
        left=report(first),
        right=report(second) if second else None,
        parting=find_parting(first.trace, second.trace) if second else None,
        others=[run for run in others if run.id != first.header.id],
        arguments_of=arguments_of,
        delivery_of=delivery_of,
        can_launch=lab.settings.local_execution,
    )
