"""Repairs: their board, one's page, stream and receipt, and capturing one from a failed run."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection

from agentlab.contracts.errors import BadInput, Tampered
from agentlab.contracts.models import Model
from agentlab.repairs.capture import Signal, capture
from agentlab.repairs.history import load_repair, read_repairs
from agentlab.repairs.receipts import receipt_bytes
from agentlab.repairs.repair import Repair
from agentlab.repairs.report import list_repairs, report
from agentlab.runs.lab import Lab
from agentlab.runs.saved import load_run
from agentlab.store.tables import repairs
from agentlab.web.live import Frame, stream
from agentlab.web.orders import read_order
from agentlab.web.rendering import page, render
from agentlab.web.repair.activity import activity_of
from agentlab.web.repair.board import board_pulse, board_values
from agentlab.web.repair.offer import repairable_file
from agentlab.web.repair.view import repair_values
from agentlab.web.replies import json_reply
from agentlab.web.workbench import Bench, Word

REGIONS = ("standing", "failure", "candidates", "tries", "signatures", "history")

router = APIRouter()


class _Sighting(Model):
    run_id: str


@router.get("/repairs")
def board_page(bench: Bench, state: Word = "", after: Word = "") -> Response:
    return page("repair/list.html", **board_values(bench.lab, state, after))


@router.get("/repairs/{name}")
def one_page(bench: Bench, name: str) -> Response:
    if (repair := load_repair(bench.lab, name)).id != name:
        return RedirectResponse(f"/repairs/{repair.id}")
    return page("repair/page.html", **repair_values(bench.lab, repair))


@router.get("/api/repairs")
def list_data(bench: Bench) -> Response:
    return json_reply({"repairs": list_repairs(bench.lab)})


@router.get("/api/repairs/stream")
async def board_stream(bench: Bench, state: Word = "", after: Word = "") -> Response:
    def frame() -> Frame:
        board = render("repair/board.html", **board_values(bench.lab, state, after))
        return Frame({}, {"board": board}, settled=False)

    return stream(bench.lab, bench.closing, pulse=board_pulse, frame=frame, every=1.0)


@router.get("/api/repairs/{name}")
def one_data(bench: Bench, name: str) -> Response:
    return json_reply(report(load_repair(bench.lab, name)))


@router.get("/api/repairs/{name}/stream")
def one_stream(bench: Bench, name: str) -> Response:
    lab = bench.lab
    repair_id = load_repair(lab, name).id

    def pulse(connection: Connection) -> object:
        [repair] = read_repairs(connection, lab, repairs.c.id == repair_id)
        return repair.integrity, activity_of(connection, repair)

    def frame() -> Frame:
        values = repair_values(lab, load_repair(lab, repair_id))
        regions = {name: render(f"repair/{name}.html", **values) for name in REGIONS}
        return Frame(values["repair"].model_dump(), regions, values["settled"])

    return stream(lab, bench.closing, pulse=pulse, frame=frame, every=1.0)


@router.get("/api/repairs/{name}/receipt")
def receipt(bench: Bench, name: str) -> Response:
    repair = load_repair(bench.lab, name)
    if repair.integrity.broken:
        raise Tampered("seal_mismatch", repair.integrity.reason)
    if repair.receipt is None:
        raise BadInput("not_found", "Only a repair that was promoted has a receipt.")
    saved = {"Content-Disposition": f'attachment; filename="receipt-{repair.id[:8]}.json"'}
    return Response(receipt_bytes(repair.receipt), media_type="application/json", headers=saved)


@router.post("/api/repairs")
async def capture_one(bench: Bench, request: Request) -> Response:
    """One run is one occurrence however often it is sent, so it needs no `requestId`."""
    order = await read_order(bench.lab, request, _Sighting)
    return json_reply(report(await asyncio.to_thread(_capture, bench.lab, order.run_id)))


def _capture(lab: Lab, name: str) -> Repair:
    run = load_run(lab, name)
    # What `capture` would say of a file that has gone names its path.
    if run.verdict == "fail" and repairable_file(lab, run) is None:
        raise BadInput(
            "conflict",
            "That run cannot be repaired from here: it needs a seal that this lab trusts, and an "
            f"agent with a file of yours. `agentlab repair capture --run {run.header.id[:8]}` "
            "says which is missing.",
        )
    return capture(lab, Signal(), agent=None, target=None, run=run.header.id)
