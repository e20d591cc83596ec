"""A flows case as its file spells it, and the samples that a seed draws from it."""

import random
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.cases import Snapshot
from agentlab.core.models import Json, Model, Table
from agentlab.worlds.flows.connectors import ACCOUNTS, ACTIONS
from agentlab.worlds.flows.engine import MODEL
from agentlab.worlds.flows.graph import Expression, Flow, Parameter, Text

PRACTICE_KEY = "demo"

Amount = Annotated[int, Field(ge=0, le=10**9)]
Range = tuple[Amount, Amount]


class Order(Table):
    """A pair of numbers is a range to draw from."""

    total: Amount | Range | Literal["{null}"] = (1_000, 9_000)
    status: Literal["open", "shipped", "cancelled"] = "open"
    days_late: Amount | Range = 0


class Sample(Table):
    name: str
    input: Json
    orders: list[Order] = Field(default_factory=list, max_length=30)
    fails: bool = False


class Wanted(Table):
    """Calls that a run must make: one, or one for each `item`."""

    action: str
    account: str
    inputs: dict[str, Expression]
    node: str | None = None
    """The one that must make them, where the flow already has it."""
    when: Expression = "true"
    for_each: Expression = "[null]"

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if self.action != MODEL and not (self.action in ACTIONS and self.account in ACCOUNTS):
            raise ValueError("there is no such action or account")
        return self


class Expect(Table):
    samples: list[Sample] = Field(default_factory=list, max_length=20)
    calls: dict[str, Wanted] = Field(default_factory=dict)
    """By what a person would call the requirement. A run may have no other effect."""
    output: Expression | None = None
    reads_from: list[str] = Field(default_factory=list)
    parameters: list[Parameter] = Field(default_factory=list)
    may_change: dict[str, list[str]] | Literal["anything"] = Field(default_factory=dict)
    may_reshape: bool = False


class Note(Table):
    node: str
    text: Text


class Setup(Table):
    flow: Flow = Flow()
    orders: list[Order] = Field(default_factory=list, max_length=30)
    runs: list[Json] = Field(default_factory=list, max_length=10)
    """The inputs of runs that were made before the agent came."""
    note: Note | None = None
    """What the move `annotate` writes."""


class FlowsCase(Table):
    setup: Setup
    expect: Expect


class Drawn(Model):
    name: str
    input: Json
    orders: list[Json]
    fails: bool


def expectation(snapshot: Snapshot) -> Expect:
    """A stage adds to the `calls` of those before it, and replaces any other key that it gives."""
    case = snapshot.case
    merged: Json = {"calls": {}}
    for each in (case.expect, *(stage.expect for stage in case.stages[: snapshot.stage - 1])):
        merged |= each | {"calls": merged["calls"] | each.get("calls", {})}
    return Expect.model_validate(merged)


def draw(sample: Sample, chance: random.Random) -> Drawn:
    key = f"{chance.getrandbits(32):08x}"
    given = {name: _settle(value, key, chance) for name, value in sorted(sample.input.items())}
    orders = draw_orders(sample.orders, key, chance)
    return Drawn(name=sample.name, input=given, orders=orders, fails=sample.fails)


def draw_orders(orders: list[Order], key: str, chance: random.Random) -> list[Json]:
    def filled(number: int, order: Order) -> Json:
        person = chance.randrange(1_000, 10_000)
        return {
            "id": f"ORD-{key}-{number}",
            "batch": f"B-{key}",
            "total": _settle(order.total, key, chance),
            "shipping": chance.randint(300, 900),
            "status": order.status,
            "daysLate": _settle(order.days_late, key, chance),
            "supplier": f"supplier{chance.randrange(1_000)}@example.com",
            "customer": {
                "name": f"Customer {person}",
                "email": f"customer{person}@example.com",
                "phone": f"555-{person}",
            },
        }

    return [filled(number, order) for number, order in enumerate(orders, start=1)]


def _settle(value: Any, key: str, chance: random.Random) -> Any:
    match value:
        case "{null}":
            return None
        case str():
            return value.replace("{key}", key)
        case [int(one), int(other)]:
            return chance.randint(min(one, other), max(one, other))
    return value
