"""The `setup` and `expect` of a flows case, and the samples that a seed draws from them."""

import random
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.cases import Snapshot
from agentlab.core.models import Json, Model, Table
from agentlab.worlds.flows.engine import ACCOUNTS, ACTIONS, MODEL
from agentlab.worlds.flows.graph import Expression, Flow, Parameter, Text

PRACTICE_KEY = "demo"

Amount = Annotated[int, Field(ge=0, le=10**9)]
Range = tuple[Amount, Amount]


class Order(Table):
    """An order in a case's file. A pair of numbers is a range to draw from."""

    total: Amount | Range | Literal["{null}"] = (1_000, 9_000)
    status: Literal["open", "shipped", "cancelled"] = "open"
    days_late: Amount | Range = 0


class Sample(Table):
    name: str
    input: Json
    orders: list[Order] = Field(default_factory=list, max_length=30)
    fails: bool = False


class RequiredCall(Table):
    """Calls that a run must make: one, or one for each `item`."""

    action: str
    account: str
    inputs: dict[str, Expression]
    node: str | None = None
    """The node that must make the calls, if the flow already has it."""
    when: Expression = "true"
    for_each: Expression = "[null]"

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if self.action != MODEL and not (self.action in ACTIONS and self.account in ACCOUNTS):
            raise ValueError("there is no such action or account")
        return self


class Expect(Table):
    samples: list[Sample] = Field(default_factory=list, max_length=20)
    calls: dict[str, RequiredCall] = Field(default_factory=dict)
    """The required calls, by title. A run may have no other effect."""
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
    """The note that the move `annotate` writes."""


class FlowsCase(Table):
    setup: Setup
    expect: Expect


class DrawnSample(Model):
    name: str
    input: Json
    orders: list[Json]
    fails: bool


def expectation(snapshot: Snapshot) -> Expect:
    """Merge the stages' `expect` so far. Each adds to `calls`, and replaces its other keys."""
    case = snapshot.case
    merged: Json = {"calls": {}}
    for each in (case.expect, *(stage.expect for stage in case.stages[: snapshot.stage - 1])):
        merged |= each | {"calls": merged["calls"] | each.get("calls", {})}
    return Expect.model_validate(merged)


def draw(sample: Sample, rng: random.Random) -> DrawnSample:
    key = f"{rng.getrandbits(32):08x}"
    given = {name: _draw_value(value, key, rng) for name, value in sorted(sample.input.items())}
    orders = draw_orders(sample.orders, key, rng)
    return DrawnSample(name=sample.name, input=given, orders=orders, fails=sample.fails)


def draw_orders(orders: list[Order], key: str, rng: random.Random) -> list[Json]:
    def filled(number: int, order: Order) -> Json:
        person = rng.randrange(1_000, 10_000)
        return {
            "id": f"ORD-{key}-{number}",
            "batch": f"B-{key}",
            "total": _draw_value(order.total, key, rng),
            "shipping": rng.randint(300, 900),
            "status": order.status,
            "daysLate": _draw_value(order.days_late, key, rng),
            "supplier": f"supplier{rng.randrange(1_000)}@example.com",
            "customer": {
                "name": f"Customer {person}",
                "email": f"customer{person}@example.com",
                "phone": f"555-{person}",
            },
        }

    return [filled(number, order) for number, order in enumerate(orders, start=1)]


def _draw_value(value: Any, key: str, rng: random.Random) -> Any:
    match value:
        case "{null}":
            return None
        case str():
            return value.replace("{key}", key)
        case [int(one), int(other)]:
            return rng.randint(min(one, other), max(one, other))
    return value
