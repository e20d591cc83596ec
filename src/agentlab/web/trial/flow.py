"""Draw a flow and its baseline as one graph, in which each change is marked.

A node comes after all that lead to it, and hangs from the last of those. A fork indents its
branches. Every other edge runs along a rail on the right.
"""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass

from agentlab.core.diffs import Change, changes_between
from agentlab.core.models import Json


@dataclass(frozen=True)
class Node:
    """One node of the graph.

    `mark` is `added`, `changed`, `removed` or empty. A removed node is as it last was.
    """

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
    """Key the edges by what they join, so that one deleted and made again shows no change."""
    return dict.fromkeys(
        (edge["from"], edge["to"], edge.get("branch") or "") for edge in contents["edges"]
    )


HEIGHT = 40
_ROW, _INDENT, _NARROWEST, _USUAL, _RAIL, _MARGIN = 58, 22, 190, 290, 10, 2
_LETTER = 7.2


@dataclass(frozen=True)
class Box:
    node: Node
    x: int
    y: int
    width: int
    title: str
    exits: str
    """The words for its edges that leave by a rail."""


@dataclass(frozen=True)
class Arrow:
    edge: Edge
    path: str
    head: str
    label: str = ""
    label_at: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def draw(flow: Flow) -> Drawing:
    parents = _outline(flow)
    forks = Counter(edge.source for edge in parents.values() if edge)
    left: dict[str, int] = {}
    for key, edge in parents.items():
        left[key] = left[edge.source] + _INDENT * (forks[edge.source] > 1) if edge else _MARGIN
    top = {key: _MARGIN + row * _ROW for row, key in enumerate(parents)}
    right = max(_USUAL, max(left.values(), default=0) + _NARROWEST)
    aside = [edge for edge in flow.edges if parents[edge.target] != edge]
    rails, exits, arrows = _rails(aside, top), defaultdict(list), []
    for edge in aside:
        start, end = top[edge.source] + HEIGHT - 11, top[edge.target] + 11
        path = f"M{right} {start}H{right + 6 + _RAIL * rails[edge.target, edge.mark]}V{end}"
        arrows.append(Arrow(edge, f"{path}H{right}", f"M{right} {end}l7 -4v8z"))
        exits[edge.source].append(_words(flow, edge))
    for edge in filter(None, parents.values()):
        x, y, trunk = left[edge.target], top[edge.target], left[edge.source] + 10
        path, head = f"V{y}", f"M{trunk} {y}l-4 -7h8z"
        if forks[edge.source] > 1:
            path, head = f"V{y + HEIGHT // 2}H{x}", f"M{x} {y + HEIGHT // 2}l-7 -4v8z"
        path = f"M{trunk} {top[edge.source] + HEIGHT}{path}"
        arrows.append(Arrow(edge, path, head, _fitted(_words(flow, edge), 130), (x + 20, y - 5)))
    boxes = [
        Box(
            node=flow.nodes[key],
            x=left[key],
            y=top[key],
            width=right - left[key],
            title=_fitted(flow.nodes[key].name, right - left[key] - 20),
            exits=_fitted(", ".join(filter(None, exits[key])), 130),
        )
        for key in parents
    ]
    # Branches share a trunk, and the unmarked ones are drawn last so that it keeps its colour.
    arrows.sort(key=lambda arrow: ("removed", "added", "").index(arrow.edge.mark))
    width = right + 8 + _RAIL * max(rails.values(), default=0)
    return Drawing(width, len(boxes) * _ROW, boxes, arrows)


def _outline(flow: Flow) -> dict[str, Edge | None]:
    """Order the nodes from top to bottom, each with the edge that it hangs from."""
    leaving, waiting = defaultdict(list), Counter[str]()
    for edge in flow.edges:
        if edge.mark != "removed" or flow.nodes[edge.target].mark == "removed":
            leaving[edge.source].append(edge)
            waiting[edge.target] += 1
    placed: dict[str, Edge | None] = {}
    # Starts come first, then other roots. Whatever is left after those is in or behind a loop.
    for root in sorted(flow.nodes, key=lambda k: (waiting[k] > 0, flow.nodes[k].kind != "start")):
        ready: list[tuple[str, Edge | None]] = [(root, None)]
        while ready:
            key, parent = ready.pop()
            if key in placed:
                continue
            placed[key] = parent
            for edge in reversed(leaving[key]):
                waiting[edge.target] -= 1
                if not waiting[edge.target]:
                    ready.append((edge.target, edge))
    return placed


def _rails(edges: list[Edge], top: dict[str, int]) -> dict[tuple[str, str], int]:
    """Assign rails. Like edges into one node share one, and others only where they do not meet."""
    spans: dict[tuple[str, str], list[int]] = defaultdict(list)
    for edge in edges:
        spans[edge.target, edge.mark] += [top[edge.source] + 1, top[edge.target]]
    taken: dict[int, int] = {}
    rails = {}
    for key, span in sorted(spans.items(), key=lambda each: min(each[1])):
        rails[key] = next((rail for rail, end in taken.items() if end < min(span)), len(taken) + 1)
        taken[rails[key]] = max(span)
    return rails


def _words(flow: Flow, edge: Edge) -> str:
    """Label an edge. One that came or went with one of its nodes needs no mark of its own."""
    implied = edge.mark in (flow.nodes[edge.source].mark, flow.nodes[edge.target].mark)
    return " ".join(filter(None, [edge.branch, "" if implied else edge.mark and f"({edge.mark})"]))


def _fitted(text: str, room: float) -> str:
    """Shorten text to an estimated width, since SVG neither wraps nor clips it."""
    for at, letter in enumerate(text):
        wide = unicodedata.east_asian_width(letter) in "WF" or letter in "MWmw@"
        room -= _LETTER * (1.8 if wide else 1.3 if letter.isupper() else 1)
        if room < 0:
            return text[: max(at - 1, 0)] + "…"
    return text
