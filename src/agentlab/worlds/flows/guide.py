"""All that an agent needs to know about flows, as `describe_flows` tells it."""

from agentlab.core.models import Model
from agentlab.worlds.flows import engine, expressions, graph


class Guide(Model):
    running: str
    kinds: dict[str, str]
    expressions: str
    example_edits: list[dict[str, object]]
    limits: str


GUIDE = Guide(
    running="A flow is a graph with one start node and no loops. A node runs at most once, after "
    "all the nodes that lead to it, if any edge into it was taken. The first failure ends the run. "
    "Every node has an `id` (letters, digits and _), a `kind`, and an optional `name` and `note`.",
    kinds={
        "start": "`parameters`: a list of {name, type, nullable?, description?}. The types are "
        f"{', '.join(graph.TYPES)}. Its value is the run's input, in which a nullable parameter "
        "that was left out is null.",
        "action": "`action` and `account`: IDs from search_actions and search_accounts. `inputs`: "
        "an expression for each of the action's inputs. Its value is what the action returns. With "
        "`forEach`, an expression that gives a list, it makes a call for each `item` of the list, "
        "and its value is the list of results.",
        "transform": "`expression`, which gives its value.",
        "condition": "`expression`. Each edge out of it has a `branch`, true or false, and is "
        "taken only if that is the result.",
        "model": "`model`: a name. `instructions`: plain text. `input`: an expression. Its value "
        "is {text}, from a mock.",
        "output": "`expression`, which gives the run's output. At most one output node may run.",
    },
    expressions="A string that holds one Python expression over JSON values, so fixed text needs "
    "quotes inside it. The ID of any node on a path to this one stands for that node's value, or "
    "null if it did not run. `a.b` and `a['b']` read a key and fail if it is absent; `a.get('b')` "
    "does not. There are + - * / // %, comparisons, in, is, and, or, not, `x if c else y`, lists, "
    "objects, slices, list and dict comprehensions, f-strings, and null, true and false in either "
    f"spelling. Functions: {', '.join(expressions.FUNCTIONS)}. "
    f"Methods: {', '.join(expressions.METHODS)}. There is no lambda, ** or {{set}}.",
    example_edits=[
        {"op": "add", "id": "twice", "settings": {"kind": "output", "expression": "start.n * 2"}},
        {"op": "connect", "from": "start", "to": "twice"},
    ],
    limits=f"A flow: {graph.MOST_NODES} nodes, {graph.MOST_EDGES} edges and {graph.MOST_BYTES:,} "
    f"bytes. An expression: {expressions.MOST_CHARACTERS:,} characters. A run: {engine.MOST_CALLS} "
    f"calls, {engine.MOST_RECORDED:,} bytes of values, and {expressions.MOST_WORK:,} values read.",
)
