"""The two base classes of typed data: one for JSON, and one for files that people write."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Model(BaseModel):
    """Frozen data that travels as camelCase JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )


class Table(BaseModel):
    """A table in a TOML file: snake_case keys, and unknown ones refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def explain(error: ValidationError, *, most: int = 5) -> str:
    """Name each wrong field and what is wrong with it, without echoing its value."""
    problems = [_problem(detail) for detail in error.errors(include_input=False)]
    more = f"; and {len(problems) - most} more" if len(problems) > most else ""
    return "; ".join(problems[:most]) + more


def _problem(detail: Mapping[str, Any]) -> str:
    field = ".".join(str(part) for part in detail["loc"])
    if detail["type"] == "missing":
        return f"`{field}` is missing"
    if detail["type"] == "model_type":
        return f"`{field}` must be an object" if field else "It must be an object"
    if detail["type"] == "tuple_type" and field:
        return f"`{field}` must be a list"
    if detail["type"] == "extra_forbidden":
        return f"`{field}` is not a known key"
    reason = str(detail["msg"]).removeprefix("Value error, ").rstrip(".")
    return f"`{field}`: {reason}" if field else reason
