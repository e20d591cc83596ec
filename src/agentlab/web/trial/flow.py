"""A flow and its baseline as one graph, in which each node and edge says what became of it."""

from dataclasses import dataclass

from agentlab.contracts.changes import Change, changes_between
from agentlab.contracts.models import Json


@dataclass(frozen=True)
class Node:
    """`mark` is `added`, `changed`, `removed` or empty. A removed node is as it last was."""

    id: str
    kind: str
    name: str
    settings: Json
    mark: str
    changes: list[Change]


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    branch: str
    mark: str


@dataclass(frozen=True)
class Flow:
    nodes: dict[str, Node]
    edges: list[Edge]


def flow_between(baseline: Json, current: Json) -> Flow:
    old, new = ({node["id"]: node for node in each["nodes"]} for each in (baseline, current))
    nodes = {key: _node(old.get(key), new.get(key)) for key in new | old}
    were, are = _links(baseline), _links(current)
    edges = [
        Edge(*link, "added" if link not in were else "removed" if link not in are else "")
        for link in are | were
        if link[0] in nodes and link[1] in nodes
    ]
    return Flow(nodes, edges)


def _node(old: Json | None, new: Json | None) -> Node:
    shown = new or old or {}
    changes = list(changes_between(old, new)) if old and new else []
    mark = "added" if not old else "removed" if not new else "changed" if changes else ""
    settings = {key: each for key, each in shown.items() if key not in ("id", "kind", "name")}
    name = shown.get("name") or shown["id"]
    return Node(shown["id"], shown["kind"], name, settings, mark, changes)


def _links(contents: Json) -> dict[tuple[str, str, str], None]:
    """By what they join, since an edge that is deleted and made again is no change to a reader."""
    return dict.fromkeys(
        (edge["from"], edge["to"], edge.get("branch") or "") for edge in contents["edges"]
    )
