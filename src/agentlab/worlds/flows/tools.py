"""The flows world's tools.

A record that can be cited never changes, so a node, which does, is one only by its bare ID.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import Field

from agentlab.core.canonical import canonical, deeper_than
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.tools import Changed, Tool, WholeNumber
from agentlab.worlds.flows.connectors import ACCOUNTS, ACTIONS, Account, Offered
from agentlab.worlds.flows.edits import Edit, edited
from agentlab.worlds.flows.engine import problems
from agentlab.worlds.flows.expressions import MOST_DEPTH
from agentlab.worlds.flows.graph import Edge, Label, Node
from agentlab.worlds.flows.guide import GUIDE, Guide
from agentlab.worlds.flows.state import KEPT_RUNS, Run, State
from agentlab.worlds.replays import IdempotencyKey, once_for_each_key

MOST_INPUT_BYTES = 10_000

Found = TypeVar("Found", bound=Model)


class NoInput(Model):
    pass


class Search(Model):
    query: Label = Field(default="", description="Words that must all occur. Empty for everything.")


class Lookup(Model):
    id: Label


class Edits(Model):
    expected_revision: WholeNumber = Field(description="The revision that you last read.")
    edits: list[Edit] = Field(min_length=1, max_length=100)
    idempotency_key: IdempotencyKey = None


class Trying(Model):
    input: Json = Field(default_factory=dict, description="A value for each start parameter.")


class Actions(Model):
    actions: list[Offered]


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


def tools(state: State) -> list[Tool]:
    return [*_finding_tools(), *_editing_tools(state), *_trying_tools(state)]


def _finding_tools() -> list[Tool]:
    def describe_flows(_: NoInput) -> Guide:
        """Learn the kinds of node, their settings, the expression language and how a flow runs."""
        return GUIDE

    def search_actions(search: Search) -> Actions:
        """Find actions that a node can call, with their inputs and what they return."""
        return Actions(actions=_matching(ACTIONS.values(), search))

    def search_accounts(search: Search) -> Accounts:
        """Find the accounts with which actions are called."""
        return Accounts(accounts=_matching(ACCOUNTS.values(), search))

    return [
        _reading(describe_flows),
        _reading(search_actions, records_field="actions"),
        _reading(search_accounts, records_field="accounts"),
    ]


def _editing_tools(state: State) -> list[Tool]:
    flow = state.flow

    def read_flow(search: Search) -> Outline:
        """Read the revision, the ID, kind and name of each matching node, and their edges."""
        nodes = _matching(flow.nodes, search)
        shown = [node.model_dump(include={"id", "kind", "name"}) for node in nodes]
        return Outline(revision=flow.revision, nodes=shown, edges=edges_at(n.id for n in nodes))

    def read_node(lookup: Lookup) -> OneNode:
        """Read the revision, and one node's settings and edges."""
        for node in flow.nodes:
            if node.id == lookup.id:
                return OneNode(revision=flow.revision, node=node, edges=edges_at([node.id]))
        raise BadInput("not_found", "There is no node with that ID. read_flow lists them.")

    def edges_at(ids: Iterable[str]) -> list[Edge]:
        wanted = set(ids)
        return [edge for edge in flow.edges if {edge.source, edge.to} & wanted]

    def write(order: Edits) -> tuple[Edited, State]:
        if order.expected_revision != flow.revision:
            raise BadInput(
                "stale_revision",
                f"Revision {order.expected_revision} is not the current one, so nothing was "
                "changed. Read again what you mean to edit.",
            )
        after = edited(flow, order.edits)
        named = {name for edit in order.edits for name in (edit.id, edit.source, edit.to)}
        touched = [{"id": node.id} for node in after.nodes if node.id in named]
        reply = Edited(revision=after.revision, touched=touched)
        return reply, state.model_copy(update={"flow": after})

    edit_flow = Tool(
        name="edit_flow",
        route="/edit-flow",
        effect="write",
        description="Make edits in order, as one new revision: all of them or none. Removing a "
        "node removes its edges. describe_flows has the settings of each kind of node.",
        input=Edits,
        output=Edited,
        handler=once_for_each_key(state, Edited, write),
        records_field="touched",
    )
    return [_reading(read_flow), _reading(read_node), edit_flow]


def _trying_tools(state: State) -> list[Tool]:
    def check_flow(_: NoInput) -> Checked:
        """List what keeps the flow from running. It does not say whether the task is done."""
        return Checked(revision=state.flow.revision, problems=problems(state.flow))

    def run_flow(trying: Trying) -> Changed:
        if len(canonical(trying.input)) > MOST_INPUT_BYTES or deeper_than(trying.input, MOST_DEPTH):
            limits = f"{MOST_INPUT_BYTES:,} bytes and {MOST_DEPTH} levels"
            raise BadInput("invalid_input", f"A run's input may have at most {limits}.")
        after = state.after_running(trying.input)
        return Changed(Runs(runs=after.runs[-1:]), after)

    def list_runs(_: NoInput) -> History:
        """List the latest runs of the flow, oldest first. A run with an `error` failed."""
        brief = {"id", "revision", "error"}
        return History(runs=[run.model_dump(include=brief) for run in state.runs])

    def read_run(lookup: Lookup) -> Runs:
        """Read a run's input, error and output, the calls that it made and each node's value."""
        if found := [run for run in state.runs if run.id == lookup.id]:
            return Runs(runs=found)
        raise BadInput("not_found", f"None of the last {KEPT_RUNS} runs has that ID.")

    running = Tool(
        name="run_flow",
        route="/run-flow",
        effect="write",
        description="Run the flow on mock services and practice data, and get what read_run shows.",
        input=Trying,
        output=Runs,
        handler=run_flow,
        records_field="runs",
        checks=True,
    )
    reads = [_reading(list_runs), _reading(read_run, records_field="runs")]
    return [_reading(check_flow, checks=True), running, *reads]


def _reading(read: Callable[[Any], Model], **options: Any) -> Tool:
    """A read, declared by its function's name, docstring and annotations."""
    given, returned = read.__annotations__.values()
    route = "/" + read.__name__.replace("_", "-")
    return Tool(read.__name__, route, "read", read.__doc__ or "", given, returned, read, **options)


def _matching(records: Iterable[Found], search: Search) -> list[Found]:
    words = search.query.lower().split()
    texts = [(each, str(list(each.model_dump().values())).lower()) for each in records]
    return [each for each, text in texts if all(word in text for word in words)]
