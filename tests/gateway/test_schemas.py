import pytest

from agentlab.gateway.schemas import field_notes, input_schema, sketch
from tests.worlds.attempts import Attempt


@pytest.mark.parametrize(
    ("schema", "sketched"),
    [
        (
            {"properties": {"a": {"type": ["string", "null"]}}, "required": ["a"]},
            '{"a": string|null}',
        ),
        ({"properties": {"a": True}, "required": True}, '{"a"?: any}'),
        ({"items": [{"type": "string"}]}, "[any]"),
        ({"type": "object", "properties": None, "enum": None, "anyOf": None}, "object"),
    ],
)
def test_whatever_schema_a_users_server_gives_can_be_sketched(schema, sketched):
    assert sketch(schema) == sketched
    assert field_notes(schema) == []


@pytest.mark.parametrize("case", ["daily-recovery", "slow-leak-1", "export-prices-pauses-alibi-1"])
def test_a_bound_is_published_under_json_schemas_own_name(case):
    attempt = Attempt(case)
    schemas = [input_schema(tool.input) for tool in attempt.world.tools(attempt._trial)]
    limits = [each["properties"]["limit"] for each in schemas if "limit" in each["properties"]]

    assert {each["maximum"] for each in limits} == {200}
    assert not any(f"'{name}':" in str(schemas) for name in ("ge", "gt", "le", "lt"))


def test_the_notes_give_each_description_and_bound_once():
    cause = {"properties": {"ids": {"description": "Proof.", "items": {}, "maxItems": 10}}}
    limit = {"anyOf": [{"minimum": 1, "maximum": 200}, {"type": "null"}]}
    schema = {"properties": {"limit": limit, "cause": cause, "others": {"items": cause}}}

    assert field_notes(schema) == [
        "limit: At least 1. At most 200.",
        "cause.ids: Proof. At most 10 items.",
    ]
