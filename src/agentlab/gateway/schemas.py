"""A tool's input as agents are shown it: a flat JSON Schema, and a sketch for prose."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from agentlab.core.models import Json, Model

_BOUNDS = {
    "minimum": "At least {}.",
    "maximum": "At most {}.",
    "maxItems": "At most {} items.",
    "maxLength": "At most {} characters.",
}


@functools.cache
def input_schema(model: type[Model]) -> Json:
    """Build a model's JSON Schema with no `$ref`, which several model servers do not follow."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def flat(node: Json) -> Json:
        node = dict(node)
        if "$ref" in node:
            node = {**definitions[node.pop("$ref").rpartition("/")[2]], **node}
        node.pop("title", None)
        if "properties" in node:
            node["properties"] = {name: flat(part) for name, part in node["properties"].items()}
        if "items" in node:
            node["items"] = flat(node["items"])
        if "anyOf" in node:
            node["anyOf"] = [flat(option) for option in node["anyOf"]]
        return node

    return flat(schema)


def sketch(schema: Any) -> str:
    """Summarise a schema, as in `{"state": "failed"|"healthy", "note"?: string|null}`."""
    if not isinstance(schema, dict):  # A user's server may use any form that JSON Schema has.
        return "any"
    if isinstance(schema.get("anyOf"), list):
        return "|".join(sketch(option) for option in schema["anyOf"])
    if isinstance(schema.get("enum"), list):
        return "|".join(json.dumps(choice) for choice in schema["enum"])
    if "items" in schema:
        return f"[{sketch(schema['items'])}]"
    if not isinstance(schema.get("properties"), dict):
        kind = schema.get("type", "any")
        return "|".join(map(str, kind)) if isinstance(kind, list) else str(kind)
    required = named if isinstance(named := schema.get("required"), list) else []
    fields = [
        f'"{name}"{"" if name in required else "?"}: {sketch(part)}'
        for name, part in schema["properties"].items()
    ]
    return "{" + ", ".join(fields) + "}"


def field_notes(schema: Any) -> list[str]:
    """List what a sketch leaves out: each field's description and bounds, at any depth."""
    first_at: dict[tuple[str, str], str] = {}
    for path, note in _notes(schema, ""):
        first_at.setdefault((path.rpartition(".")[2], note), path)  # A repeated part is told once.
    return [f"{path}: {note}" for (_, note), path in first_at.items()]


def _notes(schema: Any, path: str) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict):
        return
    said = [str(schema["description"])] if "description" in schema else []
    said += [words.format(schema[key]) for key, words in _BOUNDS.items() if key in schema]
    if said and path:
        yield path, " ".join(said)
    options, fields = schema.get("anyOf"), schema.get("properties")
    for part in (schema.get("items"), *(options if isinstance(options, list) else ())):
        yield from _notes(part, path)
    for name, part in fields.items() if isinstance(fields, dict) else ():
        yield from _notes(part, f"{path}.{name}" if path else name)
