import pytest

from agentlab.gateway.schemas import sketch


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
