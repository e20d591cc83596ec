"""A flow's nodes and edges, the rules that every revision keeps, and edits to it."""

import graphlib
import keyword
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model, explain
from agentlab.worlds.flows.expressions import CONSTANTS, FUNCTIONS, FlowError, parse

MOST_NODES, MOST_EDGES, MOST_BYTES = 100, 300, 200_000
ITEM = "item"


def _parses(text: str) -> str:
    parse(text)
    return text


def _is_free(name: str) -> str:
    if keyword.iskeyword(name) or name in (*FUNCTIONS, *CONSTANTS, ITEM):
        raise ValueError(f"`{name}` already means something in expressions, so choose another")
    return name


Expression = Annotated[str, AfterValidator(_parses)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]
Label = Annotated[str, Field(max_length=200)]
Text = Annotated[str, Field(max_length=8_000)]
Branch = Annotated[
    Literal["true", "false"] | None,
    BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given or None),
]
TYPES: dict[str, Any] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "list": (list,),
}


class Parameter(Model):
    name: Name
    type: Literal["string", "integer", "number", "boolean", "object", "list"]
    nullable: bool = False
    description: Text = ""


class _Node(Model):
    id: Annotated[Name, AfterValidator(_is_free)]
    kind: str
    name: Label = ""
    note: Text = ""

    @property
    def expressions(self) -> dict[str, str]:
        """The node's expressions, by the setting that holds each."""
        return {}


class Start(_Node):
    kind: Literal["start"]
    parameters: list[Parameter] = Field(default_factory=list, max_length=30)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({each.name for each in self.parameters}) < len(self.parameters):
            raise ValueError("two parameters have the same name")
        return self


class Action(_Node):
    kind: Literal["action"]
    action: Label
    account: Label
    inputs: dict[Name, Expression] = Field(default_factory=dict, max_length=30)
    for_each: Expression | None = None

    @property
    def expressions(self) -> dict[str, str]:
        inputs = {f"inputs.{name}": text for name, text in self.inputs.items()}
        return inputs | ({"forEach": self.for_each} if self.for_each else {})


class Formula(_Node):
    kind: Literal["transform", "condition", "output"]
    expression: Expression

    @property
    def expressions(self) -> dict[str, str]:
        return {"expression": self.expression}


class Prompt(_Node):
    kind: Literal["model"]
    model: Label
    instructions: Text
    input: Expression

    @property
    def expressions(self) -> dict[str, str]:
        return {"input": self.input}


Node = Annotated[Start | Action | Formula | Prompt, Field(discriminator="kind")]


class Edge(Model):
    source: str = Field(alias="from")
    to: str
    branch: Branch = None

    @property
    def id(self) -> str:
        return f"{self.source}->{self.to}"


class Flow(Model):
    """One revision of a flow. It may be unfinished, but it is never malformed."""

    revision: int = 1
    nodes: list[Node] = Field(default_factory=list, max_length=MOST_NODES)
    edges: list[Edge] = Field(default_factory=list, max_length=MOST_EDGES)

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        kinds = {node.id: node.kind for node in self.nodes}
        ids = Counter([*(node.id for node in self.nodes), *(edge.id for edge in self.edges)])
        if repeated := [name for name, count in ids.items() if count > 1]:
            raise ValueError(f"there would be two of `{repeated[0]}`")
        if list(kinds.values()).count("start") > 1:
            raise ValueError("a flow has only one start node")
        for edge in self.edges:
            if edge.source not in kinds or edge.to not in kinds:
                raise ValueError(f"the edge {edge.id} names a node that is not there")
            if kinds[edge.to] == "start":
                raise ValueError(f"the edge {edge.id} leads into the start node")
            if (kinds[edge.source] == "condition") != (edge.branch is not None):
                raise ValueError(
                    f"{edge.id}: edges out of a condition, and no others, need a branch"
                )
        try:
            self.in_order()
        except graphlib.CycleError as error:
            raise ValueError(f"the edges make a loop: {' -> '.join(error.args[1])}") from None
        if len(canonical(self)) > MOST_BYTES:
            raise ValueError(f"a flow may take at most {MOST_BYTES:,} bytes")
        return self

    @property
    def start(self) -> Start | None:
        return next((node for node in self.nodes if isinstance(node, Start)), None)

    def into(self, node_id: str) -> list[Edge]:
        return [edge for edge in self.edges if edge.to == node_id]

    def in_order(self) -> list[Node]:
        """Return the nodes, each after all that lead to it."""
        nodes = {node.id: node for node in self.nodes}
        after = {name: [edge.source for edge in self.into(name)] for name in nodes}
        return [nodes[name] for name in graphlib.TopologicalSorter(after).static_order()]

    def settings(self) -> dict[str, Json]:
        return {node.id: node.model_dump() for node in self.nodes}


_NODE: TypeAdapter[Node] = TypeAdapter(Node)
_NEEDS = {
    "add": ("id", "settings"),
    "update": ("id", "settings"),
    "replace": ("id", "setting", "old"),
    "remove": ("id",),
    "connect": ("from", "to"),
    "disconnect": ("from", "to"),
}


# Agents see this docstring in the schema of edit_flow.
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
