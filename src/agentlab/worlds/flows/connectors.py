"""The mock services that a flow calls. They hold a list of orders, and send nothing anywhere."""

from collections.abc import Callable
from typing import Any

from agentlab.core.models import Json, Model
from agentlab.worlds.flows.expressions import FlowError
from agentlab.worlds.flows.graph import TYPES


class Offered(Model):
    """An action, whose ID starts with its service. `inputs` gives the type of each."""

    id: str
    description: str
    inputs: dict[str, str]


class Account(Model):
    id: str
    service: str
    name: str


_ORDER = (
    "{id, batch, total, shipping, status, daysLate, supplier, customer: {name, email, phone}}. "
    "Amounts are whole cents, `status` is open, shipped or cancelled, and `supplier` is an address."
)
_SHIPMENT = (
    "{reference, state, amounts: {gross, shipping}, delay: {hours}, vendor: {email}}. "
    "`reference` is the order's ID, and `gross` is its total plus shipping. "
    "`state` is PENDING (open), SENT (shipped) or VOID (cancelled). Only whole days count as late."
)
_BATCH, _MAIL = {"batch": "string"}, {"to": "string", "subject": "string", "data": "object"}
ACTIONS = {
    name: Offered(id=name, description=description, inputs=inputs)
    for name, inputs, description in [
        ("shop.list_refunds", _BATCH, "List the refunded orders of a batch, as {id, total}."),
        ("shop.list_orders", _BATCH, f"List the orders of a batch, each as {_ORDER}"),
        ("shop.get_order", {"orderId": "string"}, f"Get one order, or fail. It is {_ORDER}"),
        ("warehouse.list_shipments", _BATCH, f"List a batch's shipments, each as {_SHIPMENT}"),
        ("chat.set_topic", {"channel": "string", "text": "string"}, "Set a channel's top message."),
        ("chat.post_message", {"channel": "string", "text": "string"}, "Post to a channel."),
        ("mail.save_draft", _MAIL, "Save an email, and do not send it."),
        ("mail.send", _MAIL, "Send an email. Its reader sees all of `data`."),
        ("archive.store", {"collection": "string", "record": "object"}, "Store one record."),
    ]
}
ACCOUNTS = {
    f"{service}-{number}": Account(id=f"{service}-{number}", service=service, name=name)
    for service, names in {
        "shop": ("Shop production", "Shop test", "Shop training"),
        "warehouse": ("Warehouse production", "Warehouse training", "Warehouse test"),
        "chat": ("Chat production", "Chat training", "Chat test"),
        "mail": ("Mail production", "Mail test", "Mail training"),
        "archive": ("Archive production", "Archive test"),
    }.items()
    for number, name in enumerate(names, start=1)
}


def _get_order(inputs: Json, orders: list[Json]) -> Json:
    for order in orders:
        if order["id"] == inputs["orderId"]:
            return order
    raise FlowError("the shop has no such order")


def _list_orders(inputs: Json, orders: list[Json]) -> list[Json]:
    return [order for order in orders if order["batch"] == inputs["batch"]]


def _list_refunds(inputs: Json, orders: list[Json]) -> list[Json]:
    cancelled = [each for each in _list_orders(inputs, orders) if each["status"] == "cancelled"]
    return [{"id": order["id"], "total": order["total"]} for order in cancelled]


def _list_shipments(inputs: Json, orders: list[Json]) -> list[Json]:
    return [
        {
            "reference": order["id"],
            "state": {"open": "PENDING", "shipped": "SENT"}.get(order["status"], "VOID"),
            "amounts": {
                "gross": (order["total"] or 0) + order["shipping"],
                "shipping": order["shipping"],
            },
            "delay": {"hours": order["daysLate"] * 24 + order["shipping"] % 24},
            "vendor": {"email": order["supplier"]},
        }
        for order in _list_orders(inputs, orders)
    ]


READS: dict[str, Callable[[Json, list[Json]], Any]] = {
    "shop.get_order": _get_order,
    "shop.list_orders": _list_orders,
    "shop.list_refunds": _list_refunds,
    "warehouse.list_shipments": _list_shipments,
}


def perform(action: str, inputs: Json, orders: list[Json]) -> Any:
    for name, kind in ACTIONS[action].inputs.items():
        if type(inputs[name]) not in TYPES[kind]:
            raise FlowError(f"the input `{name}` must be of type {kind}")
    return READS[action](inputs, orders) if action in READS else {"ok": True}
