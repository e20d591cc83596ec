"""One trial: its page, its display data, and its stream."""

import asyncio
from contextlib import nullcontext

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from agentlab.core.errors import BadInput, LabError
from agentlab.core.models import Json
from agentlab.gateway.grants import working_token_hash
from agentlab.store.lab import Lab
from agentlab.trials import report as wording
from agentlab.trials.commands import COMMANDS, TrialCommand, in_process_trial_id
from agentlab.trials.lookup import find_trial
from agentlab.web.rendering import address, page, render
from agentlab.web.routing import CurrentWorkbench, Frame, json_reply, stream
from agentlab.web.trial.flow import HEIGHT, draw, flow_between
from agentlab.web.trial.view import (
    TrialView,
    lines_of,
    next_step,
    standing,
    trial_pulse,
    view_trial,
)

REGIONS = ("standing", "task", "world", "chain", "costs")

router = APIRouter()


@router.get("/trials/{name}")
def trial_page(workbench: CurrentWorkbench, name: str, node: str = "") -> Response:
    view = view_trial(workbench.lab, name)
    if view.id != name:
        return RedirectResponse(address(f"/trials/{view.id}", node=node))
    return page("trial/page.html", **_values(workbench.lab, view, node))


@router.get("/api/trials/{name}")
def trial_data(workbench: CurrentWorkbench, name: str) -> Response:
    return json_reply(_data(view_trial(workbench.lab, name)))


@router.get("/api/trials/{name}/stream")
def trial_stream(workbench: CurrentWorkbench, name: str, node: str = "") -> Response:
    """Stream a trial. A page that outlives its trial is told so, and stops reconnecting."""
    trial_id = _found(workbench.lab, name)

    def frame() -> Frame:
        if not (trial_id and _found(workbench.lab, trial_id)):
            blank = {region: f'<div id="{region}" hidden></div>' for region in REGIONS}
            return Frame({}, {**blank, "standing": render("trial/gone.html")}, settled=True)
        view = view_trial(workbench.lab, trial_id)
        values = _values(workbench.lab, view, node)
        regions = {region: render(f"trial/{region}.html", **values) for region in REGIONS}
        return Frame(_data(view), regions, view.settled)

    return stream(
        workbench.lab,
        workbench.closing,
        pulse=lambda connection: trial_pulse(connection, trial_id or ""),
        frame=frame,
        every=0.25,
    )


def _found(lab: Lab, name: str) -> str | None:
    with lab.database.reading() as connection:
        try:
            return find_trial(connection, name)
        except BadInput as error:
            if error.code != "not_found":
                raise
            return None


def _values(lab: Lab, view: TrialView, node: str) -> Json:
    diff = view.diff
    flow = flow_between(diff.baseline, diff.current) if diff and diff.world == "flows" else None
    return {
        "view": view,
        "run": view.newest,
        "here": f"/trials/{view.id}",
        "standing": standing(view),
        "next_step": next_step(view),
        "flow": flow,
        "drawing": flow and draw(flow),
        "box_height": HEIGHT,
        "node": node,
        "lines_of": lines_of,
        "wording": wording,
        "can_launch": lab.settings.local_execution,
    }


def _data(view: TrialView) -> Json:
    return {
        "trialId": view.id,
        "stage": view.stage,
        "stages": view.stages,
        "task": view.task,
        "changes": view.diff and view.diff.changes,
        "runs": view.runs,
    }


@router.post("/api/trials/{trial_id}/{command}")
async def take_command(
    workbench: CurrentWorkbench, trial_id: str, command: TrialCommand
) -> Response:
    """Carry out a command of `agentlab trial` on a world that lives in this process."""
    lab = workbench.lab
    held = (
        await asyncio.to_thread(in_process_trial_id, lab, trial_id)
        if lab.settings.local_execution
        else None
    )
    if not held:
        raise BadInput("forbidden", "This workbench does not hold that trial's world.")
    token_sha256 = await lab.database.write(lambda connection: working_token_hash(connection, held))
    try:
        async with workbench.gateway.paused(token_sha256) if token_sha256 else nullcontext():
            return json_reply(await asyncio.to_thread(COMMANDS[command][0], lab, trial_id))
    except LabError as error:
        # The next steps of these are commands and flags, and name no path.
        if error.code in ("conflict", "not_verified"):
            raise type(error)(error.code, str(error)) from None
        raise
