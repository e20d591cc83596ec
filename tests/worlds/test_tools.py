"""Functions and methods that are marked `@read` or `@write` become tools."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentlab.extend import Model, read, tools_of, write
from agentlab.gateway.schemas import input_schema
from agentlab.worlds.tools import InvalidTool, names_of

MANUAL = (Path(__file__).parents[2] / "docs/reference/extending.md").read_text()


class Order(Model):
    order_id: str


def call(tool, **arguments):
    return tool.handler(tool.input.model_validate(arguments, by_name=False))


def test_the_tools_in_the_manual_work_as_it_says():
    example = {"__name__": __name__}
    exec(re.search(r"### Tools in a `World`.*?```python(.*?)```", MANUAL, re.DOTALL)[1], example)

    look, add = example["tools"](SimpleNamespace(state={"count": 2}))

    assert names_of(example["Counter"]) == ("get_count", "add-to-count")
    assert (look.method, look.route, look.description) == ("GET", "/get_count", "Read the counter.")
    assert (add.method, add.name, add.route) == ("POST", "add", "/add-to-count")
    assert (call(look).count, call(add, byHowMuch=3).state.count) == (2, 5)


def test_a_function_is_a_tool_and_its_parameters_keep_their_spelling():
    @read(description="Find it.", records="orders", checks=True)
    def find(order_id: str) -> Order:
        return Order(order_id=order_id)

    [tool] = tools_of(find)

    assert (tool.description, tool.records_field, tool.checks) == ("Find it.", "orders", True)
    assert call(tool, order_id="A-1") == Order(order_id="A-1")


def test_a_model_is_one_argument_unless_it_is_flattened():
    def nested(order: Order):
        """Echo."""

    def flat(order: Order):
        """Echo."""

    tools = tools_of(read(nested), read(flatten=True)(flat))

    assert [(list(input_schema(each.input)["properties"]), each.method) for each in tools] == [
        (["order"], "POST"),
        (["orderId"], "GET"),
    ]


def test_a_mistaken_declaration_is_refused_with_its_reason():
    def pay(cents: int):
        """Pay."""

    with pytest.raises(InvalidTool, match="pay must be marked"):
        tools_of(pay)
    with pytest.raises(InvalidTool, match="pay must take one model"):
        tools_of(write(flatten=True)(pay))
    with pytest.raises(TypeError, match="@write has no option 'path'"):
        write(path="/pay")(pay)
