"""Edits to a flow. A batch of them makes one revision, or changes nothing."""

from typing import Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model, explain
from agentlab.worlds.flows.expressions import FlowError
from agentlab.worlds.flows.graph import Branch, Edge, Flow, Label, Node, Text

_NODE: TypeAdapter[Node] = TypeAdapter(Node)
_NEEDS = {
    "add": ("id", "settings"),
    "update": ("id", "settings"),
    "replace": ("id", "setting", "old"),
    "remove": ("id",),
    "connect": ("from", "to"),
    "disconnect": ("from", "to"),
}


class Edit(Model):
    """One flat shape, since several model servers mishandle a union."""

    op: Literal["add", "update", "replace", "remove", "connect", "disconnect"]
    id: Label = Field(default="", description="The node to add, update, replace text in or remove.")
    settings: Json = Field(
        default_factory=dict,
        description="add: the node's `kind` and settings. update: settings to replace, each whole.",
    )
    setting: Label = Field(default="", description="replace: the setting that holds the text.")
    old: Text = Field(default="", description="replace: text that occurs there exactly once.")
    new: Text = Field(default="", description="replace: the text to put in its place.")
    source: Label = Field(default="", alias="from", description="connect, disconnect: a node.")
    to: Label = Field(default="", description="connect, disconnect: the node that follows it.")
    branch: Branch = Field(default=None, description="connect: only out of a condition.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        given = self.model_dump()
        if missing := [name for name in _NEEDS[self.op] if not given[name]]:
            raise ValueError(f"{self.op} needs `{missing[0]}`")
        return self


def edited(flow: Flow, edits: list[Edit]) -> Flow:
    nodes, edges = {node.id: node for node in flow.nodes}, {edge.id: edge for edge in flow.edges}
    where = ""
    try:
        for number, edit in enumerate(edits, start=1):
            where = f"In edit {number}: "
            _apply(edit, nodes, edges)
        where = "After these edits: "
        return Flow(revision=flow.revision + 1, nodes=[*nodes.values()], edges=[*edges.values()])
    except (ValidationError, FlowError) as error:
        problem = explain(error) if isinstance(error, ValidationError) else error
        raise BadInput("invalid_input", f"{where}{problem}. Nothing was changed.") from None


def _apply(edit: Edit, nodes: dict[str, Node], edges: dict[str, Edge]) -> None:
    edge = Edge.model_validate(edit.model_dump(include={"source", "to", "branch"}))
    match edit.op:
        case "connect":
            edges[edge.id] = edge
        case "disconnect":
            if edges.pop(edge.id, None) is None:
                raise FlowError(f"there is no edge {edge.id}")
        case "add":
            if edit.id in nodes:
                raise FlowError(f"there is already a node `{edit.id}`")
            nodes[edit.id] = _with({"name": edit.id}, edit.settings, edit.id)
        case _ if edit.id not in nodes:
            raise FlowError(f"there is no node `{edit.id}`")
        case "update":
            nodes[edit.id] = _with(nodes[edit.id].model_dump(), edit.settings, edit.id)
        case "replace":
            settings = nodes[edit.id].model_dump()
            if not isinstance(text := settings.get(edit.setting), str):
                raise FlowError(f"`{edit.id}` has no text setting `{edit.setting}`")
            if (count := text.count(edit.old)) != 1:
                raise FlowError(f"`old` must occur once in `{edit.setting}`, not {count} times")
            replaced = {edit.setting: text.replace(edit.old, edit.new)}
            nodes[edit.id] = _with(settings, replaced, edit.id)
        case "remove":
            del nodes[edit.id]
            for touching in [each for each in edges.values() if edit.id in (each.source, each.to)]:
                del edges[touching.id]


def _with(settings: Json, changes: Json, node_id: str) -> Node:
    if changes.get("id", node_id) != node_id:
        raise FlowError("a node's `id` cannot be changed")
    if not isinstance((merged := settings | changes).get("kind"), str):
        raise FlowError("`settings` needs a `kind`, which describe_flows lists")
    return _NODE.validate_python(merged | {"id": node_id})
