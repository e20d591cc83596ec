"""Repairs: their board, one's page, stream and receipt, and capturing one from a failed run."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection, func, select

from agentlab.core.errors import BadInput, Tampered
from agentlab.core.models import Json, Model
from agentlab.repairs.capture import Signal, capture
from agentlab.repairs.history import count_repairs, load_repair, older_than, read_repairs
from agentlab.repairs.receipts import receipt_bytes
from agentlab.repairs.repair import Captured, Repair
from agentlab.repairs.report import RepairReport, list_repairs, report
from agentlab.store.lab import Lab
from agentlab.store.saved_run import load_run
from agentlab.store.tables import repairs
from agentlab.web.rendering import page, render
from agentlab.web.repair.view import (
    Standing,
    activity_of,
    being_validated,
    repair_values,
    repairable_file,
    standing_of,
)
from agentlab.web.routing import CurrentWorkbench, Frame, Word, json_reply, read_json_body, stream

IN_A_COLUMN = 10
ON_A_PAGE = 48


@dataclass(frozen=True)
class Card:
    repair: RepairReport
    standing: Standing


@dataclass(frozen=True)
class Column:
    """One state's column. `last` is the ID of the last repair shown, if older ones follow."""

    total: int
    cards: list[Card]
    last: str | None


def board_values(lab: Lab, state: str, after: str) -> Json:
    columns, unreadable = {}, []
    most = ON_A_PAGE if state else IN_A_COLUMN
    with lab.database.reading() as connection:
        onwards = [older_than(connection, after)] if state and after else []
        for name, total in count_repairs(connection).items():
            if state not in ("", name):
                continue
            found = read_repairs(connection, lab, repairs.c.state == name, *onwards, limit=most + 1)
            shown = found[:most]
            unreadable += [each.id for each in shown if not each.every(Captured)]
            cards = [_card(connection, each) for each in shown if each.every(Captured)]
            columns[name] = Column(total, cards, shown[-1].id if len(found) > most else None)
    return {
        "columns": columns,
        "unreadable": unreadable,
        "only": state,
        "after": after,
        "can_launch": lab.settings.local_execution,
    }


def board_pulse(connection: Connection) -> object:
    """Return a value that changes with the board: the count of entries, and the live tries."""
    validating = connection.scalars(select(repairs.c.id).where(repairs.c.state == "validating"))
    return (
        connection.scalar(select(func.sum(repairs.c.entries))),
        {each for each in validating.all() if being_validated(connection, each)},
    )


def _card(connection: Connection, repair: Repair) -> Card:
    shown = report(repair)
    return Card(shown, standing_of(shown, activity_of(connection, repair)))


REGIONS = ("standing", "failure", "candidates", "tries", "signatures", "history")

router = APIRouter()


class _CaptureRequest(Model):
    run_id: str


@router.get("/repairs")
def board_page(workbench: CurrentWorkbench, state: Word = "", after: Word = "") -> Response:
    return page("repair/list.html", **board_values(workbench.lab, state, after))


@router.get("/repairs/{name}")
def one_page(workbench: CurrentWorkbench, name: str) -> Response:
    if (repair := load_repair(workbench.lab, name)).id != name:
        return RedirectResponse(f"/repairs/{repair.id}")
    return page("repair/page.html", **repair_values(workbench.lab, repair))


@router.get("/api/repairs")
def list_data(workbench: CurrentWorkbench) -> Response:
    return json_reply({"repairs": list_repairs(workbench.lab)})


@router.get("/api/repairs/stream")
async def board_stream(workbench: CurrentWorkbench, state: Word = "", after: Word = "") -> Response:
    def frame() -> Frame:
        board = render("repair/board.html", **board_values(workbench.lab, state, after))
        return Frame({}, {"board": board}, settled=False)

    return stream(workbench.lab, workbench.closing, pulse=board_pulse, frame=frame, every=1.0)


@router.get("/api/repairs/{name}")
def one_data(workbench: CurrentWorkbench, name: str) -> Response:
    return json_reply(report(load_repair(workbench.lab, name)))


@router.get("/api/repairs/{name}/stream")
def one_stream(workbench: CurrentWorkbench, name: str) -> Response:
    lab = workbench.lab
    repair_id = load_repair(lab, name).id

    def pulse(connection: Connection) -> object:
        [repair] = read_repairs(connection, lab, repairs.c.id == repair_id)
        return repair.integrity, activity_of(connection, repair)

    def frame() -> Frame:
        values = repair_values(lab, load_repair(lab, repair_id))
        regions = {name: render(f"repair/{name}.html", **values) for name in REGIONS}
        return Frame(values["repair"].model_dump(), regions, values["settled"])

    return stream(lab, workbench.closing, pulse=pulse, frame=frame, every=1.0)


@router.get("/api/repairs/{name}/receipt")
def receipt(workbench: CurrentWorkbench, name: str) -> Response:
    repair = load_repair(workbench.lab, name)
    if repair.integrity.broken:
        raise Tampered("seal_mismatch", repair.integrity.reason)
    if repair.receipt is None:
        raise BadInput("not_found", "Only a repair that was promoted has a receipt.")
    saved = {"Content-Disposition": f'attachment; filename="receipt-{repair.id[:8]}.json"'}
    return Response(receipt_bytes(repair.receipt), media_type="application/json", headers=saved)


@router.post("/api/repairs")
async def capture_one(workbench: CurrentWorkbench, request: Request) -> Response:
    """Open a repair from a run. A repeated request changes nothing, so it has no `requestId`."""
    body = await read_json_body(workbench.lab, request, _CaptureRequest)
    return json_reply(report(await asyncio.to_thread(_capture, workbench.lab, body.run_id)))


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
