"""The flows world's state, and the tools that read, edit and run its flow.

A record that can be cited must never change. Nodes do, so a node's record holds only its ID.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import Field

from agentlab.core.canonical import canonical, deeper_than
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.tools import Changed, WholeNumber
from agentlab.worlds.flows import engine, expressions, graph
from agentlab.worlds.flows.engine import (
    ACCOUNTS,
    ACTIONS,
    Account,
    ActionSpec,
    Outcome,
    problems,
    run,
)
from agentlab.worlds.flows.expressions import MOST_DEPTH
from agentlab.worlds.flows.graph import Edge, Edit, Flow, Label, Node, edited
from agentlab.worlds.idempotency import IdempotencyKey, Replay, once_per_key
from agentlab.worlds.tools import read, write

KEPT_RUNS = 10


class Run(Outcome):
    id: str
    revision: int
    input: Json


class State(Model):
    flow: Flow
    orders: list[Json]
    runs: list[Run] = Field(default_factory=list)
    runs_made: int = 0
    notes_of_others: dict[str, str] = Field(default_factory=dict)
    """The notes that another actor wrote while the agent worked, by node."""
    replays: dict[str, Replay] = Field(default_factory=dict)

    def after_running(self, given: Json) -> "State":
        number, outcome = self.runs_made + 1, run(self.flow, given, self.orders)
        new = Run(id=f"run-{number}", revision=self.flow.revision, input=given, **dict(outcome))
        return self.model_copy(update={"runs": [*self.runs, new][-KEPT_RUNS:], "runs_made": number})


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


MOST_INPUT_BYTES = 10_000

Query = Annotated[Label, Field(description="Words that must all occur. Empty for everything.")]
FlowInput = Annotated[
    Json, Field(default_factory=dict, description="A value for each start parameter.")
]
Found = TypeVar("Found", bound=Model)


class Edits(Model):
    expected_revision: WholeNumber = Field(description="The revision that you last read.")
    edits: list[Edit] = Field(min_length=1, max_length=100)
    idempotency_key: IdempotencyKey = None


class Actions(Model):
    actions: list[ActionSpec]


class Accounts(Model):
    accounts: list[Account]


class Outline(Model):
    revision: int
    nodes: list[Json]
    edges: list[Edge]


class OneNode(Model):
    revision: int
    node: Node
    edges: list[Edge]


class Edited(Model):
    revision: int
    touched: list[Json]


class Checked(Model):
    revision: int
    problems: list[str]


class History(Model):
    runs: list[Json]


class Runs(Model):
    runs: list[Run]


@dataclass(frozen=True)
class FlowTools:
    state: State

    @read(route="/describe-flows")
    def describe_flows(self) -> Guide:
        """Learn the kinds of node, their settings, the expression language and how a flow runs."""
        return GUIDE

    @read(route="/search-actions", records="actions")
    def search_actions(self, query: Query = "") -> Actions:
        """Find actions that a node can call, with their inputs and what they return."""
        return Actions(actions=_matching(ACTIONS.values(), query))

    @read(route="/search-accounts", records="accounts")
    def search_accounts(self, query: Query = "") -> Accounts:
        """Find the accounts with which actions are called."""
        return Accounts(accounts=_matching(ACCOUNTS.values(), query))

    @read(route="/read-flow")
    def read_flow(self, query: Query = "") -> Outline:
        """Read the revision, the ID, kind and name of each matching node, and their edges."""
        flow = self.state.flow
        nodes = _matching(flow.nodes, query)
        shown = [node.model_dump(include={"id", "kind", "name"}) for node in nodes]
        edges = self._edges_at({node.id for node in nodes})
        return Outline(revision=flow.revision, nodes=shown, edges=edges)

    @read(route="/read-node")
    def read_node(self, id: Label) -> OneNode:
        """Read the revision, and one node's settings and edges."""
        flow = self.state.flow
        for node in flow.nodes:
            if node.id == id:
                return OneNode(revision=flow.revision, node=node, edges=self._edges_at({id}))
        raise BadInput("not_found", "There is no node with that ID. read_flow lists them.")

    @write(
        route="/edit-flow",
        records="touched",
        flatten=True,
        description="Make edits in order, as one new revision: all of them or none. Removing a "
        "node removes its edges. describe_flows has the settings of each kind of node.",
    )
    def edit_flow(self, order: Edits) -> Edited | Changed:
        def apply() -> tuple[Edited, State]:
            if order.expected_revision != self.state.flow.revision:
                raise BadInput(
                    "stale_revision",
                    f"Revision {order.expected_revision} is not the current one, so nothing was "
                    "changed. Read again what you mean to edit.",
                )
            after = edited(self.state.flow, order.edits)
            named = {name for edit in order.edits for name in (edit.id, edit.source, edit.to)}
            touched = [{"id": node.id} for node in after.nodes if node.id in named]
            reply = Edited(revision=after.revision, touched=touched)
            return reply, self.state.model_copy(update={"flow": after})

        return once_per_key(self.state, order, Edited, apply)

    @read(route="/check-flow", checks=True)
    def check_flow(self) -> Checked:
        """List what keeps the flow from running. It does not say whether the task is done."""
        return Checked(revision=self.state.flow.revision, problems=problems(self.state.flow))

    @write(route="/run-flow", records="runs", checks=True)
    def run_flow(self, input: FlowInput) -> Changed:
        """Run the flow on mock services and practice data, and get what read_run shows."""
        if len(canonical(input)) > MOST_INPUT_BYTES or deeper_than(input, MOST_DEPTH):
            limits = f"{MOST_INPUT_BYTES:,} bytes and {MOST_DEPTH} levels"
            raise BadInput("invalid_input", f"A run's input may have at most {limits}.")
        after = self.state.after_running(input)
        return Changed(Runs(runs=after.runs[-1:]), after)

    @read(route="/list-runs")
    def list_runs(self) -> History:
        """List the latest runs of the flow, oldest first. A run with an `error` failed."""
        shown = {"id", "revision", "error"}
        return History(runs=[run.model_dump(include=shown) for run in self.state.runs])

    @read(route="/read-run", records="runs")
    def read_run(self, id: Label) -> Runs:
        """Read a run's input, error and output, the calls that it made and each node's value."""
        if found := [run for run in self.state.runs if run.id == id]:
            return Runs(runs=found)
        raise BadInput("not_found", f"None of the last {KEPT_RUNS} runs has that ID.")

    def _edges_at(self, ids: set[str]) -> list[Edge]:
        return [edge for edge in self.state.flow.edges if {edge.source, edge.to} & ids]


def _matching(records: Iterable[Found], query: str) -> list[Found]:
    words = query.lower().split()
    texts = [(each, str(list(each.model_dump().values())).lower()) for each in records]
    return [each for each, text in texts if all(word in text for word in words)]
