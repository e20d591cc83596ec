"""The board: the newest repairs in each state, or all those in one state a page at a time."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from agentlab.contracts.models import Json
from agentlab.repairs.entries import Captured
from agentlab.repairs.history import count_repairs, older_than, read_repairs
from agentlab.repairs.repair import Repair
from agentlab.repairs.report import RepairReport, report
from agentlab.runs.lab import Lab
from agentlab.store.tables import repairs
from agentlab.web.repair.activity import activity_of, being_validated
from agentlab.web.repair.standing import Standing, standing_of

IN_A_COLUMN = 10
ON_A_PAGE = 48


@dataclass(frozen=True)
class Card:
    repair: RepairReport
    standing: Standing


@dataclass(frozen=True)
class Column:
    """`last` is the ID of the last repair shown, if older ones follow."""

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
    """Every move of a repair adds an entry. Only a try that is cut off adds none."""
    validating = connection.scalars(select(repairs.c.id).where(repairs.c.state == "validating"))
    return (
        connection.scalar(select(func.sum(repairs.c.entries))),
        {each for each in validating.all() if being_validated(connection, each)},
    )


def _card(connection: Connection, repair: Repair) -> Card:
    shown = report(repair)
    return Card(shown, standing_of(shown, activity_of(connection, repair)))
