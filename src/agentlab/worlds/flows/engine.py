"""Check a flow, and run it against mock services that send nothing anywhere."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import Field

from agentlab.core.canonical import canonical, sha256
from agentlab.core.models import Json, Model
from agentlab.core.phrases import listed
from agentlab.worlds.flows.expressions import Evaluator, FlowError, names_in
from agentlab.worlds.flows.graph import ITEM, TYPES, Action, Flow, Formula, Node, Prompt, Start


class ActionSpec(Model):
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
    name: ActionSpec(id=name, description=description, inputs=inputs)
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


MOST_CALLS, MOST_RECORDED = 100, 100_000
MODEL = "model"


class Call(Model):
    """A call to an action, or to `model`, in which case its account is the model's name."""

    node: str
    action: str
    account: str
    inputs: Json


class Outcome(Model):
    error: str | None = None
    failed_node: str | None = None
    output: Any = None
    calls: list[Call] = Field(default_factory=list)
    values: Json = Field(default_factory=dict)
    """The value of each node that ran."""


def problems(flow: Flow) -> list[str]:
    """List everything that keeps a flow from running, whatever its input."""
    found = [] if flow.start else ["The flow has no start node."]
    upstream: dict[str, set[str]] = {}
    for node in flow.in_order():
        sources = {edge.source for edge in flow.into(node.id)}
        upstream[node.id] = sources.union(*(upstream[source] for source in sources))
        found += [f"`{node.id}`: {each}." for each in _problems_of(node, upstream[node.id])]
    return found


def _problems_of(node: Node, upstream: set[str]) -> Iterator[str]:
    if not (upstream or isinstance(node, Start)):
        yield "no edge leads to it"
    looping = {ITEM} if isinstance(node, Action) and node.for_each else set()
    for setting, text in node.expressions.items():
        known = upstream if setting == "forEach" else upstream | looping
        if unknown := sorted(names_in(text) - known):
            yield f"`{setting}` names {listed(unknown)}, but no such node leads to this one"
    if not isinstance(node, Action):
        return
    if node.action not in ACTIONS:
        yield f"there is no action {node.action!r}"
        return
    service, wanted = node.action.partition(".")[0], ACTIONS[node.action].inputs
    if node.account not in ACCOUNTS or ACCOUNTS[node.account].service != service:
        yield f"{node.account!r} is not the ID of a {service} account"
    if set(node.inputs) != set(wanted):
        yield f"the inputs of {node.action} are {', '.join(wanted)}"


def run(flow: Flow, given: Json, orders: list[Json]) -> Outcome:
    """Run a flow. A node runs once, after all that lead to it, if an edge to it was taken."""
    if found := problems(flow):
        return Outcome(error=f"The flow cannot run. {found[0]}")
    running = _Running(given, orders, dict.fromkeys(node.id for node in flow.nodes))
    values: Json = {}
    outputs: list[Any] = []
    for node in flow.in_order():
        taken = any(
            edge.source in values and edge.branch in (None, _branch(values[edge.source]))
            for edge in flow.into(node.id)
        )
        if not (taken or isinstance(node, Start)):
            continue
        try:
            if node.kind == "output" and outputs:
                raise FlowError("another output node has already run")
            values[node.id] = running.names[node.id] = running.record(running.value_of(node))
        except FlowError as error:
            said = f"`{node.id}` failed: {error}."
            return Outcome(error=said, failed_node=node.id, calls=running.calls, values=values)
        outputs += [values[node.id]] if node.kind == "output" else []
    return Outcome(output=outputs[0] if outputs else None, calls=running.calls, values=values)


def _branch(value: Any) -> str:
    return "true" if value else "false"


class _Running:
    def __init__(self, given: Json, orders: list[Json], names: Json) -> None:
        self.given, self.orders, self.names = given, orders, names
        self.calls: list[Call] = []
        self._evaluator, self._recorded = Evaluator(), 0

    def value_of(self, node: Node) -> Any:
        match node:
            case Start():
                self._evaluator.weigh(self.given)
                return _arguments(node, self.given)
            case Formula():
                value = self._evaluate(node.expression)
                return bool(value) if node.kind == "condition" else value
            case Prompt():
                request = {"instructions": node.instructions, "input": self._evaluate(node.input)}
                self._note(Call(node=node.id, action=MODEL, account=node.model, inputs=request))
                return {"text": f"Mock reply {sha256(canonical(request))[:8]}"}
        if node.for_each is None:
            return self._act(node)
        if not isinstance(items := self._evaluate(node.for_each), list):
            raise FlowError("`forEach` must give a list")
        return [self._act(node, item) for item in items]

    def record(self, value: Any) -> Any:
        self._recorded += len(canonical(value))
        if self._recorded > MOST_RECORDED:
            raise FlowError(f"a run's values and calls may take at most {MOST_RECORDED:,} bytes")
        return value

    def _act(self, node: Action, item: Any = None) -> Any:
        inputs = {name: self._evaluate(text, item) for name, text in node.inputs.items()}
        self._note(Call(node=node.id, action=node.action, account=node.account, inputs=inputs))
        return perform(node.action, inputs, self.orders)

    def _note(self, call: Call) -> None:
        if len(self.calls) == MOST_CALLS:
            raise FlowError(f"a run may make at most {MOST_CALLS} calls")
        self.calls.append(self.record(call))

    def _evaluate(self, text: str, item: Any = None) -> Any:
        return self._evaluator.value_of(text, self.names | {ITEM: item})


def _arguments(start: Start, given: Json) -> Json:
    arguments = {each.name: given.get(each.name) for each in start.parameters}
    if unknown := sorted(set(given) - set(arguments)):
        raise FlowError(f"it has no parameter {listed(unknown)}")
    for each in start.parameters:
        value = arguments[each.name]
        if type(value) not in TYPES[each.type] and not (value is None and each.nullable):
            raise FlowError(f"the parameter `{each.name}` must be of type {each.type}")
    return arguments
